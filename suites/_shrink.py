"""Makes a failing sequence of calls as small as it can, while it keeps failing the same way."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from normcheck.reference._dtypes import Array, is_float, widen
from normcheck.suites._call import Call
from normcheck.suites._usages import frozen

Calls = list[Call]
Fails = Callable[[Calls], bool]
"""Whether the calls still fail. It answers False once the time for shrinking is over."""


def shrink(calls: Calls, fails: Fails) -> Calls:
    calls = fewer_calls(calls, fails)
    calls = _apply(_without_layouts, calls, fails)
    calls = _apply(_as_matrix, calls, fails)
    for axis in (0, 1, 0):
        calls = _shortest(calls, axis, fails)
    for step in (_without("beta"), _without("gamma"), _ones("dy"), _rounded(1), _rounded(3)):
        calls = _apply(step, calls, fails)
    return calls


def fewer_calls(calls: Calls, fails: Fails) -> Calls:
    """Drops ever shorter runs of calls."""
    run = len(calls) // 2
    while run:
        start = 0
        while start < len(calls):
            rest = calls[:start] + calls[start + run :]
            if rest and fails(rest):
                calls = rest
            else:
                start += run
        run //= 2
    return calls


def _apply(step: Callable[[Call], Call], calls: Calls, fails: Fails) -> Calls:
    changed = [step(call) for call in calls]
    is_new = any(a is not b for a, b in zip(changed, calls, strict=True))
    return changed if is_new and fails(changed) else calls


def _shortest(calls: Calls, axis: int, fails: Fails) -> Calls:
    if any(call.x.ndim != 2 or call.tiles > 1 or call.is_malformed for call in calls):
        return calls

    def keeping(part: slice) -> Calls:
        return [_sliced(call, axis, part) for call in calls]

    def length() -> int:
        return min(call.x.shape[axis] for call in calls)

    # Halving homes in on one bad row or column; the search after it finds a limit on the size.
    while (size := length()) > 1:
        smaller = next((c for c in map(keeping, _parts(size)) if fails(c)), None)
        if smaller is None:
            break
        calls = smaller
    passes, failing = 0, length()
    while failing - passes > 1:
        middle = (passes + failing) // 2
        passes, failing = (passes, middle) if fails(keeping(slice(middle))) else (middle, failing)
    return keeping(slice(failing)) if failing < length() else calls


def _parts(size: int) -> Iterator[slice]:
    yield from (slice(size // 2), slice(size // 2, None))
    if size > 2:  # These keep the other parity, for faults in a remainder.
        yield from (slice(size // 2 + 1), slice(size // 2 - 1 or 1, None))


def _sliced(call: Call, axis: int, part: slice) -> Call:
    arrays: dict[str, Any] = {
        name: array[(slice(None), part) if axis else part]
        if array.ndim == 2
        else array[part if axis else slice(None)]
        for name, array in call.arrays.items()
    }
    # A few values picked from noise are no longer noise.
    return call.but(**arrays, noise=call.noise and arrays["x"].shape[1] >= min(64, call.width))


def _without_layouts(call: Call) -> Call:
    return call.but(layouts={}) if call.layouts else call


def _as_matrix(call: Call) -> Call:
    if call.layouts or not call.x.size or (call.x.ndim == 2 and not call.reduction):
        return call
    arrays: dict[str, Any] = {
        n: a.reshape(-1, call.width) for n, a in call.arrays.items() if n in ("x", "dy")
    }
    return call.but(**arrays)


def _without(name: str) -> Callable[[Call], Call]:
    def step(call: Call) -> Call:
        is_needed = name in call.layouts or frozen(call.usage)
        return call if is_needed or name not in call.arrays else call.but(**{name: None})

    return step


def _ones(name: str) -> Callable[[Call], Call]:
    def step(call: Call) -> Call:
        if name not in call.arrays:
            return call
        return call.but(**{name: np.ones_like(call.arrays[name])}, noise=False)

    return step


def _rounded(digits: int) -> Callable[[Call], Call]:
    def readable(array: Array) -> Array:
        values = [float(f"{value:.{digits}g}") for value in widen(array).ravel()]
        with np.errstate(over="ignore"):
            return np.reshape(values, array.shape).astype(array.dtype)

    def step(call: Call) -> Call:
        if call.x.size > 64 or not is_float(call.x.dtype):
            return call
        return call.but(**{n: readable(a) for n, a in call.arrays.items()}, noise=False)

    return step
