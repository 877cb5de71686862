"""The two measures of one case in a gate: its median calls, and its mean call."""

import math
import statistics
from collections.abc import Sequence
from typing import Any

import numpy as np

from normcheck.reports import _gate_statistics
from normcheck.reports._gate_statistics import Interval, Visits
from normcheck.suites._round_length import LONG_SECONDS, Rounds, without_first


class _Samples:
    def __init__(self, threshold: float) -> None:
        self._threshold = threshold
        self.generations: dict[int, list[list[Any]]] = {}
        """For each visit, what each round showed of BASE and of HEAD."""
        self.interval: Interval | None = None
        self._estimated = 0

    def __len__(self) -> int:
        return len(self._pairs)

    @property
    def verdict(self) -> str:
        return self.interval.verdict(self._threshold) if self.interval else "undecided"

    @property
    def is_provisional(self) -> bool:
        """Whether it is a regression that further processes should confirm."""
        few = len(self.generations) < _gate_statistics.GENERATIONS_FOR_REGRESSION
        return few and self.verdict == "regression"

    @property
    def seconds(self) -> tuple[float, float]:
        """Of a call of BASE, and of HEAD."""
        raise NotImplementedError

    @staticmethod
    def estimate(cases: Sequence["_Samples"]) -> None:
        if not (cases := [case for case in cases if case]):
            return
        intervals = cases[0]._intervals([case._log_ratios() for case in cases])
        for case, found in zip(cases, intervals, strict=True):
            # A decided case keeps the interval that decided it, unless it is sampled further.
            if case.verdict == "undecided" or len(case) > case._estimated:
                case._estimated = len(case)
                if not case._stands_despite(found):
                    case.interval = found

    def as_row(self) -> dict[str, Any]:
        if not self.interval:
            return {}
        base, head = self.seconds
        times = {"base_seconds": base, "head_seconds": head, "samples": len(self)}
        return self.interval.as_row(self._threshold) | times

    def _stands_despite(self, found: Interval) -> bool:
        """A regression was called at the first look that allowed it, so the next often does not.

        It stands while that look still shows a slowdown, and of more than the threshold.
        """
        if self.verdict != "regression" or found.verdict(self._threshold) == "regression":
            return False
        return found.low > 1 and found.ratio > 1 + self._threshold / 100

    @property
    def _pairs(self) -> list[Any]:
        return [pair for visits in self.generations.values() for visit in visits for pair in visit]

    def _log_ratios(self) -> Sequence[Visits]:
        raise NotImplementedError

    def _intervals(self, cases: Sequence[Sequence[Visits]]) -> list[Interval]:
        raise NotImplementedError


class Medians(_Samples):
    def _intervals(self, cases: Sequence[Sequence[Visits]]) -> list[Interval]:
        return _gate_statistics.intervals(cases, self._threshold)

    def add_visit(self, generation: int, base: Rounds, head: Rounds) -> None:
        medians = [map(statistics.median, without_first(side)) for side in (base, head)]
        pairs = list(zip(*medians, strict=True))
        self.generations.setdefault(generation, []).append(pairs)

    @property
    def seconds(self) -> tuple[float, float]:
        base, head = map(statistics.median, zip(*self._pairs, strict=True))
        return base, head

    def _log_ratios(self) -> Sequence[Visits]:
        return [
            [[math.log(head / base) for base, head in visit] for visit in visits]
            for visits in self.generations.values()
        ]


class Means(_Samples):
    """All seconds over all calls. A stretch that a stall cuts short would skew a mean of means."""

    def _intervals(self, cases: Sequence[Sequence[Visits]]) -> list[Interval]:
        return _gate_statistics.intervals_of_means(cases)

    def add_visit(self, generation: int, base: Rounds, head: Rounds) -> None:
        pairs = list(zip(_totals(base), _totals(head), strict=True))
        self.generations.setdefault(generation, []).append(pairs)

    @property
    def seconds(self) -> tuple[float, float]:
        seconds, calls = np.sum(self._pairs, axis=0).T
        base, head = map(float, seconds / calls)
        return base, head

    def _log_ratios(self) -> Sequence[Visits]:
        """The whole's log ratio, plus each stretch's pull on it: the delta method."""
        usual, (base, head) = np.mean(self._pairs, axis=0), self.seconds
        signs = np.outer([-1, 1], [1, -1])  # HEAD's seconds and BASE's calls raise it.
        return [
            [
                (math.log(head / base) + (visit / usual * signs).sum((1, 2))).tolist()
                for visit in visits
            ]
            for visits in self.generations.values()
        ]


def _totals(stretches: Rounds) -> list[tuple[float, int]]:
    """Each one's seconds and number of calls, less what all of them paid for starting cold.

    No call is left out or given less weight. A long stall ends its stretch, so regular stalls keep
    in step with the stretches, and it would always be the same part of their cycle.
    """
    cost = max(0, min(map(_cold_cost, stretches)))
    return [(max(sum(calls) - cost, min(calls)), len(calls)) for calls in stretches]


def _cold_cost(calls: list[float]) -> float:
    count = int(np.searchsorted(np.cumsum(calls), LONG_SECONDS)) + 1
    cold, warm = calls[:count], calls[count:]
    return sum(cold) - count * statistics.fmean(warm) if warm else 0
