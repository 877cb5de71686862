"""Judges the kernels of the catalogue with the real suite, each run in a process of its own."""

import multiprocessing
import os
import tempfile
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from multiprocessing import connection
from typing import Any

import pytest

from normcheck.suites import _machine
from normcheck.suites._ops import OPS, Op
from normcheck.suites._pytest_run import isolated, run_suite
from normcheck.suites.catalogue import KERNELS

Job = tuple[list[str], list[str]]
"""Kernels, and pytest's flags."""
Rows = list[dict[str, Any]]

_LONGEST_SOCKET_FOLDER = 70  # A socket's path has 107 bytes, of which the fork server adds 32.


@dataclass(frozen=True)
class Outcome:
    kernel: str
    is_right: bool
    """Whether the judge's verdict is the one that the kernel deserves."""
    evidence: str


def selftest(kernels: list[str], profile: str, seed: int) -> Iterator[Outcome]:
    """Yields the outcomes of the faulty kernels as they come, then those of the sound ones."""
    flags = [f"--profile={profile}", f"--seed={seed}", "--no-report"]
    sound = [name for name in kernels if KERNELS[name].is_sound]
    # Sound kernels run every case, so they go together and share its gold; op by op, to spread.
    jobs = [
        (names, [*flags, f"-k=:{op.name}/"])
        for op in sorted(OPS.values(), key=lambda op: not op.forward)  # The slowest start first.
        if (names := [name for name in sound if _may_provide(name, op)])
    ]
    jobs += [
        ([name], [*flags, "-x", f"--level={KERNELS[name].level}"])
        for name in kernels
        if name not in sound
    ]

    sound_rows: Rows = []
    with isolated():
        for (names, _), rows in zip(jobs, _in_processes(jobs), strict=True):
            if names[0] in sound:
                sound_rows += rows
            else:
                yield _outcome(names[0], rows)
    yield from (_outcome(name, sound_rows) for name in sound)


def _in_processes(jobs: list[Job]) -> Iterator[Rows]:
    """The rows of each, in order. Raises ChildProcessError, where a pool would wait for ever."""
    fits_a_socket = len(os.fsencode(tempfile.gettempdir())) < _LONGEST_SOCKET_FOLDER
    context: Any = multiprocessing.get_context("forkserver" if fits_a_socket else "spawn")
    context.set_forkserver_preload(
        [__name__, "normcheck.suites._strategies", "normcheck.suites._session"]
    )
    waiting = deque(enumerate(jobs))
    running: dict[Any, tuple[int, Any]] = {}
    done: dict[int, Rows] = {}
    try:
        for wanted in range(len(jobs)):
            while wanted not in done:
                while waiting and len(running) < _machine.cores():
                    (index, job), (ours, theirs) = waiting.popleft(), context.Pipe(duplex=False)
                    process = context.Process(target=_send_rows, args=(job, theirs), daemon=True)
                    with theirs:
                        process.start()
                    running[ours] = index, process
                for ready in connection.wait(running):
                    index, process = running.pop(ready)
                    done[index] = _received(ready, process, jobs[index])
            yield done.pop(wanted)
    finally:
        for _, process in running.values():
            process.kill()


def _send_rows(job: Job, end: Any) -> None:
    end.send(_rows(job))


def _received(end: Any, process: Any, job: Job) -> Rows:
    try:
        with end:
            return end.recv()
    except EOFError:
        process.join()
        message = f"the process for {', '.join(job[0])} ended with code {process.exitcode}"
        raise ChildProcessError(message) from None


def _may_provide(kernel: str, op: Op) -> bool:
    return any(name.startswith(op.forward or op.name) for name in KERNELS[kernel].functions)


class _Collector:
    def __init__(self) -> None:
        self.rows: Rows = []

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        self.rows = session.config.pluginmanager.get_plugin("normcheck-recorder").rows  # type: ignore[union-attr]


def _rows(job: Job) -> Rows:
    names, flags = job
    if first := KERNELS[names[0]].first:
        rows = _judged(names, [*flags, f"-k={first}"])
        if any(row["status"] in ("failed", "error") for row in rows):
            return rows
    return _judged(names, flags)


def _judged(names: list[str], flags: list[str]) -> Rows:
    collector = _Collector()
    code, output = run_suite(
        "conformance", [*(f"--candidate={n}" for n in names), *flags], [collector]
    )
    if code not in (0, 1, pytest.ExitCode.NO_TESTS_COLLECTED):
        return [{"candidate": n, "status": "error", "case": "", "message": output} for n in names]
    return collector.rows


def _outcome(name: str, rows: Rows) -> Outcome:
    own = [row for row in rows if row["candidate"] == name]
    is_sound = KERNELS[name].is_sound
    for row in own:
        if row["status"] == "error":
            return Outcome(name, False, f"ERROR in {row['case']}: {row['message']}")
    for row in own:
        if row["status"] == "failed" and is_sound:
            return Outcome(name, False, f"FALSE ALARM in {row['case']}: {row['message']}")
        if row["status"] == "failed":
            return Outcome(
                name, True, f"caught by {row['check']}: {row['symptom']} in {row['case']}"
            )
    passed = [row for row in own if row["status"] == "passed"]
    if not is_sound or not passed:
        return Outcome(name, False, f"{'NOT JUDGED' if is_sound else 'MISSED'} in {len(own)} cases")
    worst = max(row["error_over_bound"] or 0 for row in passed)
    return Outcome(name, True, f"passes {len(passed)} cases; worst error/bound {worst:.2f}")
