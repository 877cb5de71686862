"""A candidate under test: its processes, its deadlines, and what it has been asked so far."""

import os
import time
from collections import deque
from dataclasses import replace
from typing import Any

from normcheck.suites import _machine
from normcheck.suites._call import Call
from normcheck.suites._host.candidate import CandidateError
from normcheck.suites._process import Description, DiedError, Launch, Process

_MOST_HISTORY_BYTES = 2**26


class StartOverError(Exception):
    """The processes were replaced, so the calls have to begin again. It comes once for each op."""


class Subject:
    def __init__(self, launch: Launch, description: Description | None = None) -> None:
        self.launch = launch
        self._main = Process(launch)
        self._other = Process(replace(launch, threads=3 if _has_one_thread() else 1))
        self._compiled: dict[Process, set[Any]] = {self._main: set(), self._other: set()}
        self._slowest_first_call = 0.0
        self._has_hung = False
        self.spoilers: set[str] = set()
        """The ops whose training pass gets no real leaves: see _host/training.py."""
        self.history: deque[Call] = deque()
        """The latest calls that the main process has seen."""
        self._history_bytes = 0
        self.description = description or self._main.start(relay_progress=True)

    def fresh(self) -> "Subject":
        """The same candidate, in processes that have not been called yet."""
        other = Subject(self.launch, self.description)
        other.spoilers = set(self.spoilers)
        return other

    def call(self, call: Call, route: str, first: bool = True, last: bool = True) -> dict[str, Any]:
        """The reply of _host/runner.py. Raises DiedError or StartOverError."""
        process = self._other if call.other_threads else self._main
        if not process.running:
            self._start(process)
        if process is self._main:
            self._remember(call)
        compiled = self._compiled[process]
        signature = (
            *(call.op, call.epsilon, call.reduction, call.abs, call.tiles),
            *(call.usage, call.other_settings),
            *((n, a.shape, a.dtype, call.layouts.get(n)) for n, a in call.arrays.items()),
        )
        # A kernel may build itself at its first call, and compile again for each new signature.
        seconds = self.launch.timeout * (1 + call.x.size * call.tiles // 2**28)
        if call.op not in compiled and not self._has_hung:
            seconds *= 10
        elif signature not in compiled:
            seconds = 3 * seconds + 2 * self._slowest_first_call
        start = time.monotonic()
        request = {"call": call.to_dict(), "route": route, "first": first, "last": last}
        request["was_spoilt"] = call.op in self.spoilers
        try:
            reply = process.ask(request, seconds, watch_memory=call.tiles > 1)
        except DiedError as error:
            self._has_hung |= error.kind == "hang"
            raise
        if "spoilt" in reply:
            self.spoilers.add(call.op)
            self.close()
            raise StartOverError
        if "declined" not in reply:
            if signature not in compiled and call.tiles == 1:
                self._slowest_first_call = max(self._slowest_first_call, time.monotonic() - start)
            compiled.update((call.op, signature))
        return reply

    def scopes(self, question: dict[str, Any]) -> Any:
        """The answer of _host/scope.py. Raises DiedError."""
        return self._main.ask(question, 10 * self.launch.timeout)

    def restart(self) -> None:
        self._main.stop()

    def close(self) -> None:
        self._main.stop()
        self._other.stop()

    def _start(self, process: Process) -> None:
        self._compiled[process].clear()
        if process is self._main:
            self.history.clear()
            self._history_bytes = 0
        try:
            process.start()
        except CandidateError as error:
            raise DiedError("crash", "could not be started again", str(error)) from None

    def _remember(self, call: Call) -> None:
        self.history.append(replace(call))  # A copy, which does not keep the gold alive.
        self._history_bytes += _bytes(call)
        while self._history_bytes > _MOST_HISTORY_BYTES:
            self._history_bytes -= _bytes(self.history.popleft())


def _has_one_thread() -> bool:
    limits = (os.environ.get(name) for name in ("OMP_NUM_THREADS", "TF_NUM_INTRAOP_THREADS"))
    return _machine.visible_cores() == 1 or "1" in limits


def _bytes(call: Call) -> int:
    return 2**12 + sum(array.nbytes for array in call.arrays.values())
