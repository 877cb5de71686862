"""Finds a kernel that keeps its result until its input changes. Timing it would time the cache."""

import statistics
from collections.abc import Callable

_FACTOR, _MARGIN_SECONDS = 4, 1e-4  # Far beyond what cold caches and sleeping threads cost.
_TRIALS = 5


def is_far_slower(seconds: float, usual: float) -> bool:
    return seconds > _FACTOR * usual + _MARGIN_SECONDS


def lead_of_repeats(
    once: Callable[[], float], renew: Callable[[], object], disturb: Callable[[], object]
) -> float | None:
    """How many times faster a call on unchanged inputs is, if only a cache can explain that.

    `renew` writes the inputs again. `disturb` does the same work, but on other memory.
    """
    fresh, repeated = [], []
    for _ in range(_TRIALS):
        renew()
        fresh.append(once())
        disturb()
        repeated.append(once())
        if not is_far_slower(min(fresh), min(repeated)):
            return None
    usual = statistics.median(repeated)
    return min(fresh) / usual if is_far_slower(min(fresh), usual) else None
