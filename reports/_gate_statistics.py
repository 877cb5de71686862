"""Confidence intervals for the ratio of HEAD's time to BASE's. docs/gate.md gives the method."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import special

LEAST_GENERATIONS = 3

_ERROR_RATE = 0.05  # For all cases together, on each side of the interval.
_MOST_BORROWED = 6  # Degrees of freedom that a case takes from the spread of the others.
_LEAST_SPREAD = 0.005  # A few generations can agree by luck more closely than any machine does.


@dataclass(frozen=True)
class Interval:
    ratio: float
    low: float
    high: float

    @classmethod
    def around(cls, log_ratio: float, half_width: float) -> "Interval":
        ends = (log_ratio, log_ratio - half_width, log_ratio + half_width)
        return cls(*(math.exp(end) if end < 100 else math.inf for end in ends))

    def verdict(self, threshold: float) -> str:
        """`threshold` is in percent."""
        limit = 1 + threshold / 100
        return "regression" if self.low > limit else "fine" if self.high <= limit else "undecided"

    def as_row(self, threshold: float) -> dict[str, Any]:
        return {
            "ratio": self.ratio,
            "low": self.low,
            "high": self.high,
            "verdict": self.verdict(threshold),
        }


def centre(values: Sequence[float]) -> float:
    """The mean of the middle half: nearly as sharp as the mean, and blind to an interrupt."""
    cut = len(values) // 4
    return float(np.mean(sorted(values)[cut : len(values) - cut]))


def intervals(cases: Sequence[Sequence[float]]) -> list[Interval]:
    """Each case is given as one log ratio for each generation."""
    freedom = [len(case) - 1 for case in cases]
    squares = [float(np.var(case)) * len(case) for case in cases]
    found = []
    for case, own_freedom, own_squares in zip(cases, freedom, squares, strict=True):
        half_width = math.inf
        if len(case) >= LEAST_GENERATIONS:
            # A variance from few generations is a poor estimate, so it leans on the others'.
            others = sum(freedom) - own_freedom
            borrowed = min(others, _MOST_BORROWED)
            lent = (sum(squares) - own_squares) * borrowed / others if others else 0.0
            spread = max(
                math.sqrt(max(own_squares + lent, 0) / (own_freedom + borrowed)), _LEAST_SPREAD
            )
            quantile = special.stdtrit(own_freedom + borrowed, 1 - _ERROR_RATE / len(cases))
            half_width = quantile * spread / math.sqrt(len(case))
        found.append(Interval.around(float(np.mean(case)), half_width))
    return found


def interval_of_saved(base: dict[str, float], head: dict[str, float], cases: int) -> Interval:
    """From pytest-benchmark's statistics. It knows only the noise within each of the two runs."""
    # For normal noise, a median's standard error is 0.93 times the interquartile range over root n.
    errors = [0.93 * s["iqr"] / s["median"] / math.sqrt(s["rounds"]) for s in (base, head)]
    freedom = min(base["rounds"], head["rounds"]) - 1
    quantile = special.stdtrit(freedom, 1 - _ERROR_RATE / cases) if freedom > 0 else math.inf
    half_width = quantile * math.hypot(*errors) if freedom > 0 else math.inf
    return Interval.around(math.log(head["median"] / base["median"]), half_width)
