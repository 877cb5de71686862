"""Stands between pytest-benchmark's saved runs and our verdict."""

import os
import tempfile
from collections.abc import Generator, Iterable, Iterator
from pathlib import Path
from typing import Any

import pytest
from pytest_benchmark import utils
from pytest_benchmark.storage.file import FileStorage

from normcheck.suites._options import Options
from normcheck.suites._selection import selector
from normcheck.suites._settings import InputError

_NUMBERED = "[0-9][0-9][0-9][0-9]_"
_MOST_NAMED = 5


class SavedRuns:
    """Made before pytest-benchmark is configured, which meets a bad path late or with a crash."""

    def __init__(self, config: pytest.Config, options: Options) -> None:
        """Raises InputError."""
        self._config, given = config, config.option
        self._candidates = options.candidates
        self._damage = ""
        self._untimed: list[str] = []
        if given.benchmark_compare_fail and not given.benchmark_compare:
            raise InputError("--benchmark-compare-fail needs --benchmark-compare")
        storage = _storage(given)  # It makes its folder, which may be that of the JSON file too.
        if given.benchmark_json:
            if options.out and _is_record(given.benchmark_json, options.out):
                raise InputError(f"--benchmark-json: {given.benchmark_json} is the report's own")
            _require_writable(given.benchmark_json, "--benchmark-json")
        if not isinstance(storage, FileStorage):
            return
        if given.benchmark_save or given.benchmark_autosave:
            _require_writable(storage.get("run.json"), "--benchmark-storage")  # type: ignore[no-untyped-call]
        if given.benchmark_compare:
            self._damage = _damage_among(_chosen(storage, given.benchmark_compare))
        if self._damage:  # pytest-benchmark would take the run before it instead.
            given.benchmark_compare = given.benchmark_compare_fail = None

    @pytest.hookimpl(wrapper=True)
    def pytest_benchmark_compare_machine_info(self) -> Generator[None, Any, Any]:
        try:
            return (yield)
        except (ValueError, KeyError):
            # Its warning raises for a storage outside the current folder, or a file that names
            # no machine. `notes` warns of other hardware too.
            return []

    def expect(self, names: Iterable[str]) -> None:
        """Takes the cases that a candidate declines or does not provide."""
        self._untimed += names

    def clear_json(self) -> None:
        """With nothing timed, pytest-benchmark would leave an earlier run's file in place."""
        path = self._config.option.benchmark_json
        if path and not self._session.benchmarks and path.is_file():
            path.write_text('{"benchmarks": []}\n')

    def failures(self) -> list[str]:
        """Why the comparison fails. It can be asked once."""
        session = self._session
        failures = [
            f"Performance has regressed: {name}: {why}"
            for name, why in session.performance_regressions
        ]
        if self._damage:
            failures.append(f"Nothing was compared: {self._damage}")
        elif session.compare and not self._pairs():
            why = "no saved benchmark has the name of one in this run"
            if not session.compared_mapping:
                why = "no saved run was found"
            failures.append(f"The comparison matches nothing: {why}")
        elif session.compare_fail:
            failures += [loss for loss, can_fail in self._losses() if can_fail]
        # They are in the verdict now. Left in place, they would end pytest with a traceback.
        session.performance_regressions, session.compare_fail = [], None
        return failures

    def notes(self) -> Iterator[str]:
        session, pairs = self._session, self._pairs()
        if not pairs:
            return
        yield f"Compared with {', '.join(map(str, session.compared_mapping))}"
        for loss, can_fail in self._losses():
            if not (can_fail and session.compare_fail):
                yield f"Warning: {loss}"
        matched = {now.fullname for _, now in pairs}
        if new := [each.fullname for each in session.benchmarks if each.fullname not in matched]:
            yield f"Not compared, for lack of a saved time: {_listed(new)}"
        for key, words in (
            ("hardware", "Warning: the hardware differs"),
            ("versions", "The versions differ"),
        ):
            both = {(str(saved.get(key)), now.extra_info[key]) for saved, now in pairs}
            yield from (f"{words}. Saved: {a}. Now: {b}" for a, b in sorted(both) if a != b)

    def _losses(self) -> Iterator[tuple[str, bool]]:
        """What the saved run holds and this one would pass over, each with whether it can fail."""
        saved = [name for run in self._session.compared_mapping.values() for name in run]
        now = [each.fullname for each in self._session.benchmarks]
        lost = [name for name in self._untimed if name in saved]
        for case in self._untimed:  # Its stand-ins add their settings to its name.
            if not any(name.startswith(f"{case}/") for name in now):
                lost += [name for name in saved if name.startswith(f"{case}/")]
        if lost := list(dict.fromkeys(filter(self._is_selected, lost))):
            yield f"Saved, but now declined or not provided: {_listed(lost)}", True
        before, after = ({name.rpartition(":")[0] for name in names} for names in (saved, now))
        if gone := sorted(before - set(map(os.path.normpath, self._candidates))):
            for spec in sorted(after - before):
                has_moved = Path(spec).name in [Path(each).name for each in gone]
                yield (
                    f"Nothing of {spec} was compared; the saved run has {', '.join(gone)}",
                    has_moved,
                )

    def _is_selected(self, name: str) -> bool:
        given = self._config.option
        return selector(given.case_filter or given.keyword)(name.lower())

    @property
    def _session(self) -> Any:
        return self._config.pluginmanager.get_plugin("pytest-benchmark")

    def _pairs(self) -> list[tuple[dict[str, Any], Any]]:
        """The saved row of each benchmark of this run that has one, and that benchmark."""
        return [
            (run[now.fullname].get("extra_info") or {}, now)
            for run in self._session.compared_mapping.values()
            for now in self._session.benchmarks
            if now.fullname in run
        ]


def _listed(cases: list[str]) -> str:
    from normcheck.reports._document import counted  # pandas is slow to import.

    names = ", ".join(cases[:_MOST_NAMED] + ["and more"] * (len(cases) > _MOST_NAMED))
    return f"{counted(len(cases), 'case')} ({names})"


def _storage(given: Any) -> object:
    try:
        return utils.load_storage(  # type: ignore[no-untyped-call]
            given.benchmark_storage,
            logger=None,
            default_machine_id=utils.get_machine_id(),  # type: ignore[no-untyped-call]
            netrc=given.benchmark_netrc,
        )
    except Exception as error:  # Each kind of storage has errors of its own.
        raise InputError(f"cannot open --benchmark-storage: {error}") from None


def _is_record(path: Path, folder: Path) -> bool:
    from normcheck.reports._folder import KINDS  # pandas is slow to import.

    return path.resolve() in [(folder / kind.FILE).resolve() for kind in KINDS]


def _require_writable(path: Path, flag: str) -> None:
    try:
        if not path.exists():
            tempfile.TemporaryFile(dir=path.parent).close()
        elif path.is_dir() or not os.access(path, os.W_OK):
            path.open("ab").close()  # For the reason. A pipe must not be opened twice.
    except OSError as error:
        raise InputError(f"{flag}: cannot write {path}: {error.strerror}") from None


def _chosen(storage: Any, wanted: str | bool) -> list[Path]:
    """The files that --benchmark-compare means."""
    try:
        return storage.query(_NUMBERED)[-1:] if wanted is True else storage.query(wanted)
    except (ValueError, NotImplementedError):  # It is no pattern within the storage either.
        raise InputError(f"--benchmark-compare: no such file: {wanted}") from None


def _damage_among(paths: list[Path]) -> str:
    from normcheck.reports._record import RecordError  # pandas is slow to import.
    from normcheck.reports._saved_benchmarks import Saved

    try:
        for path in paths:
            Saved.read(path)
    except RecordError as error:
        return str(error)
    return ""
