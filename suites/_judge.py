"""Puts a sequence of calls to a candidate, and holds every reply against the whole contract."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import ml_dtypes
import numpy as np

from normcheck.reference._dtypes import Array, is_float, widen
from normcheck.suites import _marks
from normcheck.suites._call import Call
from normcheck.suites._comparison import Worst, worst_element
from normcheck.suites._host.candidate import CandidateError
from normcheck.suites._host.layouts import same_bits
from normcheck.suites._ops import OPS, Outputs
from normcheck.suites._process import KILLED, DiedError
from normcheck.suites._subject import StartOverError, Subject
from normcheck.suites._usages import USAGES, frozen

PASSED, FAILED = "passed", "failed"
DECLINED, NOT_JUDGED, NOT_RUN = "declined", "not judged", "not run"

_OUT_OF_MEMORY = (
    *("MemoryError", "ResourceExhausted", "RESOURCE_EXHAUSTED", "allocate memory"),
    *("out of memory", "bad_alloc", KILLED),
    "Dst tensor is not initialized",  # TensorFlow's, when it cannot copy to a full GPU.
)


@dataclass(frozen=True)
class Verdict:
    status: str
    message: str = ""
    error_over_bound: float | None = None
    symptom: str = ""
    """The kind of failure or excused drift, in the same words for every case that shows it."""
    call: int = 0
    """The position in the sequence of the call that failed."""
    worst: Worst | None = None
    outputs: Outputs | None = None
    lacks_memory: bool = False
    """Whether memory ran out, through the candidate's fault or not."""
    culprits: tuple[str, ...] = ()
    """The outputs that are wrong, if the failure is of outputs."""

    @property
    def died(self) -> bool:
        return self.symptom in ("crash", "hang")

    @property
    def cause(self) -> str:
        """The message without a traceback, or what the candidate printed."""
        return self.message.partition("\n")[0]


def judge(subject: Subject, calls: Sequence[Call], level: str) -> Verdict:
    """The first failure; else a pass if any call was judged; else why none was."""
    try:
        return _judge(subject, calls, level)
    except StartOverError:
        return judge(subject, calls, level)


def _judge(subject: Subject, calls: Sequence[Call], level: str) -> Verdict:
    verdicts = []
    for variant in range(max(len(subject.description.routes[call.op]) for call in calls)):
        earlier: list[tuple[Call, Outputs]] = []
        for index, call in enumerate(calls):
            routes = subject.description.routes[call.op]
            route = routes[variant % len(routes)]
            verdict = _one_call(subject, call, route, level, index == 0, index == len(calls) - 1)
            if verdict.status != FAILED and verdict.outputs and level == "strict":
                verdict = _bits_differ(call, verdict.outputs, earlier) or verdict
                earlier = [*earlier[:4], (call, verdict.outputs or {})]
            if verdict.status == FAILED:
                where = f"call {index + 1} of {len(calls)}: " if len(calls) > 1 else ""
                where += f"{route}: " if len(routes) > 1 else ""
                return replace(verdict, message=where + verdict.message, call=index)
            verdicts.append(verdict)
    passes = [verdict for verdict in verdicts if verdict.status == PASSED]
    # With one call of a sequence left, the property that the sequence is about went unchecked.
    if len(passes) < min(len(verdicts), 2):
        return next(verdict for verdict in verdicts if verdict.status != PASSED)
    return replace(max(passes, key=lambda verdict: verdict.error_over_bound or 0), outputs=None)


def failure(symptom: str, message: str, cause: str = "") -> Verdict:
    """`cause` is the error alone, without a traceback or what the candidate printed."""
    return Verdict(FAILED, message.strip(), symptom=symptom, lacks_memory=_is_out_of_memory(cause))


def _is_out_of_memory(error: str) -> bool:
    return any(sign in error for sign in _OUT_OF_MEMORY)


def _one_call(
    subject: Subject, call: Call, route: str, level: str, first: bool, last: bool
) -> Verdict:
    try:
        reply = subject.call(call, route, first, last)
    except DiedError as error:
        return judge_death(error)
    if "CUDA" in reply.get("error", "") and subject.launch.device == "gpu":
        subject.restart()  # A CUDA fault poisons every later call of its process.
    verdict = judge_reply(call, route, reply, level)
    return confirmed(
        verdict, call, level, lambda c: _one_call(subject, c, route, level, True, True)
    )


def confirmed(
    verdict: Verdict, call: Call, level: str, attempt: Callable[[Call], Verdict]
) -> Verdict:
    """The verdict that stands, where a wrong value is only a suspicion."""
    if verdict.status != FAILED or not verdict.worst or level != "standard":
        return verdict
    passes = []
    for single in _marks.one_by_one(call, verdict.worst):
        if (alone := attempt(single)).status != PASSED:
            return alone
        passes.append(alone)
    values = [float(widen(v)) for p in passes for v in (p.outputs or {}).values() if v is not None]
    if not passes or not _marks.add_up(call, values, verdict.worst):
        return verdict
    furthest = max(passes, key=lambda each: each.error_over_bound or 0)
    return replace(furthest, message=f"it drifts ({verdict.message})", symptom="drift")


def judge_death(error: DiedError) -> Verdict:
    if error.kind == "memory":
        return Verdict(NOT_RUN, f"the candidate's process {error}", lacks_memory=True)
    return failure(error.kind, f"the candidate's process {error}\n{error.output}", str(error))


def judge_failed_load(error: CandidateError) -> Verdict:
    verdict = Verdict(NOT_RUN, str(error))
    return replace(verdict, lacks_memory=_is_out_of_memory(verdict.cause))


def judge_reply(call: Call, route: str, reply: dict[str, Any], level: str) -> Verdict:
    if "declined" in reply:
        return Verdict(DECLINED, "supports() declines it")
    if "error" in reply:
        return _raised(call, reply)
    if "not_differentiable" in reply:
        if not call.x.size:  # An early return for empty input is often outside the graph.
            return Verdict(DECLINED, "empty input has no gradient")
        return failure("no gradient", reply["not_differentiable"])
    if call.is_malformed:
        name, size = next((n, a.size) for n, a in call.arrays.items() if a.shape[-1] != call.width)
        message = f"{name} has {size} elements and x has width {call.width}, but no error is raised"
        return failure("short parameter accepted", message)
    return _side_effects(reply) or _judged_outputs(call, route, reply["outputs"], level)


def _raised(call: Call, reply: dict[str, Any]) -> Verdict:
    if call.is_malformed:
        return Verdict(PASSED)
    if call.reduction and not call.x.size:
        return Verdict(DECLINED, "raises on empty input, as a reduction may")
    if call.usage and USAGES[call.usage].may_raise:
        return Verdict(DECLINED, f"raises if {USAGES[call.usage].words}, as a kernel may")
    if call.tiles > 1 and _is_out_of_memory(reply["error"]):
        return Verdict(NOT_RUN, "not enough memory", lacks_memory=True)
    kind = reply["error"].partition(":")[0]
    return failure(f"raises {kind}", f"{reply['error']}\n{reply['traceback']}", reply["error"])


def _side_effects(reply: dict[str, Any]) -> Verdict | None:
    for name in reply["changed"]:
        return failure("input overwritten", f"{name} is changed by the call")
    for name in reply["overrun"]:
        return failure("writes out of bounds", f"the memory around {name} is changed by the call")
    for name in reply["stale"]:
        return failure("earlier output overwritten", f"an earlier call's {name} has changed")
    return None


def _judged_outputs(call: Call, route: str, outputs: Outputs, level: str) -> Verdict:
    given: dict[str, Array] = {}
    for name, value in outputs.items():
        if value is None:
            if not _may_be_absent(name, call, route):
                return replace(failure(f"no {name}", f"{name} is None"), culprits=(name,))
        elif fault := _wrong_form(name, value, call):
            return replace(fault, culprits=(name,))
        else:
            given[name] = value

    worst, notes, culprits = None, [], []
    expectations = OPS[call.op].expect(call, level, given)
    for name, value in given.items():
        expected = expectations[name]
        if expected.reason:
            notes.append(f"{name} is not judged in full: {expected.reason}")
        if expected.judged.any():
            for tile in value if value.ndim > expected.gold.ndim else [value]:
                found = worst_element(name, tile, expected)
                culprits += [name] * (found.ratio > 1)
                # The first wrong output is the symptom, so that one fault makes one group.
                if worst is None or worst.ratio <= min(found.ratio, 1):
                    worst = found
    if worst is None:
        status = NOT_JUDGED if call.x.size and notes else PASSED
        return Verdict(status, "; ".join(notes), outputs=outputs)
    if worst.ratio > 1:
        message = _marks.in_words(call, worst) if call.marks else str(worst)
        wrong = Verdict(FAILED, message, worst.ratio, f"wrong {worst.name}", 0, worst, outputs)
        return replace(wrong, culprits=tuple(culprits))
    return Verdict(PASSED, "; ".join(notes), worst.ratio, outputs=outputs)


def _may_be_absent(name: str, call: Call, route: str) -> bool:
    # A gradient function is not given beta, so without gamma it may assume there is neither.
    no_beta = call.beta is None or (route == call.op and call.gamma is None)
    is_frozen = name in [f"d{each}" for each in frozen(call.usage)]
    return is_frozen or {"dgamma": call.gamma is None, "dbeta": no_beta}.get(name, False)


def _wrong_form(name: str, value: Array, call: Call) -> Verdict | None:
    like_x = name in ("y", "dx")
    shape = call.shape if like_x else () if call.reduction else (call.width,)
    is_envelope = like_x and call.tiles > 1 and value.shape == (2, *call.x.shape)
    if value.shape != shape and not is_envelope:
        return failure("wrong shape", f"{name} has shape {list(value.shape)}, not {list(shape)}")
    if like_x and value.dtype != call.x.dtype:
        return failure("wrong dtype", f"{name} is {value.dtype}, but x is {call.x.dtype}")
    if call.reduction and is_float(call.x.dtype) and _digits(value) < _digits(call.x):
        return failure("wrong dtype", f"{value.dtype} is less precise than x, {call.x.dtype}")
    return None


def _digits(array: Array) -> float:
    return ml_dtypes.finfo(array.dtype).nmant if is_float(array.dtype) else np.inf


def _bits_differ(
    call: Call, outputs: Outputs, earlier: Sequence[tuple[Call, Outputs]]
) -> Verdict | None:
    """At strict, equal calls give equal bits, and so do equal rows in different batches."""
    for other, before in earlier:
        if _settings(call) != _settings(other):
            continue
        identical = call.tiles == other.tiles and all(
            same_bits(a, other.arrays[name]) for name, a in call.arrays.items()
        )
        if identical:
            pairs: Any = ...
        elif call.reduction or not (pairs := _equal_rows(call, other)):
            continue
        for name, value in outputs.items():
            old = before.get(name)
            if value is None or old is None or not (identical or name in ("y", "dx")):
                continue
            if not identical:
                # A tiled result has two values for each row: the least and the greatest.
                own, others = map(list, zip(*pairs, strict=True))
                value, old = np.broadcast_arrays(
                    value.reshape(-1, call.x.size // call.width, call.width)[:, own],
                    old.reshape(-1, other.x.size // call.width, call.width)[:, others],
                )
            if not _same_numbers(value, old):
                if call.other_threads != other.other_threads:
                    change = "with the thread count"
                else:
                    change = "between runs" if identical else "with the batch"
                return failure(f"bits change {change}", f"the bits of {name} change {change}")
    return None


def _same_numbers(a: Array, b: Array) -> bool:
    """Like same_bits, but one NaN is as good as another."""
    with np.errstate(invalid="ignore"):
        both_nan = (a != a) & (b != b)
    return same_bits(a[~both_nan], b[~both_nan])


def _settings(call: Call) -> tuple[Any, ...]:
    parameters = [None if p is None else (p.dtype, p.tobytes()) for p in (call.gamma, call.beta)]
    options = (call.op, call.epsilon, call.reduction, call.abs, dict(call.layouts))
    return (*options, call.usage, call.marks, call.x.dtype, call.width, *parameters)


def _equal_rows(call: Call, other: Call) -> list[tuple[int, int]]:
    def keys(c: Call) -> list[bytes]:
        inputs = [a.reshape(-1, c.width) for a in (c.x, c.dy) if a is not None]
        return [row.tobytes() for row in np.hstack(inputs)]

    positions = {key: row for row, key in enumerate(keys(other))}
    return [(row, positions[key]) for row, key in enumerate(keys(call)) if key in positions]
