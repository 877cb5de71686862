"""Times BASE against HEAD until every case is decided, or the time is used up.

A process can be lucky for its whole life, in where its memory lands. So evidence comes from several
generations: pairs of fresh processes, timed in short rounds in random order.
"""

import math
import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from normcheck.reports import _gate_statistics
from normcheck.reports._gate_statistics import Interval
from normcheck.suites._contestant import Contestant, interleave
from normcheck.suites._judge import FAILED, PASSED
from normcheck.suites._workloads import Workload

_ROUND_SECONDS = 0.004
_BLOCK_ROUNDS = 8
_VISIT_SECONDS = 0.4  # Each visit to a case places its inputs anew, with new luck in the cache.


@dataclass
class _Case:
    workload: Workload
    settled: dict[str, str] = field(default_factory=dict)
    """The verdict and its message, if they need no timing."""
    label: str = ""
    log_ratios: dict[int, list[float]] = field(default_factory=dict)
    """Of each block of rounds, by generation."""
    medians: list[tuple[float, float]] = field(default_factory=list)
    interval: Interval | None = None


class Gate:
    def __init__(
        self,
        base: Contestant,
        head: Contestant,
        workloads: list[Workload],
        threshold: float,
        is_expected: Callable[[Contestant, Workload], bool],
    ) -> None:
        self._sides, self._threshold, self._is_expected = (base, head), threshold, is_expected
        self._cases = [_Case(workload) for workload in workloads]
        self.sources: list[dict[str, str]] = [{}, {}]
        self._generation = 0
        self.notes: list[str] = []
        self.expected_failures: list[tuple[Contestant, Workload]] = []

    def run(self, budget: float, say: Callable[[str], None]) -> None:
        """Raises CandidateError. The budget starts once both sides are built and loaded."""
        start_seconds = self._restart()
        for side, name in zip(self._sides, ("BASE", "HEAD"), strict=True):
            self.notes.append(f"{name} ran {side.start().circumstances}")
        end = time.monotonic() + budget
        born = time.monotonic()
        while True:
            cases = self._open_cases()
            for case in cases:
                self._measure(case, min(_VISIT_SECONDS, budget / 4 / len(cases)))
            if not any(self.sources):
                self.sources = [s.ask("sources") if s.process.running else {} for s in self._sides]
            self._estimate()
            left, now = len(self._open_cases()), time.monotonic()
            say(f"generation {self._generation}: {left} cases are undecided")
            has_enough = self._generation >= _gate_statistics.LEAST_GENERATIONS
            if not left or (has_enough and now + left * _VISIT_SECONDS > end):
                return
            # A generation lives longer than it takes to start, or starts would eat the budget.
            has_lived = now - born > min(1.5 * start_seconds, budget / 8)
            if has_lived and (not has_enough or end - now > 3 * start_seconds):
                start_seconds = self._restart()
                born = time.monotonic()

    def rows(self) -> list[dict[str, Any]]:
        rows = []
        for case in self._cases:
            row = case.workload.identity() | {"verdict": "undecided", "message": case.label}
            if case.interval and not case.settled:
                base, head = map(statistics.median, zip(*case.medians, strict=True))
                row |= case.interval.as_row(self._threshold)
                row |= {"base_seconds": base, "head_seconds": head, "samples": len(case.medians)}
            if case.settled.get("verdict") != "absent":
                rows.append(row | case.settled)
        return rows

    def _open_cases(self) -> list[_Case]:
        return [
            case
            for case in self._cases
            if not case.settled
            and (not case.interval or case.interval.verdict(self._threshold) == "undecided")
        ]

    def _restart(self) -> float:
        start = time.monotonic()
        self._generation += 1
        for side in self._sides:
            side.process.stop()
            side.process.begin()
        for side in self._sides:
            side.start()
        return time.monotonic() - start

    def _measure(self, case: _Case, seconds: float) -> None:
        for side in self._sides:
            side.prepare(case.workload)
        if self._settle(case):
            return
        end = time.monotonic() + seconds
        base, head = interleave(
            self._sides,
            _ROUND_SECONDS,
            lambda done: (
                all(side.can_run for side in self._sides) and (done < 4 or time.monotonic() < end)
            ),
        )
        if not case.log_ratios:
            for side in self._sides:
                side.check_again(case.workload)
        if self._settle(case):
            return
        pairs = [
            (statistics.median(b), statistics.median(h)) for b, h in zip(base, head, strict=True)
        ]
        ratios = [math.log(h / b) for b, h in pairs]
        blocks = np.array_split(ratios, max(2, len(ratios) // _BLOCK_ROUNDS))
        centres = [_gate_statistics.centre(block.tolist()) for block in blocks]
        case.log_ratios.setdefault(self._generation, []).extend(centres)
        case.medians += pairs

    def _settle(self, case: _Case) -> bool:
        """Gives the verdict, if one side has no time that counts."""
        counts = []
        for side, name in zip(self._sides, ("BASE", "HEAD"), strict=True):
            excused = side.verdict.status == FAILED and self._is_expected(side, case.workload)
            if excused:
                self.expected_failures.append((side, case.workload))
                case.label = f"{name} is wrong, as expected: {side.verdict.message}"
            counts.append(side.can_run and (side.verdict.status == PASSED or excused))
        base, head = (side.verdict for side in self._sides)
        if all(counts):
            return False
        if counts[1] and case.log_ratios:
            return True  # BASE has failed late. What it measured before still stands.
        if counts[1]:
            case.settled = {"verdict": "new", "message": f"BASE: {base.status}. {base.message}"}
        elif self._is_expected(self._sides[1], case.workload) and (
            head.status == FAILED or counts[0]
        ):
            self.expected_failures.append((self._sides[1], case.workload))
            case.settled = {
                "verdict": "expected failure",
                "message": f"HEAD: {head.status}. {head.message}",
            }
        elif head.status == FAILED:
            case.settled = {"verdict": "wrong", "message": f"HEAD: {head.message}"}
        elif counts[0] or base.status == FAILED:
            case.settled = {"verdict": "missing", "message": f"HEAD: {head.status}. {head.message}"}
        else:
            both_lack = base.status == head.status == "not provided"
            case.settled = {
                "verdict": "absent" if both_lack else head.status,
                "message": "on both sides",
            }
        return True

    def _estimate(self) -> None:
        timed = [case for case in self._cases if case.log_ratios and not case.settled]
        intervals = _gate_statistics.intervals([list(case.log_ratios.values()) for case in timed])
        for case, interval in zip(timed, intervals, strict=True):
            # A decided case is not sampled further, so its interval stays the one that decided it.
            if not case.interval or case.interval.verdict(self._threshold) == "undecided":
                case.interval = interval
