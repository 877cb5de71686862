"""What a gate has measured of one case, and the verdict that follows from it.

The median call of short rounds is the steadiest measure, but it cannot see a kernel that stalls
now and then. The mean call of those rounds can, but it also holds the cost of starting each round
cold. So that only raises a suspicion, which the mean call of long, unbroken stretches then settles.
"""

import statistics
from collections.abc import Sequence
from typing import Any

from normcheck.reports import _gate_statistics
from normcheck.suites._round_length import LONG_SECONDS, Rounds
from normcheck.suites._samples import Means, Medians

STRETCHES_IN_VISIT = 4

_LEAST_STRETCHES = STRETCHES_IN_VISIT * _gate_statistics.LEAST_GENERATIONS

Pair = tuple[float, float]
"""BASE's seconds and HEAD's."""


class Evidence:
    def __init__(self, threshold: float) -> None:
        self._share = threshold / 100
        self._medians, self._means = Medians(threshold), Means(threshold)
        self._mean_calls: list[Pair] = []
        self._once_looked_fine = False

    def __bool__(self) -> bool:
        return bool(self._medians)

    def add_rounds(self, generation: int, base: Rounds, head: Rounds, mean_calls: Pair) -> None:
        """`mean_calls` leave out no call, since stalls can keep in step with the rounds."""
        self._medians.add_visit(generation, base, head)
        self._mean_calls.append(mean_calls)

    def add_stretches(self, generation: int, base: Rounds, head: Rounds) -> None:
        self._means.add_visit(generation, base, head, self.stretch_seconds)

    @staticmethod
    def estimate(cases: Sequence["Evidence"]) -> None:
        """Brings the intervals up to date. Each allows for the number of cases."""
        Medians.estimate([case._medians for case in cases])
        Means.estimate([case._means for case in cases])
        for case in cases:
            case._once_looked_fine |= case._looks_fine

    @property
    def needs_rounds(self) -> bool:
        return self._medians.verdict == "undecided"

    @property
    def lacks_stretches(self) -> bool:
        """Whether spare time would be well spent here: a rare stall can miss all the rounds."""
        return self._medians.verdict == "fine" and len(self._means) < _LEAST_STRETCHES

    @property
    def needs_stretches(self) -> bool:
        if self.lacks_stretches:
            return not self._looks_fine
        if not (interval := self._means.interval) or self._means.verdict != "undecided":
            return False
        # A few stalls say little of their rate, so a mean within the threshold is not yet enough.
        return self._is_slower_by_mean or interval.high > 1 + 2 * self._share

    @property
    def needs_another_generation(self) -> bool:
        return 0 < len(self._means.generations) < _gate_statistics.LEAST_GENERATIONS

    @property
    def stretch_seconds(self) -> float:
        return LONG_SECONDS + min(max(0.1, 8 * self._usual_call), 0.5)

    def as_row(self) -> dict[str, Any]:
        """Empty before the first estimate."""
        row = self._medians.as_row()
        if self._medians.verdict != "fine" or self._looks_fine:
            return row
        if not self._is_judged_by_mean:
            return row | {"message": _gate_statistics.MAY_STALL}
        by_median = f"by the median call, HEAD/BASE is {row['ratio']:.3f}"
        return self._means.as_row() | {"message": f"judged {_gate_statistics.BY_MEAN}; {by_median}"}

    @property
    def _looks_fine(self) -> bool:
        if self._medians.verdict != "fine" or self._is_slower_by_mean:
            return False
        extra = statistics.fmean(head - base for base, head in self._mean_calls)
        return not self.lacks_stretches or extra <= self._share * self._usual_call

    @property
    def _is_judged_by_mean(self) -> bool:
        """One pause of the host can lift a mean. So what looked fine must prove to be slower."""
        if self.lacks_stretches or not (interval := self._means.interval):
            return False
        return interval.low > 1 or not self._once_looked_fine

    @property
    def _is_slower_by_mean(self) -> bool:
        interval = self._means.interval
        return interval is not None and interval.ratio > 1 + self._share

    @property
    def _usual_call(self) -> float:
        return self._medians.seconds[0]
