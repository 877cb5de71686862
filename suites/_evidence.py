"""What a gate has measured of one case, and the interval that follows from it.

The median call is the steadier measure, but it cannot see a kernel that stalls now and then. So
the mean call takes its place for as long as the mean alone points to a regression.
"""

import math
import statistics
from collections.abc import Sequence
from typing import Any

from normcheck.reports import _gate_statistics
from normcheck.reports._gate_statistics import Interval
from normcheck.suites._round_length import Rounds


class _Samples:
    def __init__(self) -> None:
        self.seconds: list[tuple[float, float]] = []
        """BASE's and HEAD's."""
        self._generations: dict[int, list[list[float]]] = {}

    def add_visit(self, generation: int, pairs: list[tuple[float, float]]) -> None:
        self.seconds += pairs
        self._generations.setdefault(generation, []).append([math.log(h / b) for b, h in pairs])

    @property
    def log_ratios(self) -> list[_gate_statistics.Visits]:
        return list(self._generations.values())


class Evidence:
    def __init__(self, threshold: float) -> None:
        self._threshold = threshold
        self._medians, self._means = _Samples(), _Samples()
        self._by_median: Interval | None = None
        self._by_mean: Interval | None = None

    def __bool__(self) -> bool:
        return bool(self._medians.seconds)

    def add_visit(self, generation: int, base: Rounds, head: Rounds) -> None:
        """Takes two rounds or more."""
        medians = [
            (statistics.median(b), statistics.median(h)) for b, h in zip(base, head, strict=True)
        ]
        self._medians.add_visit(generation, medians)
        # A stall can be rarer than a round, and would then be trimmed away with the noise.
        halves = slice(len(base) // 2), slice(len(base) // 2, None)
        self._means.add_visit(
            generation, [(_mean_call(base[half]), _mean_call(head[half])) for half in halves]
        )

    @property
    def is_decided(self) -> bool:
        interval = self._by_mean or self._by_median
        return interval is not None and interval.verdict(self._threshold) != "undecided"

    @staticmethod
    def estimate(cases: Sequence["Evidence"]) -> None:
        """Brings the intervals up to date. Each allows for the number of cases."""
        by_median = _gate_statistics.intervals([case._medians.log_ratios for case in cases])
        by_mean = _gate_statistics.intervals(
            [case._means.log_ratios for case in cases], _gate_statistics.FALSE_ALARMS_BY_MEAN
        )
        for case, median, mean in zip(cases, by_median, by_mean, strict=True):
            # A decided case is not sampled further, so its interval stays the one that decided it.
            if not case.is_decided:
                is_slower = median.verdict(case._threshold) == "regression"
                stalls = not is_slower and mean.leans_beyond(case._threshold)
                case._by_median, case._by_mean = median, mean if stalls else None

    def as_row(self) -> dict[str, Any]:
        """Empty before the first estimate."""
        if not self._by_median:
            return {}
        interval, samples, message = self._by_median, self._medians, ""
        average: Any = statistics.median
        if self._by_mean:
            interval, samples, average = self._by_mean, self._means, statistics.geometric_mean
            message = (
                f"judged {_gate_statistics.BY_MEAN}; "
                f"by the median call, HEAD/BASE is {self._by_median.ratio:.3f}"
            )
        base, head = map(average, zip(*samples.seconds, strict=True))
        times = {"base_seconds": base, "head_seconds": head, "samples": len(samples.seconds)}
        return interval.as_row(self._threshold) | times | {"message": message}


def _mean_call(rounds: Rounds) -> float:
    """A round's untimed first call, and those that still find the caches cold, count as usual ones.

    Leaving them out would overstate stalls, since a stall ends its round.
    """
    usual = statistics.median(call for calls in rounds for call in calls)
    counted: list[float] = []
    for calls in rounds:
        middle = statistics.median(calls)
        cold = next(index for index, call in enumerate(calls) if call <= middle)
        counted += [usual] * (1 + cold) + calls[cold:]
    return statistics.fmean(counted)
