"""Measures one workload for several candidates, beside a plain copy of its input."""

import os
import time
from dataclasses import dataclass
from itertools import chain
from typing import Any

import numpy as np
import pytest

from normcheck.reports._saved_statistics import drift_of
from normcheck.suites._contestant import Contestant, interleave
from normcheck.suites._judge import FAILED, Verdict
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


def measure(
    workload: Workload,
    contestants: dict[str, Contestant],
    copier: Contestant,
    expected_to_fail: set[str],
    seconds_each: float,
    least_rounds: int,
) -> dict[str, Timing]:
    def earns_a_time(name: str) -> bool:
        contestant = contestants[name]
        return contestant.can_run and (
            contestant.verdict.status != FAILED or name in expected_to_fail
        )

    for contestant in contestants.values():
        contestant.prepare(workload)
    names = list(filter(earns_a_time, contestants))
    times: dict[str, list[float]] = {}
    noise: dict[str, dict[str, float | None]] = {name: {} for name in contestants}
    copy_speed, copy_drift = np.nan, None
    if names:
        copier.ask("prepare_copy", size=workload.input_bytes)
        copier.can_run = True
        end = time.monotonic() + seconds_each * (len(names) + 1)
        *rounds, copies = interleave(
            [*(contestants[name] for name in names), copier],
            min(_ROUND_SECONDS, seconds_each / least_rounds),
            lambda done: done < least_rounds or time.monotonic() < end,
        )
        copy_times = [*chain(*without_first(copies))]
        copy_speed = 2 * workload.input_bytes / float(np.median(copy_times))
        copy_drift = drift_of(copy_times)
        for name, own in zip(names, rounds, strict=True):
            if contestants[name].process.launch.device == "cpu":
                noise[name]["page_faults"] = contestants[name].faults_per_call()
            contestants[name].check_again(workload)
            contestants[name].release()
            times[name] = [*chain(*without_first(own))] if earns_a_time(name) else []

    timings = {}
    for name, contestant in contestants.items():
        if name not in names:
            contestant.release()
        verdict, own_times = contestant.verdict, times.get(name, [])
        row = {"candidate": name, **workload.identity(), "message": verdict.message}
        if verdict.status == FAILED:
            row["status"] = "expected failure" if name in expected_to_fail else "wrong"
        else:
            row["status"] = "timed" if own_times else verdict.status
        if own_times:
            row |= _statistics(own_times, workload.traffic, copy_speed)
            noise[name] |= {"drift": drift_of(own_times), "copy_drift": copy_drift}
        timings[name] = Timing(workload, verdict, own_times, row, noise[name])
    return timings


def _statistics(times: list[float], traffic: int, copy_speed: float) -> dict[str, float]:
    low, median, high = map(float, np.quantile(times, [0.25, 0.5, 0.75]))
    return {
        "median_seconds": median,
        "iqr_seconds": high - low,
        "calls": len(times),
        "gb_per_s": traffic / median / 1e9,
        "copy_gb_per_s": copy_speed / 1e9,
        "share_of_copy": traffic / median / copy_speed,
    }
