"""The two measures of one case in a gate: its median calls, and its mean call."""

import math
import statistics
from collections.abc import Sequence
from typing import Any, Self

import numpy as np

from normcheck.reports import _gate_statistics
from normcheck.reports._gate_statistics import Interval, Visits
from normcheck.suites._round_length import LONG_SECONDS, Rounds

_COLD_WEIGHT = 0.1  # Not 0: a kernel can stall so often that it never gets further.


class _Samples:
    def __init__(self, threshold: float) -> None:
        self._threshold = threshold
        self.generations: dict[int, list[list[Any]]] = {}
        """For each visit, what each round showed of BASE and of HEAD."""
        self.interval: Interval | None = None

    def __len__(self) -> int:
        return len(self._pairs)

    @property
    def verdict(self) -> str:
        return self.interval.verdict(self._threshold) if self.interval else "undecided"

    @property
    def seconds(self) -> tuple[float, float]:
        """Of a call of BASE, and of HEAD."""
        raise NotImplementedError

    @classmethod
    def estimate(cls, cases: Sequence[Self]) -> None:
        cases = [case for case in cases if case]
        intervals = cls._intervals([case._log_ratios() for case in cases])
        for case, found in zip(cases, intervals, strict=True):
            # A decided case is not sampled further, so its interval stays the one that decided it.
            if case.verdict == "undecided":
                case.interval = found

    def as_row(self) -> dict[str, Any]:
        if not self.interval:
            return {}
        base, head = self.seconds
        times = {"base_seconds": base, "head_seconds": head, "samples": len(self)}
        return self.interval.as_row(self._threshold) | times

    @property
    def _pairs(self) -> list[Any]:
        return [pair for visits in self.generations.values() for visit in visits for pair in visit]

    def _log_ratios(self) -> Sequence[Visits]:
        raise NotImplementedError

    @staticmethod
    def _intervals(cases: Sequence[Sequence[Visits]]) -> list[Interval]:
        raise NotImplementedError


class Medians(_Samples):
    _intervals = staticmethod(_gate_statistics.intervals)

    def add_visit(self, generation: int, base: Rounds, head: Rounds) -> None:
        pairs = [tuple(map(statistics.median, pair)) for pair in zip(base, head, strict=True)]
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

    _intervals = staticmethod(_gate_statistics.intervals_of_means)

    def add_visit(self, generation: int, base: Rounds, head: Rounds, seconds: float) -> None:
        """`seconds` is the length that was asked of each stretch."""
        pairs = [[_warm(calls, seconds) for calls in pair] for pair in zip(base, head, strict=True)]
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


def _warm(calls: list[float], seconds: float) -> tuple[float, float]:
    """A stretch's seconds and number of calls. Those that may start with cold caches count little.

    The next ones fade in. A stall tends to end a stretch, so regular stalls keep in step with the
    stretches, and a sharp cut would always drop the same part of their cycle.
    """
    starts = np.cumsum(calls) - calls
    weights = np.clip((starts - LONG_SECONDS) / (0.3 * seconds), _COLD_WEIGHT, 1)
    return float(weights @ calls), float(weights.sum())
