import functools

import pytest


def needs_rule(*rules, or_else):
    """The test must pass. With any of these hooks it must fail, with a message that `or_else` matches."""

    def decorate(test):
        @functools.wraps(test)
        def both(without, **fixtures):
            if not without:
                return test(without=without, **fixtures)
            with pytest.raises(AssertionError, match=or_else):
                test(without=without, **fixtures)
            return None

        names = ["holds", *(f"fails without {rule}" for rule in rules)]
        return pytest.mark.parametrize("without", [[], *([rule] for rule in rules)], ids=names)(both)

    return decorate
