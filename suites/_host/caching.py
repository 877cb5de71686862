"""Finds a kernel that keeps its result until its input changes. Timing it would time the cache."""

import statistics
from collections.abc import Callable

import numpy as np

from normcheck.reference._dtypes import Array

Write = Callable[[Array], None]

_TRIALS = 5


def unseen_like(x: Array) -> Array:
    """Unseeded, since a cache may still hold the values of an earlier case or run."""
    return np.random.default_rng().standard_normal(x.shape, np.float32).astype(x.dtype)


def is_far_slower(seconds: float, usual: float) -> bool:
    """By more than noise, in every one of the trials, could explain."""
    return seconds > min(4 * usual + 1e-4, 10 * usual)


def lead_of_repeats(
    once: Callable[[], float], x: Array, renew: Write, disturb: Write
) -> float | None:
    """How many times faster a call on unchanged inputs is, if only a cache can explain that.

    `renew` writes values into x. `disturb` writes them elsewhere, which does the same to the
    processor's caches and to the framework's threads.
    """
    fresh, repeated = [], []
    for _ in range(_TRIALS):
        values = unseen_like(x)
        renew(values)
        fresh.append(once())
        disturb(values)
        repeated.append(once())
        if not is_far_slower(min(fresh), min(repeated)):
            return None
    usual = statistics.median(repeated)
    return min(fresh) / usual if is_far_slower(min(fresh), usual) else None
