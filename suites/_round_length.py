"""How long the gate's rounds of one case are.

A shared core changes its speed every few milliseconds, so the shorter a round, the more alike the
two sides find it. But a round starts with caches that the other side has filled, and its median
call must come after they are refilled. Long rounds show how soon that usually is. Other guests of
the host can make it take longer in any round, so a costly refill is given twice that time.
"""

import math
import statistics
from collections.abc import Sequence

import numpy as np

LONG_SECONDS = 0.02  # Refilling the caches can take 7 ms.

_SHORTER_SECONDS = (0.01, 0.005, 0.0025)

Rounds = list[list[float]]
"""For each round of one side, the time of each call."""


def without_first(rounds: Rounds) -> Rounds:
    """Each round's first call only warms the caches."""
    return [calls[1:] for calls in rounds]


def shortest_fair(sides: Sequence[Rounds], threshold: float) -> float:
    """The seconds after which each side's long rounds have shown the median that they end with."""
    limit = math.log1p(threshold / 100)
    fair = LONG_SECONDS
    for seconds in _SHORTER_SECONDS:
        distortions = [_distortion(rounds, seconds / LONG_SECONDS) for rounds in sides]
        if any(size > 2 * limit for size, _ in distortions):
            return min(2 * fair, LONG_SECONDS)
        if any(size - error > limit / 2 for size, error in distortions):
            break
        fair = seconds
    return fair


def _distortion(rounds: Rounds, share: float) -> tuple[float, float]:
    """How far cutting the rounds to that share moves their log median, and its standard error."""
    moves = []
    for times in rounds:
        ends = np.cumsum(times)
        kept = times[: np.searchsorted(ends, share * ends[-1]) + 1]
        moves.append(math.log(statistics.median(kept) / statistics.median(times)))
    low, middle, high = np.percentile(moves, [25, 50, 75])
    return float(abs(middle)), float(high - low) / math.sqrt(len(moves))
