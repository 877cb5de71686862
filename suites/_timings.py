"""Measures one workload for several candidates, beside a plain copy of its input."""

import os
import time
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import chain
from typing import Any

import numpy as np
import pytest

from normcheck.reports._saved_statistics import drift_of
from normcheck.suites._contestant import Contestant, interleave
from normcheck.suites._judge import FAILED, NOT_RUN, Verdict
from normcheck.suites._process import Launch
from normcheck.suites._round_length import without_first
from normcheck.suites._workloads import Workload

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
        """Holds no path of normcheck's own, so that a checkout and an install compare alike."""
        return f"{os.path.normpath(self.row['candidate'])}:{self.workload.id}"

    def times_if_right(self) -> list[float]:
        if self.row["status"] == "wrong":
            pytest.fail(self.verdict.message, pytrace=False)
        if not self.times:
            pytest.skip(f"{self.row['status']}: {self.verdict.message}")
        return self.times


@dataclass(frozen=True)
class _Calls:
    """What the rounds gave for one candidate."""

    times: list[float] = field(default_factory=list)
    noise: dict[str, float | None] = field(default_factory=dict)


class Timer:
    """Owns the candidates' processes, and one more for the copy."""

    def __init__(self, launches: Sequence[Launch], seconds_each: float, least_rounds: int) -> None:
        self.contestants = {launch.spec: Contestant(launch) for launch in launches}
        # Any candidate's process can time a copy.
        self._copier = Contestant(replace(launches[0], spec="sound:two-pass"))
        self._seconds_each, self._least_rounds = seconds_each, least_rounds
        self.notes: list[str] = []

    def stop(self) -> None:
        for contestant in (*self.contestants.values(), self._copier):
            contestant.process.stop()

    def measure(
        self, workload: Workload, names: Sequence[str], expected_to_fail: set[str]
    ) -> dict[str, Timing]:
        calls, copies = self._in_turns(workload, names, expected_to_fail, self._seconds_each)
        # Twice what a process has run so far, so that a leak shows again.
        short = {
            name: max(self._seconds_each, 2 * self.contestants[name].seconds_in_rounds)
            for name in names
            if self.contestants[name].verdict.lacks_memory
        }
        for name, seconds in short.items():
            self._make_way(name, self.contestants[name], workload)
            calls |= self._in_turns(workload, [name], expected_to_fail, seconds, with_copy=False)[0]
        if short:
            self.stop()
        if any(own.times for own in calls.values()) and not copies:
            copies = self._copy_alone(workload)
        return {
            name: self._timing(name, workload, calls[name], copies, name in expected_to_fail)
            for name in names
        }

    def _make_way(self, name: str, contestant: Contestant, workload: Workload) -> None:
        if cause := contestant.verdict.message.partition("\n")[0]:
            self.notes.append(f"Warning: {name} ran {workload.id} again, alone: {cause}")
        self.stop()  # A framework keeps the memory that it has once used.

    def _in_turns(
        self,
        workload: Workload,
        names: Sequence[str],
        expected_to_fail: set[str],
        seconds_each: float,
        with_copy: bool = True,
    ) -> tuple[dict[str, _Calls], list[float]]:
        """Those of each candidate, and the times of the copy."""
        present = {name: self.contestants[name] for name in names}
        copier = [self._copier] * with_copy

        def earns_a_time(name: str) -> bool:
            is_right = present[name].verdict.status != FAILED
            return present[name].can_run and (is_right or name in expected_to_fail)

        for contestant in (*present.values(), *copier):
            contestant.start()  # Before the inputs take the memory that it needs to load.
        for contestant in present.values():
            contestant.prepare(workload)
        timed = {name: present[name] for name in filter(earns_a_time, present)}
        self._copier.forget()
        if timed and with_copy:
            self._copier.prepare_copy(workload.input_bytes)
        times = self._times([*timed.values(), *copier], seconds_each) if timed else {}
        calls = dict.fromkeys(names, _Calls())
        for name, contestant in present.items():
            noise: dict[str, float | None] = {}
            if name in timed:
                if contestant.process.launch.device == "cpu":
                    noise["page_faults"] = contestant.faults_per_call()
                contestant.check_again(workload)
            contestant.release()
            if name in timed and earns_a_time(name):
                calls[name] = _Calls(times[contestant], noise)
        return calls, self._copies(times)

    def _copy_alone(self, workload: Workload) -> list[float]:
        self._make_way("The copy", self._copier, workload)
        self._copier.prepare_copy(workload.input_bytes)
        copies = self._copies(self._times([self._copier], self._seconds_each))
        if not copies:
            cause = self._copier.verdict.message.partition("\n")[0]
            self.notes.append(f"No copy was timed for {workload.id}: {cause}")
        return copies

    def _copies(self, times: dict[Contestant, list[float]]) -> list[float]:
        self._copier.release()
        return times.get(self._copier, []) if self._copier.can_run else []

    def _times(
        self, contestants: list[Contestant], seconds_each: float
    ) -> dict[Contestant, list[float]]:
        end = time.monotonic() + seconds_each * len(contestants)

        def go_on(done: int) -> bool:
            has_time = done < self._least_rounds or time.monotonic() < end
            return has_time and any(contestant.can_run for contestant in contestants)

        seconds = min(_ROUND_SECONDS, self._seconds_each / self._least_rounds)
        rounds = interleave(contestants, seconds, go_on)
        return {
            c: [*chain(*without_first(own))] for c, own in zip(contestants, rounds, strict=True)
        }

    def _timing(
        self, name: str, workload: Workload, calls: _Calls, copies: list[float], is_expected: bool
    ) -> Timing:
        verdict, times, noise = self.contestants[name].verdict, calls.times, calls.noise
        row = {"candidate": name, **workload.identity(), "message": verdict.message}
        if is_expected and (verdict.status == FAILED or verdict.lacks_memory):
            row["status"] = "expected failure"
        elif verdict.lacks_memory and workload.call().tiles > 1:  # A small input fills no machine.
            row["status"] = NOT_RUN
        elif verdict.status == FAILED:
            row["status"] = "wrong"
        else:
            row["status"] = "timed" if times else verdict.status
        if times:
            row |= _statistics(workload, times, copies)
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
