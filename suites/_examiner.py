"""What a test sees as `candidate`: it takes calls, and fails the test unless they conform."""

import shlex
import time
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import filelock
import numpy as np
import pytest

from normcheck.reference._dtypes import widen
from normcheck.reports._names import CLAIMED_GRADIENTS, LACKS_MEMORY
from normcheck.suites import _case_file, _draws
from normcheck.suites._call import Call, shape_text
from normcheck.suites._deaths import Deaths
from normcheck.suites._explain import explain
from normcheck.suites._host.layouts import REPEATING
from normcheck.suites._judge import DECLINED, FAILED, NOT_RUN, PASSED, Verdict, judge
from normcheck.suites._process import Launch
from normcheck.suites._settings import Recipe, Settings
from normcheck.suites._stand_ins import StandIns
from normcheck.suites._subject import Subject
from normcheck.suites._usages import GRAD_MODE, USAGES

_MOST_ELEMENTS_BESIDE_OTHERS = 2**30


@dataclass
class Dossier:
    """What one worker knows of one candidate."""

    subject: Subject
    stand_ins: StandIns
    deaths: Deaths
    explained: set[tuple[str, str]] = field(default_factory=set)


class Examiner:
    def __init__(
        self,
        dossier: Dossier,
        settings: Settings,
        recipe: Recipe,
        check: str,
        expected_to_fail: bool,
        case_folder: Path | None,
        scratch: Path,
    ) -> None:
        """Failures are shrunk and saved only if there is a `case_folder`."""
        self.settings, self.recipe, self._check = settings, recipe, check
        self.stand_ins = dossier.stand_ins
        self._dossier, self._subject = dossier, dossier.subject
        self._expected_to_fail, self._case_folder = expected_to_fail, case_folder
        self._scratch = scratch
        self._verdict: Verdict | None = None
        self._facts: dict[str, Any] = {}

    def check(self, *calls: Call) -> None:
        """Makes the calls in order. Each must meet the contract, and leave the others intact."""
        self._judge_in_each_mode(calls)
        self._conclude()

    def check_for_all(self, strategy: Callable[..., Any], examples: int) -> None:
        """Checks calls that Hypothesis draws, ten times as many in the full profile."""

        def conforms(call: Call) -> None:
            if not self._verdict or self._verdict.status != FAILED:
                self._judge_in_each_mode((call,))

        count = examples * (10 if self.settings.full else 1)
        calls = strategy(self.recipe, self.settings, self.stand_ins)
        _draws.for_each(calls, sum(self.recipe.entropy()), count, conforms)
        self._conclude()

    def row(self) -> dict[str, Any]:
        verdict = self._verdict
        if verdict is None:
            return {}
        is_weaker = verdict.status == PASSED and self.recipe.op in self._subject.spoilers
        return self._facts | {
            "status": verdict.status,
            "message": verdict.message,
            "symptom": verdict.symptom or CLAIMED_GRADIENTS * is_weaker,
            "error_over_bound": verdict.error_over_bound,
        }

    def _judge_in_each_mode(self, calls: tuple[Call, ...]) -> None:
        """In PyTorch, a kernel often has one forward pass for inference and one for training."""
        self._judge(calls)
        can_use = self._subject.description.can_use
        others = [c.but(usage=GRAD_MODE) if can_use(c.op, GRAD_MODE) else c for c in calls]
        is_new = any(a.usage != b.usage for a, b in zip(calls, others, strict=True))
        if is_new and self._verdict and self._verdict.status == PASSED:
            self._judge(tuple(others))

    def _judge(self, calls: tuple[Call, ...]) -> None:
        deaths = self._dossier.deaths
        if obstacle := self._obstacle(calls):
            self._verdict = self._verdict or obstacle
            return
        start = time.monotonic()
        if max(call.x.size * call.tiles for call in calls) > _MOST_ELEMENTS_BESIDE_OTHERS:
            with filelock.FileLock(self._scratch / "huge.lock"):  # Memory holds one at a time.
                verdict = judge(self._subject, calls, self.settings.level)
                if verdict.status == PASSED:  # A failure is explained from the process's history.
                    self._subject.restart()  # A framework's allocator keeps what it was given.
        else:
            verdict = judge(self._subject, calls, self.settings.level)
            if verdict.status == NOT_RUN and verdict.lacks_memory:
                verdict = replace(verdict, symptom=LACKS_MEMORY)
        if verdict.status in (PASSED, FAILED) and not self._expected_to_fail:
            deaths.record(self.recipe, self._check, verdict.died, time.monotonic() - start)
        if self._verdict is None or _rank(verdict) > _rank(self._verdict):
            self._verdict, self._facts = replace(verdict, outputs=None), _facts(calls[verdict.call])
        if verdict.status == FAILED and not self._expected_to_fail:
            self._explain(calls, verdict)

    def _obstacle(self, calls: tuple[Call, ...]) -> Verdict | None:
        description = self._subject.description
        for call in calls:
            if call.op not in description.routes:  # A saved case can hold calls of several ops.
                return Verdict(NOT_RUN, f"it needs {call.op}, which is not provided")
            if not all(map(description.can_express, call.layouts.values())):
                return Verdict(NOT_RUN, f"{description.framework} has no such views")
            if not description.can_use(call.op, call.usage):
                return Verdict(NOT_RUN, f"it cannot be called so that {USAGES[call.usage].words}")
            if any(call.layouts.get(name) in REPEATING for name in description.overwrites):
                return Verdict(DECLINED, "a broadcast input cannot be overwritten")
        reason = self._dossier.deaths.reason_to_skip(self.recipe, self._check)
        return Verdict(NOT_RUN, reason) if reason else None

    def _explain(self, calls: tuple[Call, ...], verdict: Verdict) -> None:
        # Cases run from small to large, so the first of a kind is the best one to start from.
        kind = (self.recipe.op, verdict.symptom)
        if self._case_folder is None or kind in self._dossier.explained:
            return
        self._dossier.explained.add(kind)
        launch, level = self._subject.launch, self.settings.level
        path = self.settings.replay
        if path is None:
            found = explain(self._subject, calls, verdict, level)
            path = _case_file.save(
                found.calls, level, self._case_folder, self.recipe.case_id(self._check)
            )
            self._facts |= {
                "smallest": str(found),
                "smallest_size": sum(call.x.size * call.tiles for call in found.calls),
                "cause": found.cause,
            }
        # In a folder of its own, a replay leaves this report as it is.
        out = self._case_folder.parent / ("" if self.settings.replay else "replay")
        command = ["normcheck", "run", launch.spec, "--level", level, "--out", str(out)]
        command += ["--timeout", f"{launch.timeout:g}"] * (launch.timeout != Launch.timeout)
        command += ["--replay", str(path)]
        self._facts["replay"] = shlex.join(command + ["--device", "gpu"] * (launch.device == "gpu"))

    def _conclude(self) -> None:
        __tracebackhide__ = True
        assert self._verdict
        if self._verdict.status == FAILED:
            details = [
                f"{key}: {self._facts[key]}"
                for key in ("smallest", "cause", "replay")
                if self._facts.get(key)
            ]
            pytest.fail("\n".join([self._verdict.message, *details]), pytrace=False)
        if self._verdict.status != PASSED:
            pytest.skip(f"{self._verdict.status}: {self._verdict.message}")


def _rank(verdict: Verdict) -> tuple[bool, bool, float]:
    return verdict.status == FAILED, verdict.status == PASSED, verdict.error_over_bound or 0.0


def _facts(call: Call) -> dict[str, Any]:
    """The traits of a case that its failures may have in common with others."""
    facts = {
        "shape": shape_text(call.shape),
        "rank": call.x.ndim,
        "rows": call.rows,
        "width": call.width,
        "layout": next(iter(call.layouts.values()), "contiguous"),
        "finite": all(bool(np.isfinite(array).all()) for array in call.arrays.values()),
    }
    if call.reduction:
        return facts | {"reduction": call.reduction, "abs": call.abs}
    facts |= {
        "param_dtype": call.param_dtype,
        "scale": call.gamma is not None,
        "center": call.beta is not None,
        "epsilon": call.epsilon,
    }
    if call.x.size:
        with np.errstate(all="ignore"):
            row = widen(call.x.reshape(-1, call.width)[0])
            offset = float(abs(row.mean()) / row.std())
        facts["offset"] = offset if np.isfinite(offset) else None
    return facts
