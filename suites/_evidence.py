"""What a gate has measured of one case, and the verdict that follows from it.

The median call of short rounds is the steadiest measure, but it cannot see a kernel that stalls
now and then. The mean call of those rounds can, but it also holds the cost of starting each round
cold. So that only raises a suspicion, which the mean call of long, unbroken stretches then settles.
"""

import math
import statistics
from collections.abc import Sequence
from typing import Any

import numpy as np

from normcheck.reports import _gate_statistics
from normcheck.reports._gate_statistics import Interval
from normcheck.suites._round_length import LONG_SECONDS, Rounds

STRETCHES_IN_VISIT = 4

_LEAST_STRETCHES = STRETCHES_IN_VISIT * _gate_statistics.LEAST_GENERATIONS

Pair = tuple[float, float]
"""BASE's seconds and HEAD's."""


class _Samples:
    def __init__(self, threshold: float) -> None:
        self._threshold = threshold
        self.pairs: list[Pair] = []
        self.generations: dict[int, list[list[float]]] = {}
        self.interval: Interval | None = None

    def add_visit(self, generation: int, pairs: list[Pair]) -> None:
        self.pairs += pairs
        self.generations.setdefault(generation, []).append([math.log(h / b) for b, h in pairs])

    @property
    def verdict(self) -> str:
        return self.interval.verdict(self._threshold) if self.interval else "undecided"

    @staticmethod
    def estimate(cases: Sequence["_Samples"], false_alarms: float) -> None:
        cases = [case for case in cases if case.pairs]
        ratios = [list(case.generations.values()) for case in cases]
        for case, found in zip(
            cases, _gate_statistics.intervals(ratios, false_alarms), strict=True
        ):
            # A decided case is not sampled further, so its interval stays the one that decided it.
            if case.verdict == "undecided":
                case.interval = found

    def as_row(self) -> dict[str, Any]:
        if not self.interval:
            return {}
        base, head = map(statistics.median, zip(*self.pairs, strict=True))
        times = {"base_seconds": base, "head_seconds": head, "samples": len(self.pairs)}
        return self.interval.as_row(self._threshold) | times


class Evidence:
    def __init__(self, threshold: float) -> None:
        self._limit = 1 + threshold / 100
        self._medians, self._stretches = _Samples(threshold), _Samples(threshold)
        self._mean_calls: list[Pair] = []
        self._is_cleared = False

    def __bool__(self) -> bool:
        return bool(self._medians.pairs)

    def add_rounds(self, generation: int, base: Rounds, head: Rounds, mean_calls: Pair) -> None:
        """`mean_calls` leave out no call, since stalls can keep in step with the rounds."""
        medians = [
            (statistics.median(b), statistics.median(h)) for b, h in zip(base, head, strict=True)
        ]
        self._medians.add_visit(generation, medians)
        self._mean_calls.append(mean_calls)

    def add_stretches(self, generation: int, base: Rounds, head: Rounds) -> None:
        means = [(_warm_mean(b), _warm_mean(h)) for b, h in zip(base, head, strict=True)]
        self._stretches.add_visit(generation, means)

    @staticmethod
    def estimate(cases: Sequence["Evidence"]) -> None:
        """Brings the intervals up to date. Each allows for the number of cases."""
        _Samples.estimate([c._medians for c in cases], _gate_statistics.FALSE_ALARMS_BY_MEDIAN)
        _Samples.estimate([c._stretches for c in cases], _gate_statistics.FALSE_ALARMS_BY_MEAN)
        for case in cases:
            if (interval := case._by_mean) and interval.ratio <= case._limit:
                case._is_cleared = True

    @property
    def needs_rounds(self) -> bool:
        return self._medians.verdict == "undecided"

    @property
    def needs_stretches(self) -> bool:
        if self._medians.verdict != "fine" or self._is_cleared:
            return False
        extra = statistics.fmean(head - base for base, head in self._mean_calls)
        is_suspect = 1 + extra / self._usual_call > self._limit
        return is_suspect and not (self._by_mean and self._stretches.verdict == "regression")

    @property
    def needs_another_generation(self) -> bool:
        seen = len(self._stretches.generations)
        return self.needs_stretches and 0 < seen < _gate_statistics.LEAST_GENERATIONS

    @property
    def stretch_seconds(self) -> float:
        return LONG_SECONDS + min(max(0.1, 8 * self._usual_call), 0.5)

    def as_row(self) -> dict[str, Any]:
        """Empty before the first estimate."""
        row = self._medians.as_row()
        if self._by_mean:
            by_median = f"by the median call, HEAD/BASE is {row['ratio']:.3f}"
            message = f"judged {_gate_statistics.BY_MEAN}; {by_median}"
            return self._stretches.as_row() | {"message": message}
        return row | {"message": _gate_statistics.MAY_STALL} if self.needs_stretches else row

    @property
    def _by_mean(self) -> Interval | None:
        has_enough = len(self._stretches.pairs) >= _LEAST_STRETCHES
        return self._stretches.interval if has_enough and not self._is_cleared else None

    @property
    def _usual_call(self) -> float:
        return statistics.median(base for base, _ in self._medians.pairs)


def _warm_mean(calls: list[float]) -> float:
    """Without the calls that start while the caches may still be cold.

    The next ones fade in. A stall tends to end a stretch, so regular stalls keep in step with the
    stretches, and a sharp cut would always drop the same part of their cycle.
    """
    ends = np.cumsum(calls)
    weights = np.clip((ends - calls - LONG_SECONDS) / (0.3 * ends[-1]), 0, 1)
    return float(np.average(calls, weights=weights)) if weights.any() else calls[-1]
