"""The part of the plugin that makes conformance cases into tests, in every worker."""

import math
import shutil
import tempfile
from collections.abc import Generator, Iterator
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import pytest

from normcheck.suites import _machine
from normcheck.suites._call import shape_text
from normcheck.suites._case_filter import case_id
from normcheck.suites._deaths import Deaths
from normcheck.suites._examiner import Dossier, Examiner
from normcheck.suites._host.candidate import CandidateError
from normcheck.suites._options import Options
from normcheck.suites._process import Description, Launch
from normcheck.suites._recorder import ROW, Recorder
from normcheck.suites._settings import Recipe
from normcheck.suites._stand_ins import StandIns
from normcheck.suites._subject import Subject
from normcheck.suites._survey import survey

_EXAMINER = pytest.StashKey[Examiner]()


class Session:
    def __init__(self, config: pytest.Config, options: Options) -> None:
        self._options = options
        self._dossiers: dict[str, Dossier] = {}
        self._recipes: dict[Any, list[Recipe]] = {}
        self._worker: dict[str, Any] | None = getattr(config, "workerinput", None)
        if self._worker:
            self._shared = self._worker["normcheck"]
            gpus = self._shared["gpus"] or [None]
            gpu = gpus[int(self._worker["workerid"].removeprefix("gw")) % len(gpus)]
            for spec, description in self._shared["descriptions"].items():
                dossier = self._open(spec, gpu, Description(**description))
                dossier.stand_ins = StandIns(self._shared["scopes"][spec])
        else:
            self._lead(config)

    def _lead(self, config: pytest.Config) -> None:
        """Loads each candidate once before any worker starts, to refuse early and build once."""
        options = self._options
        gpus = _machine.gpus_for(options.device)
        recorder = Recorder(config, options)
        config.pluginmanager.register(recorder, "normcheck-recorder")
        try:
            for spec in options.candidates:
                dossier = self._open(spec, gpus[0] if gpus else None, None)
                dossier.stand_ins = survey(dossier.subject, options.settings, options.notes.append)
                recorder.descriptions[spec] = dossier.subject.description
                options.notes.extend(dossier.subject.description.warnings(spec))
                if getattr(config.option, "numprocesses", None):
                    dossier.subject.close()
        except (CandidateError, KeyboardInterrupt) as error:
            self._close()
            problem = str(error) or "interrupted"
            recorder.finish(problem)  # So that an earlier run's report does not stand for this one.
            raise CandidateError(problem) from None
        self._shared = {
            "gpus": gpus,
            "scratch": tempfile.mkdtemp(prefix="normcheck-"),
            "descriptions": {spec: asdict(d) for spec, d in recorder.descriptions.items()},
            "scopes": {spec: dossier.stand_ins.found for spec, dossier in self._dossiers.items()},
        }

    def _open(self, spec: str, gpu: str | None, description: Description | None) -> Dossier:
        options = self._options
        subject = Subject(Launch(spec, options.device, options.timeout, gpu), description)
        self._dossiers[spec] = Dossier(subject, StandIns({}), Deaths(options.timeout))
        return self._dossiers[spec]

    def _close(self) -> None:
        for dossier in self._dossiers.values():
            dossier.subject.close()

    @pytest.hookimpl(optionalhook=True)
    def pytest_configure_node(self, node: Any) -> None:
        node.workerinput["normcheck"] = self._shared

    def pytest_unconfigure(self) -> None:
        self._close()
        if not self._worker:
            shutil.rmtree(self._shared["scratch"], ignore_errors=True)

    def pytest_generate_tests(self, metafunc: pytest.Metafunc) -> None:
        marker = metafunc.definition.get_closest_marker("cases")
        if marker is None:
            return
        check, *grids = marker.args
        settings = self._options.settings
        grids = grids if (check == "replay") == bool(settings.replay) else []
        recipes = [recipe for grid in grids for recipe in self._recipes_of(grid)]
        cases = [(spec, recipe) for recipe in recipes for spec in self._dossiers]
        for spec, dossier in self._dossiers.items():
            cases += [(spec, recipe) for recipe in dossier.stand_ins.beside(recipes)]
        cases = [(spec, recipe) for spec, recipe in cases if self._can_take(spec, recipe)]
        ids = [f"{spec}:{recipe.case_id(check)}" for spec, recipe in cases]
        metafunc.parametrize(("candidate", "recipe"), cases, ids=ids, indirect=["candidate"])

    def _can_take(self, spec: str, recipe: Recipe) -> bool:
        description = self._dossiers[spec].subject.description
        is_provided = recipe.op in description.routes and description.can_express(recipe.layout)
        return is_provided and description.can_use(recipe.op, recipe.usage)

    def _recipes_of(self, grid: Any) -> list[Recipe]:
        if grid not in self._recipes:
            settings = self._options.settings
            self._recipes[grid] = [replace(r, seed=settings.seed) for r in grid(settings)]
        return self._recipes[grid]

    @pytest.hookimpl(tryfirst=True)
    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> None:
        # A test without cases is collected with a placeholder, and is nothing to report.
        items[:] = [i for i in items if _recipe(i) or not i.get_closest_marker("cases")]
        # Neighbours go to one worker, so that a kernel seldom compiles the same thing twice.
        kinds = {kind: k for k, kind in enumerate(dict.fromkeys(map(_kind, items)))}
        items.sort(key=lambda item: (_cost(item), kinds[_kind(item)]))
        for item in items:
            if (row := _identity(item)) and self._options.entries_matching(
                row["candidate"], row["case"]
            ):
                item.add_marker(pytest.mark.xfail(raises=(pytest.fail.Exception, AssertionError)))

    @pytest.fixture
    def candidate(self, request: pytest.FixtureRequest, recipe: Recipe) -> Iterator[Examiner]:
        options, item = self._options, request.node
        item.stash[_EXAMINER] = Examiner(
            self._dossiers[request.param],
            options.settings,
            recipe,
            check=item.get_closest_marker("cases").args[0],
            expected_to_fail=item.get_closest_marker("xfail") is not None,
            case_folder=options.out and options.out / "cases",
            scratch=Path(self._shared["scratch"]),
        )
        yield item.stash[_EXAMINER]
        del item.stash[_EXAMINER]

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_setup(self, item: pytest.Item) -> None:
        if not __debug__ and item.get_closest_marker("api"):
            pytest.skip("these checks are assert statements, which PYTHONOPTIMIZE removes")

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_makereport(
        self, item: pytest.Item, call: pytest.CallInfo[None]
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        row = _identity(item)
        if row and (report.when == "call" or (report.when == "setup" and not report.passed)):
            examiner = item.stash.get(_EXAMINER, None)
            row |= examiner.row() if examiner else {"status": "passed"}
            error = call.excinfo
            if error and not (
                examiner and error.errisinstance((pytest.fail.Exception, pytest.skip.Exception))
            ):
                # An exception of our own says nothing of the candidate.
                status = (
                    "not run"
                    if error.errisinstance(pytest.skip.Exception)
                    else "error"
                    if examiner
                    else "failed"
                )
                row |= {
                    "status": status,
                    "symptom": "wrong behaviour",
                    "message": report.longreprtext[-1500:],
                }
            if row["status"] == "failed" and hasattr(report, "wasxfail"):
                row["status"] = "expected failure"
            report.user_properties.append((ROW, row | {"seconds": report.duration}))
        return report


def _recipe(item: pytest.Item) -> Recipe | None:
    recipe = item.callspec.params.get("recipe") if hasattr(item, "callspec") else None
    return recipe if isinstance(recipe, Recipe) else None


def _cost(item: pytest.Item) -> int:
    """Small cases run first: their failures come sooner, and are easier to read."""
    recipe = _recipe(item)
    if recipe is None:
        return 0  # Side by side, so that one worker alone imports TensorFlow for them.
    # The very smallest are the least typical, and would give poor first examples.
    return (
        1000
        if recipe.shape is None
        else max(math.prod(recipe.shape), 1)
        + 400 * (min(recipe.shape or (0,)) == 0 or recipe.shape[-1] == 1)
    )


def _kind(item: pytest.Item) -> tuple[Any, ...]:
    recipe = _recipe(item)
    if recipe is None:
        return ()
    reduction = recipe.variant.partition("-")[0] if recipe.op == "reduce" else ""
    return recipe.op, recipe.dtype, recipe.shape, reduction


def _identity(item: Any) -> dict[str, Any]:
    if recipe := _recipe(item):
        check = item.get_closest_marker("cases").args[0]
        return {
            "candidate": item.callspec.params["candidate"],
            "case": recipe.case_id(check),
            "op": recipe.op,
            "check": check,
            "dtype": recipe.dtype,
            "shape": "any" if recipe.shape is None else shape_text(recipe.shape),
        }
    if marker := item.get_closest_marker("api"):
        return {"candidate": "fused", "case": case_id(item), "op": "api", "check": marker.args[0]}
    return {}
