"""The part of the plugin that makes workloads into benchmarks, and reports on them."""

from collections.abc import Generator
from functools import partial
from typing import Any

import pytest

from normcheck.reports._files import check_writable
from normcheck.suites import _machine
from normcheck.suites._contestant import NOT_PROVIDED
from normcheck.suites._expected_failures import notes_on
from normcheck.suites._host.candidate import CandidateError
from normcheck.suites._judge import DECLINED, NOT_RUN, Verdict
from normcheck.suites._options import Options
from normcheck.suites._process import Launch
from normcheck.suites._saved_runs import SavedRuns
from normcheck.suites._settings import InputError
from normcheck.suites._timed_stand_ins import with_stand_ins
from normcheck.suites._timings import Timer, Timing, timing_name
from normcheck.suites._workloads import GPU_SHAPES, Workload, require_memory_for, workloads


class _PlaybackClock:
    def __init__(self) -> None:
        self._seconds = 0.0

    def now(self) -> float:
        return self._seconds

    def advance(self, seconds: float) -> None:
        self._seconds += seconds


CLOCK = _PlaybackClock()


class BenchSession:
    def __init__(self, config: pytest.Config, options: Options) -> None:
        self._config, self._options = config, options
        self.summary = ""
        if getattr(config.option, "numprocesses", None):
            raise InputError("benchmarks need the machine to themselves; run them without -n")
        if options.out and (problem := check_writable(options.out)):
            raise InputError(problem)
        self._saved_runs = SavedRuns(config, options)
        config.pluginmanager.register(self._saved_runs)
        shapes = GPU_SHAPES if options.device == "gpu" else None
        self._workloads = list(workloads(config.option.shape, config.option.dtype, shapes))
        gpu = next(iter(_machine.gpus_for(options.device)), None)
        self._timer = Timer(
            [Launch(spec, options.device, options.timeout, gpu) for spec in options.candidates],
            float(config.option.benchmark_max_time) / 2,
            config.option.benchmark_min_rounds,
        )
        config.add_cleanup(self._timer.stop)
        entrants = self._timer.entrants
        self._selected: dict[Workload, list[str]] = {}
        self._timings: dict[Workload, dict[str, Timing]] = {}
        self._rows: list[dict[str, Any]] = []
        self._notes = list(options.notes)
        self._fault = ""  # The first one that was not a candidate's.
        try:
            self._descriptions = {spec: c.start() for spec, c in entrants.items()}
            self._workloads = with_stand_ins(self._workloads, entrants.values(), self._notes.append)
        except (CandidateError, KeyboardInterrupt) as error:
            problem = str(error) or "interrupted"
            if options.out and not config.option.collectonly:
                self._save(problem, [], [])  # An earlier report must not stand for this run.
            raise CandidateError(problem) from None

    def pytest_generate_tests(self, metafunc: pytest.Metafunc) -> None:
        if "timing" in metafunc.fixturenames:
            cases = [
                (spec, workload)
                for workload in self._workloads
                for spec, description in self._descriptions.items()
                if workload.is_offered(description.routes)
            ]
            ids = [f"{spec}:{workload.id}" for spec, workload in cases]
            metafunc.parametrize("timing", cases, ids=ids, indirect=True)

    def pytest_collection_finish(self, session: pytest.Session) -> None:
        for item in session.items:
            if case := getattr(item, "callspec", None) and item.callspec.params.get("timing"):  # type: ignore[attr-defined]
                self._selected.setdefault(case[1], []).append(case[0])
        try:
            require_memory_for(self._selected)
        except InputError as error:
            self._fault = str(error)
            pytest.exit(self._fault, returncode=2)

    def pytest_exception_interact(self, call: pytest.CallInfo[Any]) -> None:
        if call.when == "setup" and call.excinfo:
            self._fault = self._fault or call.excinfo.exconly()

    @pytest.fixture
    def timing(self, request: pytest.FixtureRequest) -> Timing:
        spec, workload = request.param

        def is_expected(name: str, verdict: Verdict) -> bool:
            is_listed = partial(self._options.entries_matching, name)
            return workload.is_excused(verdict.culprits, is_listed)

        if workload not in self._timings:
            names = self._selected[workload]
            self._timings[workload] = self._timer.measure(workload, names, is_expected)
        timing, description = self._timings[workload][spec], self._descriptions[spec]
        timing.row.update(
            hardware=description.device_name or _machine.hardware(),
            versions=", ".join(" ".join(pair) for pair in description.versions.items()),
            emulated=description.emulated,
        )
        self._rows.append(timing.row)
        return timing

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_sessionfinish(self, session: pytest.Session, exitstatus: int) -> Generator[None]:
        if self._config.option.collectonly:
            return (yield)
        if self._rows:
            self._saved_runs.expect(self._untimed())
            self._saved_runs.clear_json()
        if self._options.out:
            session.exitstatus = self._publish(session.testscollected - len(self._rows), exitstatus)
        else:
            failures, gap = self._saved_runs.failures(), self._first_not_run()
            self.summary = "\n".join(filter(None, [*self._timer.notes, gap, *failures]))
            session.exitstatus = exitstatus or (1 if failures else 2 if gap else 0)
        return (yield)

    @pytest.hookimpl(wrapper=True, tryfirst=True, specname="pytest_sessionfinish")
    def pytest_sessionfinish_around_saving(self) -> Generator[None]:
        try:
            return (yield)
        except OSError as error:  # pytest-benchmark saves before the report is written.
            if self._options.out and not self.summary:
                self._save(f"it could not be saved: {error}", [], [])
            raise

    # In quotes, since pytest 8.3 does not export the class.
    def pytest_terminal_summary(self, terminalreporter: "pytest.TerminalReporter") -> None:
        if self.summary:
            terminalreporter.write_line(self.summary)

    def _untimed(self) -> list[str]:
        """The names of the cases that are declined, or not provided."""
        names = [
            timing_name(spec, workload)
            for spec, description in self._descriptions.items()
            for workload in self._workloads
            if not workload.is_offered(description.routes)
        ]
        return names + [
            timing.name
            for timings in self._timings.values()
            for timing in timings.values()
            if timing.row["status"] in (DECLINED, NOT_PROVIDED)
        ]

    def _first_not_run(self) -> str:
        for timings in self._timings.values():
            for timing in timings.values():
                if timing.row["status"] == NOT_RUN:
                    cause = timing.row["message"].partition("\n")[0]
                    return f"{timing.name} was not run: {cause}"
        return ""

    def _blamed(self) -> list[dict[str, Any]]:
        """The rows, and those of the halves that may have excused a `together`."""
        return self._rows + [
            timing.row | {"case": case}
            for timings in self._timings.values()
            for timing in timings.values()
            if timing.row["status"] == "expected failure"
            for case in timing.workload.ids_to_blame(timing.verdict.culprits)
        ]

    def _publish(self, missing: int, exitstatus: int) -> int:
        problem = f"{missing} cases were not run" if missing else ""
        if exitstatus == pytest.ExitCode.INTERRUPTED:
            problem = "interrupted"
        absent = {
            f"{spec} has not provided {workload.op}": None
            for spec, description in self._descriptions.items()
            for workload in self._workloads
            if workload.op not in description.routes
        }
        notes = [note for spec, d in self._descriptions.items() for note in d.warnings(spec)]
        notes += [*absent, *self._notes, *notes_on(self._options.expected_failures, self._blamed())]
        notes += [*self._timer.notes, *self._saved_runs.notes()]
        problem = self._fault or problem or self._first_not_run()
        return self._save(problem, self._saved_runs.failures(), notes)

    def _save(self, problem: str, comparison_failures: list[str], notes: list[str]) -> int:
        from normcheck.reports import _benchmarks, _folder  # pandas is slow to import.

        options = self._options
        assert options.out
        record = _benchmarks.Bench.new(
            device=options.device,
            hardware=_machine.hardware(),
            candidates=options.candidates,
            problem=problem,
            comparison_failures=comparison_failures,
            notes=notes,
            rows=self._rows,
        )
        self.summary = _folder.publish(record, options.out)
        return record.exit_code
