"""Shows how far a pytest run has come: a bar on a terminal, else a line now and then."""

import sys
import time
from typing import Any

import pytest
from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress

_SECONDS_BETWEEN_LINES = 10


class ProgressPlugin:
    def __init__(self) -> None:
        self._stream = sys.stderr
        console = Console(file=self._stream)
        columns = (*Progress.get_default_columns(), MofNCompleteColumn())
        self._bar = Progress(
            *columns,
            console=console,
            transient=True,
            redirect_stdout=False,
            redirect_stderr=False,
            disable=not self._stream.isatty(),
        )
        self._task = self._bar.add_task("checking", total=None)
        self._done = self._failed = self._total = 0
        self._last_line = time.monotonic()
        self.summary = ""

    def pytest_collection_finish(self, session: pytest.Session) -> None:
        self._begin(len(session.items))

    @pytest.hookimpl(optionalhook=True)
    def pytest_xdist_node_collection_finished(self, ids: Any) -> None:
        self._begin(len(ids))

    def _begin(self, total: int) -> None:
        if total and not self._total:
            self._total = total
            print(f"normcheck: {total} cases", file=self._stream, flush=True)
            self._bar.update(self._task, total=total)
            self._bar.start()

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        self._failed += report.failed
        if report.when != "teardown":
            return
        self._done += 1
        self._bar.update(self._task, completed=self._done, description=f"{self._failed} failed")
        if self._bar.disable and time.monotonic() > self._last_line + _SECONDS_BETWEEN_LINES:
            self._last_line = time.monotonic()
            line = f"normcheck: {self._done} of {self._total} done, {self._failed} failed"
            print(line, file=self._stream, flush=True)

    def pytest_unconfigure(self, config: pytest.Config) -> None:
        if not self._bar.disable:
            self._bar.stop()
        self.summary = getattr(config.pluginmanager.get_plugin("normcheck-recorder"), "summary", "")
