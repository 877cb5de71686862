"""The part of the plugin that gathers every worker's rows, and ends the run with a verdict."""

from dataclasses import asdict
from typing import Any

import pytest

from normcheck.reports._files import check_writable
from normcheck.suites import _machine
from normcheck.suites._expected_failures import notes_on
from normcheck.suites._ops import OPS
from normcheck.suites._options import Options
from normcheck.suites._process import Description
from normcheck.suites._settings import InputError

ROW = "normcheck"


class Recorder:
    def __init__(self, config: pytest.Config, options: Options) -> None:
        self._config, self._options = config, options
        self.descriptions: dict[str, Description] = {}
        self.rows: list[dict[str, Any]] = []
        self.summary = ""
        self._reported: set[str] = set()
        if options.out and (problem := check_writable(options.out)):
            raise InputError(problem)

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        rows = [row for name, row in report.user_properties if name == ROW]
        if report.when != "teardown" and (rows or report.when == "call"):
            self._reported.add(report.nodeid)
            self.rows += rows  # type: ignore[arg-type]

    @pytest.hookimpl(trylast=True)
    def pytest_sessionfinish(self, session: pytest.Session, exitstatus: int) -> None:
        if self._config.option.collectonly or not self._options.out:
            return
        missing = session.testscollected - len(self._reported)
        problem = ""
        if self._config.option.maxfail and session.testsfailed and missing:
            problem = f"stopped at the first failure, with {missing} cases left"
        elif exitstatus == pytest.ExitCode.INTERRUPTED:
            problem = f"interrupted, with {missing} cases left" if missing else "interrupted"
        elif missing or exitstatus not in (0, 1, pytest.ExitCode.NO_TESTS_COLLECTED):
            problem = f"pytest ended with code {int(exitstatus)} and {missing} cases left"
        session.exitstatus = self.finish(problem)

    # In quotes, since pytest 8.3 does not export the class.
    def pytest_terminal_summary(self, terminalreporter: "pytest.TerminalReporter") -> None:
        if self.summary:
            terminalreporter.write_line(self.summary)

    def finish(self, problem: str) -> int:
        """Writes the report, and returns the exit code. `problem` says why it is incomplete."""
        options = self._options
        if not options.out:
            return 2
        from normcheck.reports import _conformance, _folder  # pandas is slow to import.

        settings = options.settings
        run = _conformance.Run.new(
            level=settings.level,
            profile="replay" if settings.replay else settings.profile,
            device=options.device,
            seed=settings.seed,
            hardware=_machine.hardware(),
            candidates={
                spec: asdict(self.descriptions[spec]) if spec in self.descriptions else {}
                for spec in options.candidates
            },
            problem=problem,
            notes=options.notes + notes_on(options.expected_failures, self.rows),
            rows=sorted(self.rows + self._not_provided(), key=lambda row: row["case"]),
        )
        self.summary = _folder.publish(run, options.out)
        return run.exit_code

    def _not_provided(self) -> list[dict[str, Any]]:
        return [
            {"candidate": spec, "case": op, "op": op, "check": "", "status": "not provided"}
            for spec, description in self.descriptions.items()
            for op in OPS
            if op not in description.routes
        ]
