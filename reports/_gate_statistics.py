"""Confidence intervals for the ratio of HEAD's time to BASE's. docs/gate.md gives the method."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import special

LEAST_GENERATIONS = 3

Generations = Sequence[Sequence[float]]
"""For each pair of processes, the log ratio of each block of rounds."""

_ERROR_RATE = 0.05  # For all cases together, on each side of the interval.
_LEAST_SPREAD = 0.005  # A few blocks can agree by luck more closely than any machine does.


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


def intervals(cases: Sequence[Generations]) -> list[Interval]:
    """A random-effects model: each generation has its luck, and each block its noise."""
    scatters = [_Scatter(case) for case in cases]
    # Three generations say little about luck, so a case is taken to have at least the usual share.
    # An estimate with two degrees of freedom has a median of ln 2 times the truth.
    informative = [s for s in scatters if s.is_enough]
    pooled = sum(s.generations - 1 for s in informative)
    usual = (
        float(np.median([s.luck for s in informative])) / math.log(2) if len(informative) > 1 else 0
    )
    found = []
    for s in scatters:
        half_width = math.inf
        if s.is_enough:
            variance = s.noise * (1 / s.blocks + max(0, usual, s.luck) * s.concentration)
            freedom = min(pooled, s.blocks - s.generations)
            half_width = special.stdtrit(freedom, 1 - _ERROR_RATE / len(cases)) * variance**0.5
        found.append(Interval.around(s.mean, half_width))
    return found


class _Scatter:
    """One case's analysis of variance."""

    def __init__(self, case: Generations) -> None:
        sizes = np.array([len(blocks) for blocks in case])
        means = np.array([np.mean(blocks) for blocks in case])
        self.generations, self.blocks = len(case), int(sizes.sum())
        self.mean = float(sizes @ means) / self.blocks
        self.concentration = float(sizes @ sizes) / self.blocks**2
        self.is_enough = self.generations >= LEAST_GENERATIONS and self.blocks > self.generations
        if self.is_enough:
            within = sum(float(np.var(blocks)) * len(blocks) for blocks in case)
            self.noise = max(within / (self.blocks - self.generations), _LEAST_SPREAD**2)
            between = float(sizes @ (means - self.mean) ** 2) / (self.generations - 1)
            size = self.blocks * (1 - self.concentration) / (self.generations - 1)
            self.luck = (between / self.noise - 1) / size  # In units of the noise.


def interval_of_saved(base: dict[str, float], head: dict[str, float], cases: int) -> Interval:
    """From pytest-benchmark's statistics. It knows only the noise within each of the two runs."""
    # For normal noise, a median's standard error is 0.93 times the interquartile range over root n.
    errors = [0.93 * s["iqr"] / s["median"] / math.sqrt(s["rounds"]) for s in (base, head)]
    freedom = min(base["rounds"], head["rounds"]) - 1
    quantile = special.stdtrit(freedom, 1 - _ERROR_RATE / cases) if freedom > 0 else math.inf
    half_width = quantile * math.hypot(*errors) if freedom > 0 else math.inf
    return Interval.around(math.log(head["median"] / base["median"]), half_width)
