"""How long to pause between looks, so that looking takes a small share of the time however much there is to see."""

LONGEST_PAUSE = 5.0


class Pace:
    def __init__(self, factor: float) -> None:
        self._factor = factor
        self._last_cost = 0.0

    def pause_after(self, cost: float) -> float:
        """One slow look, as when the disk was busy or we were stopped, says nothing about the next."""
        usual, self._last_cost = min(cost, self._last_cost), cost
        return min(usual * self._factor, LONGEST_PAUSE)
