"""Turns a failure into its smallest form, checks that it replays, and looks for its cause."""

import time
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass

import numpy as np

from normcheck.suites import _shrink
from normcheck.suites._call import Call, shape_text
from normcheck.suites._diagnose import likely_cause
from normcheck.suites._judge import PASSED, Verdict, judge
from normcheck.suites._subject import Subject
from normcheck.suites._usages import GRAD_MODE

_SECONDS = 6.0  # For each of the two searches: a smaller input, and the earlier calls that matter.
_REPEATS = 50

_STATE = "it keeps state between calls"
_FIRST_CALL = "it is right when the call is repeated, so it keeps state or has a race"
_INTERMITTENT = "it fails only now and then, as a race or uninitialised memory does"


@dataclass(frozen=True)
class Explanation:
    calls: list[Call]
    verdict: Verdict
    cause: str = ""

    def __str__(self) -> str:
        call = self.calls[min(self.verdict.call, len(self.calls) - 1)]
        parts = [f"{call.x.dtype.name} {shape_text(call.shape)}"]
        parts += [
            f"{'abs_' * call.abs}{call.reduction}"
            if call.reduction
            else f"epsilon {call.epsilon:g}"
        ]
        parts += [f"{name} {layout}" for name, layout in call.layouts.items()]
        parts += [call.usage] * bool(call.usage)
        if call.x.size <= 8:
            parts += [f"{name} = {_numbers(array)}" for name, array in call.arrays.items()]
        return f"{', '.join(parts)}\n{self.verdict.message}"


def _numbers(array: np.ndarray) -> str:
    text = np.array2string(array, separator=", ", formatter={"all": str}, max_line_width=999)
    return text.replace("\n", "")


class _Search:
    """Asks whether calls show the same symptom, until its time is over."""

    def __init__(self, subject: Subject, level: str, verdict: Verdict, always_fresh: bool) -> None:
        self._subject, self._level, self._always_fresh = subject, level, always_fresh
        self._end = time.monotonic() + _SECONDS
        self.verdict = verdict

    def fails(self, calls: list[Call]) -> bool:
        before = self.verdict
        if time.monotonic() > self._end or not self.fails_however_late(calls):
            return False
        # An output that is never written would pass the replay whenever its memory is fresh.
        if _wants_zero(self.verdict) and not _wants_zero(before):
            self.verdict = before
            return False
        return True

    def fails_however_late(self, calls: list[Call]) -> bool:
        if self._always_fresh:
            self._subject.close()
        verdict = judge(self._subject, calls, self._level)
        if verdict.symptom == self.verdict.symptom:
            self.verdict = verdict
        return verdict.symptom == self.verdict.symptom


def _wants_zero(verdict: Verdict) -> bool:
    return bool(verdict.worst and abs(verdict.worst.wanted) <= verdict.worst.bound)


def explain(subject: Subject, calls: Sequence[Call], verdict: Verdict, level: str) -> Explanation:
    found = Explanation(list(calls[: verdict.call + 1]), verdict)
    if verdict.symptom == "hang" or any(call.tiles > 1 for call in calls):
        return found  # Each further attempt would cost as much as the run can spare.
    history = [call for call in subject.history if call.tiles == 1]

    with closing(subject.fresh()) as scratch:
        cold = _Search(scratch, level, verdict, always_fresh=True)
        if cold.fails_however_late(found.calls):
            warm = _Search(scratch, level, cold.verdict, always_fresh=False)
            small = _shrink.shrink(found.calls, warm.fails)
            if cold.fails_however_late(small):
                return _with_cause(scratch, small, cold.verdict, level, found.calls[-1])
            # What it remembers from the search itself has misled the search.
            cold = _Search(scratch, level, verdict, always_fresh=True)
            small = _shrink.shrink(found.calls, cold.fails)
            return Explanation(small, cold.verdict, _STATE if len(small) > 1 else "")

        last = found.calls[-1]
        alike = [call for call in history if (call.op, call.x.dtype) == (last.op, last.x.dtype)]
        for longer in (alike, history, found.calls * _REPEATS):
            if longer and cold.fails_however_late(longer):
                cold = _Search(scratch, level, cold.verdict, always_fresh=True)
                longer = longer[: cold.verdict.call + 1]
                if not cold.fails_however_late(longer):
                    break
                small = _shrink.fewer_calls(longer, cold.fails)
                return Explanation(small, cold.verdict, f"{_STATE}, or has a race")
    return Explanation(found.calls * _REPEATS, verdict, _INTERMITTENT)


def _with_cause(
    subject: Subject, calls: list[Call], verdict: Verdict, level: str, original: Call
) -> Explanation:
    if len(calls) > 1:
        return Explanation(calls, verdict, _STATE if verdict.worst else "")
    cause, (first,) = "", calls
    # Else every experiment would seem to cure it.
    if not verdict.died and judge(subject, calls, level).status == PASSED:
        return Explanation(calls, verdict, _FIRST_CALL)
    is_inference = not first.usage and subject.description.can_use(first.op, GRAD_MODE)
    if is_inference and judge(subject, [first.but(usage=GRAD_MODE)], level).status == PASSED:
        return Explanation(calls, verdict, "it is right, unless it runs under torch.no_grad()")
    if verdict.worst or first.layouts or first.usage:
        for call in (first, original):
            cause = cause or likely_cause(call, level, lambda c: judge(subject, [c], level))
    return Explanation(calls, verdict, cause)
