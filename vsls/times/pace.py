"""How long to pause between looks, so that looking takes a small share of the time however much there is to see."""

LONGEST_PAUSE = 5.0
LONGEST_QUIET = 2.5  # however long nothing has happened, a cancel or kill has to act within 5 seconds


def backed_off(quiet: float, shortest: float, longest: float = LONGEST_QUIET) -> float:
    """The pause after nothing has happened for this long. It adds at most a twentieth to any wait."""
    return max(min(quiet / 20, longest), shortest)


class Pace:
    def __init__(self, factor: float) -> None:
        self._factor = factor
        self._last_cost = 0.0

    def pause_after(self, cost: float) -> float:
        """One slow look, as when the disk was busy or we were stopped, says nothing about the next."""
        usual, self._last_cost = min(cost, self._last_cost), cost
        return min(usual * self._factor, LONGEST_PAUSE)
