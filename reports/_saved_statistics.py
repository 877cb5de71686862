"""Intervals for the ratio of two runs that were not interleaved. docs/gate.md gives the method.

The calls of one run share a process and a moment, so more of them do not make it more like the
next run. Each run counts as a single draw, from noise whose size is shown by other things.
"""

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from normcheck.reports._gate_statistics import (
    FALSE_ALARMS_BY_MEAN,
    FALSE_ALARMS_BY_MEDIAN,
    FALSE_ALARMS_IF_IDENTICAL,
    Interval,
)

QUARTILE = 0.6745  # Of the normal distribution, in standard deviations.

_PARTS, _LEAST_IN_PART = 8, 3
_LEAST_ERROR = 0.005  # A coarse clock can give every call the same time.
_STEADY = 1 / 4  # Of the copy's drift. With 1/2, a kernel that was steady by luck failed.
_MOST_SECONDS_A_FAULT = 5e-6  # In a virtual machine it took 1 to 4 µs.


@dataclass(frozen=True)
class Run:
    """One benchmark of one file. The fields that a file lacks are None."""

    median: float
    calls: float
    drift: float
    mean: float | None = None
    deviation: float | None = None
    copy_speed: float | None = None
    copy_drift: float | None = None
    page_faults: float | None = None
    """In a call."""


def drift_of(times: Sequence[float]) -> float | None:
    """The standard deviation of the log medians of a run's parts; None if it is too short."""
    if len(times) < _PARTS * _LEAST_IN_PART:
        return None
    medians = [np.median(part) for part in np.array_split(times, _PARTS)]
    return float(np.log(medians).std(ddof=1))


class Comparison:
    """The benchmarks that two files share, each as BASE's run and HEAD's."""

    def __init__(self, pairs: Sequence[tuple[Run, Run]], threshold: float) -> None:
        self._cases, self._threshold = len(pairs), threshold
        changes = [change for pair in pairs if (change := _copy_change(*pair)) is not None]
        self.usual_copy_change = statistics.median(changes) if changes else None
        """The size of a log ratio. No kernel has a part in it."""
        self._usual_drift = statistics.median(_drift(*pair) for pair in pairs)

    def of_medians(self, base: Run, head: Run) -> Interval:
        log_ratio, error = math.log(head.median) - math.log(base.median), self._error(base, head)
        usual, strict = (
            self._interval(base, head, log_ratio, error, alarms)
            for alarms in (FALSE_ALARMS_BY_MEDIAN, FALSE_ALARMS_IF_IDENTICAL)
        )
        return usual.held_to(strict, self._threshold)

    def of_means(self, base: Run, head: Run) -> Interval | None:
        errors, log_ratio = [self._error(base, head)], 0.0
        for sign, run in ((-1, base), (1, head)):
            if not run.mean or run.deviation is None:
                return None
            errors.append(run.deviation / run.mean / math.sqrt(run.calls))
            log_ratio += sign * math.log(run.mean)
        return self._interval(base, head, log_ratio, math.hypot(*errors), FALSE_ALARMS_BY_MEAN)

    def hangs_on_page_faults(self, base: Run, head: Run) -> bool:
        """Whether it would be decided, if the page faults were known to be the code's."""
        without = self.of_medians(replace(base, page_faults=None), head)
        return without.verdict(self._threshold) != self.of_medians(base, head).verdict(
            self._threshold
        )

    def _error(self, base: Run, head: Run) -> float:
        """Each sign of noise can be small by luck, so the largest counts."""
        drift = max(_drift(base, head), _LEAST_ERROR)
        if self.usual_copy_change is None:  # Only the other benchmarks can speak for the machine.
            return max(drift, self._usual_drift)
        change = max(_copy_change(base, head) or 0, self.usual_copy_change / QUARTILE)
        # A kernel that held steady while the copy drifted depends that much less on the machine.
        steady = _STEADY * math.hypot(base.copy_drift or 0, head.copy_drift or 0)
        return max(drift, change * min(1, _drift(base, head) / steady) if steady else change)

    def _interval(
        self, base: Run, head: Run, log_ratio: float, error: float, alarms: float
    ) -> Interval:
        freedom = min(base.calls, head.calls) - 1
        found = Interval.around(log_ratio, error, freedom, alarms / self._cases)
        of_base, of_head = _sure_share(base, head), _sure_share(head, base)
        high = found.high / of_base if of_base else math.inf
        return replace(found, low=found.low * of_head, high=high)


def _drift(base: Run, head: Run) -> float:
    return math.hypot(base.drift, head.drift)


def _copy_change(base: Run, head: Run) -> float | None:
    if not (base.copy_speed and head.copy_speed):
        return None
    return abs(math.log(head.copy_speed) - math.log(base.copy_speed))


def _sure_share(run: Run, other: Run) -> float:
    """The share of its time that more page faults than the other's cannot explain.

    Whether glibc keeps a call's memory is luck, which one process for each side cannot show.
    """
    if run.page_faults is None or other.page_faults is None:
        return 1
    extra = max(0, run.page_faults - other.page_faults)
    return max(0, 1 - extra * _MOST_SECONDS_A_FAULT / run.median)
