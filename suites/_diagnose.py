"""Names the likely cause of a wrong value, by experiment. Without evidence it names none."""

from collections.abc import Callable, Iterator

import numpy as np

from normcheck.reference._dtypes import Array, is_float, widen
from normcheck.suites import _norm_data
from normcheck.suites._call import Call
from normcheck.suites._host.layouts import LAYOUTS
from normcheck.suites._judge import FAILED, PASSED, Verdict
from normcheck.suites._ops import OPS
from normcheck.suites._rivals import rivals
from normcheck.suites._usages import USAGES

Try = Callable[[Call], Verdict]


@np.errstate(all="ignore")
def likely_cause(call: Call, level: str, attempt: Try) -> str:
    """`call` fails by itself, and `attempt` judges one call."""
    if not call.x.size or call.tiles > 1 or call.is_malformed:
        return ""
    if call.layouts and attempt(call.but(layouts={})).status == PASSED:
        name, layout = next(iter(call.layouts.items()))
        return f"it assumes that {name} is contiguous and aligned; here it has {LAYOUTS[layout]}"
    if call.interrupted and attempt(call.but(interrupted=False)).status == PASSED:
        return "the backward pass uses what the latest forward pass saved, not what its own did"
    if call.usage and attempt(call.but(usage="")).status == PASSED:
        return f"it is right, unless {USAGES[call.usage].words}"
    for probe in [call] if call.reduction else [_probe(call, 7), call]:
        verdict = attempt(probe)
        causes = _matching_rivals(probe, level, verdict)
        cause = causes.pop() if len(causes) == 1 else ""
        if cause and not _is_refuted(cause, probe, verdict, level, attempt):
            if probe is call or _holds_in_wider_rows(cause, call, level, attempt):
                return cause
            return f"a remainder is mishandled: in narrow rows alone, it is as if {cause}"
    return next((cause for cause, cure in _cures(call) if attempt(cure).status == PASSED), "")


def _probe(call: Call, width: int) -> Call:
    """For a norm. On this input, no two of the rival formulas are close."""
    random, dtype = np.random.default_rng(0), call.x.dtype.name
    return _norm_data.norm_call(random, call.op, dtype, (14, width), "drifting", epsilon=0.5)


def _holds_in_wider_rows(cause: str, call: Call, level: str, attempt: Try) -> bool:
    """A row narrower than a vector is all remainder, and a lost remainder then looks like more."""
    verdict = attempt(probe := _probe(call, 71))
    is_clear = verdict.worst and verdict.worst.ratio > 100
    return not is_clear or cause in _matching_rivals(probe, level, verdict)


def _matching_rivals(call: Call, level: str, verdict: Verdict) -> set[str]:
    if verdict.status != FAILED or not verdict.worst or not verdict.outputs:
        return set()
    # Near the right value a wrong formula can fit by chance, so it must fit far better.
    closeness = min(2, verdict.worst.ratio / 20)
    name = verdict.worst.name
    got = np.asarray(verdict.outputs[name])
    bound = OPS[call.op].expect(call, level, verdict.outputs)[name].bound
    causes = set()
    for cause, value in rivals(call, name):
        slack = closeness * np.nan_to_num(bound) + 1e-12 * np.abs(widen(got))
        if (np.abs(widen(got) - value.reshape(got.shape)) <= slack).all():
            causes.add(cause)
    return causes


def _is_refuted(cause: str, call: Call, verdict: Verdict, level: str, attempt: Try) -> bool:
    """Whether the kernel is right on usual values of this shape, where that formula is wrong.

    On a shrunk input, a formula can fit by chance: an overflow gives 0, and so does x - mean(x).
    """
    assert verdict.worst
    assert verdict.outputs
    name = verdict.worst.name
    control = call.but(x=np.resize([-3, 1, 2], call.x.shape).astype(call.x.dtype), noise=False)
    if attempt(control).status != PASSED:
        return False
    values = [value for each, value in rivals(control, name) if each == cause]
    expected = OPS[call.op].expect(control, level, verdict.outputs)[name]
    errors = [expected.error_over_bound(v.reshape(expected.gold.shape)).max() for v in values]
    return min(errors, default=0) > 2


def _cures(call: Call) -> Iterator[tuple[str, Call]]:
    """Causes, each with the call changed so that this cause alone cannot act."""
    if not is_float(call.x.dtype):
        yield "integers are not widened first", call.but(x=call.x.astype(np.float64))
        return
    x, narrow = widen(call.x), call.x.itemsize == 2

    def with_x(values: Array) -> Call:
        return call.but(x=np.asarray(values).astype(call.x.dtype), noise=False)

    if not all(np.isfinite(a).all() for a in call.arrays.values()):
        finite = {n: np.where(np.isfinite(a), a, 1).astype(a.dtype) for n, a in call.arrays.items()}
        yield "NaN or infinity is dropped, or spreads beyond its row", call.but(**finite)
        return
    if call.gamma is not None and (call.gamma == 0).any():
        nonzero = np.where(call.gamma == 0, 1, call.gamma).astype(call.gamma.dtype)
        yield "it divides by gamma", call.but(gamma=nonzero)

    axis = None if call.reduction else -1
    peaks = np.abs(x).max(axis, keepdims=True)
    unit = np.ldexp(x, -np.frexp(peaks)[1])
    mean, spread = unit.mean(axis, keepdims=True), unit.std(axis, keepdims=True)
    if peaks.max() > 200 and (np.abs(mean) <= 8 * spread).all():
        yield "a square or a sum overflows", with_x(unit)
    centres = call.reduction in ("std", "variance") if call.reduction else OPS[call.op].centres
    if centres and call.width > 1 and (np.abs(mean) > 2 * spread).any():
        how = (
            "the mean is kept in 16 bits"
            if narrow
            else "the variance is taken as E[x^2] - mean^2, or the mean is rounded"
        )
        # With equal means, a kernel that takes another row's would be cured too.
        apart = 2.0**-13 * spread * np.resize([1, -1], mean.shape)
        yield (
            f"digits cancel under an offset, as when {how}",
            with_x(np.ldexp(unit - mean + apart, np.frexp(peaks)[1])),
        )
    if peaks.max() > 200:
        yield "a square or a sum overflows", with_x(unit)
    if narrow:
        wide = {name: array.astype(np.float32) for name, array in call.arrays.items()}
        cause = (
            "it is right in float32: a value or sum is kept in 16 bits, or that path has a fault"
        )
        yield cause, call.but(**wide, noise=False)
    elif call.x.dtype == np.float64 and 1e-10 < peaks.min() <= peaks.max() < 1e10:
        single = {name: array.astype(np.float32) for name, array in call.arrays.items()}
        yield "float64 is computed in less precision", call.but(**single, noise=False)
