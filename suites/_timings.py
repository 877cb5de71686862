"""Measures one workload for several candidates, beside a plain copy of its input."""

import os
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain
from typing import Any

import numpy as np
import pytest

from normcheck.reports._saved_statistics import drift_of
from normcheck.suites._contestant import interleave, note_caveat
from normcheck.suites._entrant import Entrant
from normcheck.suites._judge import FAILED, NOT_RUN, Verdict
from normcheck.suites._process import Launch
from normcheck.suites._round_length import without_first
from normcheck.suites._workloads import Workload

IsExpected = Callable[[str, Verdict], bool]
"""Tells whether that failure of the named candidate is listed."""

_ROUND_SECONDS = 0.04


@dataclass(frozen=True)
class Timing:
    workload: Workload
    verdict: Verdict
    times: list[float]
    row: dict[str, Any]
    noise: dict[str, float | None]
    """Saved with the row by pytest-benchmark, for the gate to compare such files."""

    @property
    def name(self) -> str:
        return timing_name(self.row["candidate"], self.workload)

    def times_if_right(self) -> list[float]:
        if self.row["status"] == "wrong":
            pytest.fail(self.verdict.message, pytrace=False)
        if not self.times:
            pytest.skip(f"{self.row['status']}: {self.verdict.message}")
        return self.times


def timing_name(spec: str, workload: Workload) -> str:
    """Holds no path of normcheck's own, so that a checkout and an install compare alike."""
    return f"{os.path.normpath(spec)}:{workload.id}"


@dataclass(frozen=True)
class _Calls:
    """What the rounds gave for one candidate."""

    times: list[float] = field(default_factory=list)
    noise: dict[str, float | None] = field(default_factory=dict)
    remark: str = ""


class Timer:
    """Owns the candidates' processes, and one more for the copy."""

    def __init__(self, launches: Sequence[Launch], seconds_each: float, least_rounds: int) -> None:
        self.entrants = {launch.spec: Entrant(launch) for launch in launches}
        # Any candidate's process can time a copy.
        self._copier = Entrant(replace(launches[0], spec="sound:two-pass"))
        self._seconds_each, self._least_rounds = seconds_each, least_rounds
        self.notes: list[str] = []

    def stop(self) -> None:
        for entrant in (*self.entrants.values(), self._copier):
            entrant.process.stop()

    def measure(
        self, workload: Workload, names: Sequence[str], is_expected: IsExpected
    ) -> dict[str, Timing]:
        self._copier.resume()
        calls, copies = self._in_turns(workload, names, is_expected, with_copy=True)
        short = [name for name in names if self.entrants[name].verdict.lacks_memory]
        for name in short:
            calls[name] = self._alone(workload, name, is_expected)
        if short:
            self.stop()
        if any(own.times for own in calls.values()) and not copies:
            copies = self._copy_alone(workload)
        return {
            name: self._timing(name, workload, calls[name], copies, is_expected) for name in names
        }

    def _in_turns(
        self, workload: Workload, names: Sequence[str], is_expected: IsExpected, with_copy: bool
    ) -> tuple[dict[str, _Calls], list[float]]:
        """Those of each candidate, and the times of the copy."""
        present = {name: self.entrants[name] for name in names}

        def earns_a_time(name: str) -> bool:
            is_right = present[name].verdict.status != FAILED
            return present[name].can_run and (is_right or is_expected(name, present[name].verdict))

        for entrant in present.values():
            entrant.resume()  # Before the others' inputs take the memory that it needs to load.
        for entrant in present.values():
            entrant.prepare(workload)
        timed = [present[name] for name in present if earns_a_time(name)]
        times, copies = self._rounds(workload, timed, with_copy and bool(timed))
        calls = dict.fromkeys(names, _Calls())
        for name, entrant in present.items():
            noise: dict[str, float | None] = {}
            if entrant in timed:
                if entrant.process.launch.device == "cpu":
                    noise["page_faults"] = entrant.faults_per_call()
                entrant.check_again(workload)
                note_caveat(name, entrant.verdict, workload, self.notes)
            entrant.release()
            if entrant in timed and earns_a_time(name):
                calls[name] = _Calls(times[entrant], noise)
        return calls, copies

    def _rounds(
        self, workload: Workload, timed: list[Entrant], with_copy: bool
    ) -> tuple[dict[Entrant, list[float]], list[float]]:
        if with_copy:
            self._copier.prepare_copy(workload.input_bytes)
        entrants = timed + [self._copier] * with_copy
        end = time.monotonic() + self._seconds_each * len(entrants)

        def go_on(done: int) -> bool:
            has_time = done < self._least_rounds or time.monotonic() < end
            return has_time and any(entrant.can_run for entrant in entrants)

        seconds = min(_ROUND_SECONDS, self._seconds_each / self._least_rounds)
        rounds = interleave(entrants, seconds, go_on)
        times = {e: [*chain(*without_first(own))] for e, own in zip(entrants, rounds, strict=True)}
        self._copier.release()
        return times, times.pop(self._copier, []) if self._copier.can_run else []

    def _alone(self, workload: Workload, name: str, is_expected: IsExpected) -> _Calls:
        entrant = self.entrants[name]
        cause = entrant.verdict.cause
        self.notes.append(f"Warning: {name} ran {workload.id} again, alone: {cause}")
        self.stop()  # A framework keeps the memory that it has once used.
        if not entrant.repeat_turns():
            return _Calls()
        calls, _ = self._in_turns(workload, [name], is_expected, with_copy=False)
        return replace(calls[name], remark=f"timed alone, after: {cause}")

    def _copy_alone(self, workload: Workload) -> list[float]:
        if cause := self._copier.verdict.cause:
            self.notes.append(f"Warning: The copy ran {workload.id} again, alone: {cause}")
        self.stop()
        _, copies = self._rounds(workload, [], with_copy=True)
        if not copies:
            self.notes.append(f"No copy was timed for {workload.id}: {self._copier.verdict.cause}")
        return copies

    def _timing(
        self,
        name: str,
        workload: Workload,
        calls: _Calls,
        copies: list[float],
        is_expected: IsExpected,
    ) -> Timing:
        entrant, times, noise = self.entrants[name], calls.times, calls.noise
        verdict = entrant.verdict
        row = {"candidate": name, **workload.identity(), "message": verdict.message}
        if (verdict.status == FAILED or verdict.lacks_memory) and is_expected(name, verdict):
            row["status"] = "expected failure"
        elif verdict.lacks_memory and entrant.was_large:
            row |= {"status": NOT_RUN, "message": f"memory ran out, even alone: {verdict.message}"}
        elif verdict.status == FAILED:
            row["status"] = "wrong"
        else:
            row["status"] = "timed" if times else verdict.status
        if times:
            row |= _statistics(workload, times, copies)
            row["message"] = verdict.message or calls.remark
            noise = noise | {"drift": drift_of(times), "copy_drift": drift_of(copies)}
        return Timing(workload, verdict, times, row, noise)


def _statistics(workload: Workload, times: list[float], copies: list[float]) -> dict[str, Any]:
    low, median, high = map(float, np.quantile(times, [0.25, 0.5, 0.75]))
    speed = workload.traffic / median / 1e9
    copy_speed = 2 * workload.input_bytes / float(np.median(copies)) / 1e9 if copies else None
    return {
        "median_seconds": median,
        "iqr_seconds": high - low,
        "calls": len(times),
        "gb_per_s": speed,
        "copy_gb_per_s": copy_speed,
        "share_of_copy": speed / copy_speed if copy_speed else None,
    }
