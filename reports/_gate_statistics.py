"""Confidence intervals for the ratio of HEAD's time to BASE's. docs/gate.md gives the method."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import special

LEAST_GENERATIONS = 3
GENERATIONS_FOR_REGRESSION = 6
"""If there is time. Of processes that are fast or slow by a coin, three pairs can agree."""

BY_MEAN = "by the mean call"
"""In the message of a row whose times and interval are those of means, not of medians."""
MAY_STALL = "HEAD's mean call was slower"
"""Opens the message of a row that passes although its mean call is not settled."""

Visits = Sequence[Sequence[float]]
"""One pair of processes on one case: for each visit, the log ratio of each round."""

# For all cases together, since any one of them fails the gate.
FALSE_ALARMS_BY_MEDIAN, FALSE_ALARMS_BY_MEAN = 0.05, 0.01
FALSE_ALARMS_IF_IDENTICAL = 0.005  # Matters where the noise is larger than the threshold.
_MISS_RATE = 0.025  # For each case: a slower one gets through only if its own interval errs.
_LEAST_SPREAD = 0.01  # A few rounds can agree by luck more closely than any machine does.
_ODD_SCATTER = 3  # Three generations show so many times their true scatter once in twenty.
_LEAST_REPEATS = 6  # Only repeated visits tell their own noise from the luck of the processes.


@dataclass(frozen=True)
class Interval:
    ratio: float
    low: float
    high: float
    is_held_back: bool = False
    """Whether only the stricter rate for identical code keeps it from being a regression."""
    luck: float = 0.0
    """The scatter of the generations' log ratios, if it is mostly what no visit can even out."""

    @classmethod
    def around(cls, log_ratio: float, error: float, freedom: float, alarms: float) -> "Interval":
        """Student's interval, from the standard error of the log ratio."""
        below = above = math.inf
        if freedom > 0:
            below = error * special.stdtrit(freedom, 1 - alarms)
            above = error * special.stdtrit(freedom, 1 - _MISS_RATE)
        ends = (log_ratio, log_ratio - below, log_ratio + above)
        ratio, low, high = (math.exp(end) if end < 100 else math.inf for end in ends)
        return cls(ratio, low, high)

    def held_to(self, strict: "Interval", threshold: float) -> "Interval":
        """With a lower end that is beyond the threshold only if that of `strict` is over 1."""
        limit = 1 + threshold / 100
        low = min(self.low, strict.low * limit)
        return replace(self, low=low, is_held_back=low <= limit < self.low)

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


def intervals(cases: Sequence[Sequence[Visits]], threshold: float) -> list[Interval]:
    """Of the usual round: the mean of each generation's middle half."""
    scatters = [_Scatter(case, _tamed) for case in cases]
    # Each generation is another chance of a false alarm, so the later ones get ever less of it.
    most = max([GENERATIONS_FOR_REGRESSION, *map(len, cases)])
    if_identical = FALSE_ALARMS_IF_IDENTICAL * (GENERATIONS_FOR_REGRESSION / most) ** 2
    pairs = zip(
        _intervals(scatters, FALSE_ALARMS_BY_MEDIAN),
        _intervals(scatters, if_identical),
        strict=True,
    )
    return [usual.held_to(strict, threshold) for usual, strict in pairs]


def intervals_of_means(cases: Sequence[Sequence[Visits]]) -> list[Interval]:
    """Of all rounds alike: trimming would cut off the few that hold a stall."""
    return _intervals([_Scatter(case, np.array) for case in cases], FALSE_ALARMS_BY_MEAN)


def _intervals(scatters: Sequence["_Scatter"], false_alarms: float) -> list[Interval]:
    """A random-effects model: each generation has its luck, and each visit and round its noise."""
    # Three generations say little about luck, so a case is given at least the usual scatter.
    # An estimate with two degrees of freedom has a median of ln 2 times the truth.
    informative = [s for s in scatters if s.is_enough]
    pooled = sum(s.generations - 1 for s in informative)
    usual = 0.0
    if len(informative) > 1:
        usual = float(np.median([s.between / s.jitter for s in informative])) / math.log(2)
    found = []
    for s in scatters:
        error, freedom = s.error(usual, pooled) if s.is_enough else (math.inf, 0)
        interval = Interval.around(s.mean, error, freedom, false_alarms / len(scatters))
        found.append(replace(interval, luck=s.luck if s.is_enough else 0.0))
    return found


def _tamed(rounds: Sequence[float]) -> Any:
    """Values whose mean is that of the middle half, and whose scatter gives that mean's error.

    They are Winsorised, and stretched to make up for it, as in Yuen's test.
    """
    cut = len(rounds) // 4
    middle = sorted(rounds)[cut : len(rounds) - cut]
    clipped = np.clip(rounds, middle[0], middle[-1])
    stretch = (len(rounds) - 1) / max(1, len(middle) - 1)
    return np.mean(middle) + (clipped - clipped.mean()) * stretch


class _Scatter:
    """One case's analysis of variance. Its mean squares are those of a single round."""

    def __init__(self, case: Sequence[Visits], values_of: Callable[[list[float]], Any]) -> None:
        # A spell that starves one side can last a whole visit, so the trimming spans the visits.
        values = [values_of([ratio for visit in visits for ratio in visit]) for visits in case]
        sizes = np.array([len(each) for each in values])
        means = np.array([each.mean() for each in values])
        self.generations, self.rounds = len(case), int(sizes.sum())
        self.mean = float(sizes @ means) / self.rounds
        self.concentration = float(sizes @ sizes) / self.rounds**2
        self.is_enough = self.generations >= LEAST_GENERATIONS and self.rounds > self.generations
        if not self.is_enough:
            return
        of_rounds = sum(each.var() * len(each) for each in values)
        of_visits = sum(
            len(visit) * (visit.mean() - each.mean()) ** 2
            for each, visits in zip(values, case, strict=True)
            for visit in np.split(each, np.cumsum([len(v) for v in visits])[:-1])
        )
        repeats = sum(len(visits) - 1 for visits in case)
        self.jitter = max(of_rounds / (self.rounds - self.generations), _LEAST_SPREAD**2)
        self.noise = max(self.jitter, of_visits / max(1, repeats))
        self.between = float(sizes @ (means - self.mean) ** 2) / (self.generations - 1)
        self.typical_size = self.rounds * (1 - self.concentration) / (self.generations - 1)
        is_luck = repeats >= _LEAST_REPEATS and self.between > _ODD_SCATTER * self.noise
        self.luck = math.sqrt(self.between / self.typical_size) if is_luck else 0.0

    def error(self, usual: float, pooled: int) -> tuple[float, float]:
        """The mean's, and its degrees of freedom. All cases together have `pooled` of those."""
        weight = self.concentration / self.typical_size
        expected = max(self.noise, usual * self.jitter)
        variance = self.noise / self.rounds + (max(self.between, expected) - self.noise) * weight
        # The other cases say nothing of luck that is far beyond theirs: Satterthwaite's formula.
        own = max(0, self.between - _ODD_SCATTER * expected) * weight / variance
        most = min(pooled, self.rounds // 2)
        freedom = 1 / (own**2 / (self.generations - 1) + (1 - own) ** 2 / most)
        return math.sqrt(variance), min(freedom, most)
