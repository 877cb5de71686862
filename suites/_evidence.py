"""What a gate has measured of one case, and the verdict that follows from it.

The median call of short rounds is the steadiest measure, but it cannot see a kernel that stalls
now and then. The mean call of those rounds can, but it also holds the cost of starting each round
cold. So that only raises a suspicion, which the mean call of long, unbroken stretches then settles.
"""

import statistics
from collections.abc import Sequence
from itertools import chain
from typing import Any

from normcheck.reports import _gate_statistics
from normcheck.suites._round_length import LONG_SECONDS, Rounds
from normcheck.suites._samples import Means, Medians

STRETCHES_IN_VISIT = 4

_LEAST_STRETCHES = STRETCHES_IN_VISIT * _gate_statistics.LEAST_GENERATIONS


class Evidence:
    def __init__(self, threshold: float) -> None:
        self._share = threshold / 100
        self._medians, self._means = Medians(threshold), Means(threshold)
        self._extras: list[float] = []
        """For each visit in rounds, the seconds that HEAD's mean call took more than BASE's."""
        self._longest_stall = self._seconds_stretched = 0.0
        self._once_looked_fine = False

    def __bool__(self) -> bool:
        return bool(self._medians)

    def add_rounds(self, generation: int, base: Rounds, head: Rounds) -> None:
        self._medians.add_visit(generation, base, head)
        # These leave out no call, since stalls can keep in step with the rounds.
        of_base, of_head = [*chain(*base)], [*chain(*head)]
        self._extras.append(statistics.fmean(of_head) - statistics.fmean(of_base))
        self._longest_stall = max(self._longest_stall, max(of_head) - statistics.median(of_head))

    def add_stretches(self, generation: int, base: Rounds, head: Rounds) -> None:
        self._means.add_visit(generation, base, head)
        self._seconds_stretched += sum(chain(*head))

    @staticmethod
    def estimate(cases: Sequence["Evidence"]) -> None:
        """Brings the intervals up to date. Each allows for the number of cases."""
        Medians.estimate([case._medians for case in cases])
        Means.estimate([case._means for case in cases])
        for case in cases:
            case._once_looked_fine |= case._looks_fine

    @property
    def is_undecided_by_median(self) -> bool:
        return self._medians.verdict == "undecided"

    @property
    def needs_rounds(self) -> bool:
        return self.is_undecided_by_median or self._medians.is_provisional

    @property
    def is_held_back(self) -> bool:
        return self._medians.interval is not None and self._medians.interval.is_held_back

    @property
    def generations_against_luck(self) -> float:
        """How many bring its error within the threshold; 0 unless luck keeps it undecided."""
        interval = self._medians.interval
        if not (interval and self.is_undecided_by_median):
            return 0
        return (interval.luck / max(self._share, 0.01)) ** 2

    @property
    def is_provisional(self) -> bool:
        """Whether it is a regression that only further processes have more to say of."""
        return self._medians.is_provisional or self._means.is_provisional

    @property
    def lacks_stretches(self) -> bool:
        """Whether spare time would be well spent here: a rare stall can miss all the rounds."""
        return self._medians.verdict == "fine" and len(self._means) < _LEAST_STRETCHES

    @property
    def needs_stretches(self) -> bool:
        if self.lacks_stretches:
            return not self._looks_fine
        if not (interval := self._interval_by_mean) or self._means.verdict == "regression":
            return self._means.is_provisional
        # A few stalls say little of their rate, so a mean within the threshold is not yet enough.
        return not self._looks_fine or interval.high > 1 + 2 * self._share

    @property
    def needs_another_generation(self) -> bool:
        return 0 < len(self._means.generations) < _gate_statistics.LEAST_GENERATIONS

    @property
    def stretch_seconds(self) -> float:
        return LONG_SECONDS + min(max(0.1, 8 * self._usual_call), 0.5)

    def as_row(self) -> dict[str, Any]:
        """Empty before the first estimate."""
        row = self._medians.as_row()
        if self._is_judged_by_mean:
            by_median = f"by the median call, HEAD/BASE is {row['ratio']:.3f}"
            message = f"judged {_gate_statistics.BY_MEAN}; {by_median}"
            return self._means.as_row() | {"message": message}
        if not (self.needs_stretches and (self._is_suspect or self._is_slower_by_mean)):
            return row
        message = f"{_gate_statistics.MAY_STALL}, and the gate ended before that was settled"
        if means := self._interval_by_mean:
            message += f"; {_gate_statistics.BY_MEAN}, HEAD/BASE is {means.ratio:.3f}"
            message += f" ({means.low:.3f} to {means.high:.3f})"
        return row | {"message": message}

    @property
    def _interval_by_mean(self) -> _gate_statistics.Interval | None:
        """None while the stretches are too few to go by."""
        return None if self.lacks_stretches else self._means.interval

    @property
    def _is_suspect(self) -> bool:
        return statistics.fmean(self._extras) > self._share * self._usual_call

    @property
    def _looks_fine(self) -> bool:
        if self._medians.verdict != "fine" or self._is_slower_by_mean:
            return False
        # Stretches that missed a long stall must be enough to make up for it.
        is_diluted = self._longest_stall <= self._share * self._seconds_stretched
        return not self._is_suspect or (is_diluted and not self.lacks_stretches)

    @property
    def _is_judged_by_mean(self) -> bool:
        """One pause of the host can lift a mean. So what looked fine must prove to be slower."""
        if not (interval := self._interval_by_mean):
            return False
        return self._is_slower_by_mean and (interval.low > 1 or not self._once_looked_fine)

    @property
    def _is_slower_by_mean(self) -> bool:
        interval = self._means.interval
        return interval is not None and interval.ratio > 1 + self._share

    @property
    def _usual_call(self) -> float:
        return self._medians.seconds[0]
