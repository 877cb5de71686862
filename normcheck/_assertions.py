"""Replacements for `allclose`, which take their tolerance from the input instead of a guess."""

import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np

from normcheck import reference
from normcheck.reference._dtypes import is_float, largest
from normcheck.reference._foreign import to_numpy
from normcheck.suites._comparison import worst_element

Axis = int | Sequence[int]


def assert_layer_norm_close(
    y: Any,
    x: Any,
    gamma: Any = None,
    beta: Any = None,
    epsilon: float = 1e-5,
    *,
    axis: Axis = -1,
    level: str = "standard",
) -> None:
    """Raises AssertionError unless `y` is a right LayerNorm of `x`.

    The arrays may be numpy's, TensorFlow's, PyTorch's, JAX's or CuPy's. Input beyond the level's
    domain gives a warning, or a ValueError if nothing is left to judge.
    """
    __tracebackhide__ = True
    lost = _lost_inputs("y", y, x=x)
    x = to_numpy(x)
    expected = reference.expect_layer_norm(x, gamma, beta, epsilon, axis, level=level)
    _assert_close(x, level, lost, y=(y, expected))


def assert_rms_norm_close(
    y: Any,
    x: Any,
    gamma: Any = None,
    epsilon: float = 1e-6,
    *,
    axis: Axis = -1,
    level: str = "standard",
) -> None:
    """Raises AssertionError unless `y` is a right RMSNorm of `x`."""
    __tracebackhide__ = True
    lost = _lost_inputs("y", y, x=x)
    x = to_numpy(x)
    expected = reference.expect_rms_norm(x, gamma, epsilon, axis, level=level)
    _assert_close(x, level, lost, y=(y, expected))


def assert_layer_norm_grad_close(
    grads: Sequence[Any],
    dy: Any,
    x: Any,
    gamma: Any = None,
    epsilon: float = 1e-5,
    *,
    axis: Axis = -1,
    level: str = "standard",
) -> None:
    """Raises AssertionError unless `grads`, (dx, dgamma, dbeta), are LayerNorm's gradients.

    Pass None for the gradient of an absent parameter.
    """
    __tracebackhide__ = True
    lost = _lost_inputs("dx", _first(grads), x=x, dy=dy)
    x = to_numpy(x)
    expected = reference.expect_layer_norm_grad(dy, x, gamma, epsilon, axis, level=level)
    _assert_close(x, level, lost, **_paired(grads, expected, gamma))


def assert_rms_norm_grad_close(
    grads: Sequence[Any],
    dy: Any,
    x: Any,
    gamma: Any = None,
    epsilon: float = 1e-6,
    *,
    axis: Axis = -1,
    level: str = "standard",
) -> None:
    """Raises AssertionError unless `grads`, (dx, dgamma), are RMSNorm's gradients."""
    __tracebackhide__ = True
    lost = _lost_inputs("dx", _first(grads), x=x, dy=dy)
    x = to_numpy(x)
    expected = reference.expect_rms_norm_grad(dy, x, gamma, epsilon, axis, level=level)
    _assert_close(x, level, lost, **_paired(grads, expected, gamma))


def _first(grads: Any) -> Any:
    return grads[0] if isinstance(grads, tuple | list) and grads else None


def _lost_inputs(name: str, output: Any, **inputs: Any) -> list[str]:
    """Zeros and NaN are their own norm, so a kernel that wrote them over x would pass."""
    return [
        f"{name} lies in the memory of {other}. If the kernel works in place, pass a copy of "
        f"{other} from before the call"
        for other, value in inputs.items()
        if _start(output) and _start(output) == _start(value)
    ]


def _start(array: Any) -> int | None:
    """A number for the place of the first element, if the array is writable and not empty."""
    if 0 in getattr(array, "shape", ()):
        return None
    if hasattr(array, "assign"):  # A variable. What `assign` returns has the same handle.
        return id(getattr(array, "_handle", array))
    if hasattr(array, "data_ptr"):  # PyTorch
        return int(array.data_ptr())
    if isinstance(array, np.ndarray):
        return array.ctypes.data
    return getattr(getattr(array, "data", None), "ptr", None)  # CuPy


def _paired(grads: Any, expected: Sequence[reference.Expected], gamma: Any) -> dict[str, Any]:
    names = ("dx", "dgamma", "dbeta")[: len(expected)]
    if not isinstance(grads, tuple | list) or len(grads) != len(names):
        raise TypeError(f"grads must be the tuple ({', '.join(names)})")
    needed = ("dx",) if gamma is None else ("dx", "dgamma")
    triples = zip(names, grads, expected, strict=True)
    return {name: (got, e) for name, got, e in triples if got is not None or name in needed}


def _assert_close(
    x: Any, level: str, lost: list[str], **outputs: tuple[Any, reference.Expected]
) -> None:
    __tracebackhide__ = True
    dtype = x.dtype
    faults, notes, judged = [], list(lost), False
    for name, (value, expected) in outputs.items():
        got = None if value is None else to_numpy(value)
        if got is None:
            faults.append(f"{name} is None")
        elif got.shape != expected.gold.shape:
            faults.append(f"{name} has shape {list(got.shape)}, not {list(expected.gold.shape)}")
        elif name in ("y", "dx") and is_float(dtype) and got.dtype != dtype:
            faults.append(f"{name} is {got.dtype}, but x is {dtype}")
        elif got.size and (worst := worst_element(name, got, expected)).ratio > 1:
            faults.append(str(worst))
            if is_float(got.dtype) and largest(got.dtype) < expected.largest:
                whose = "integers count as float64" if name in ("y", "dx") else "that of gamma or x"
                faults.append(f"{name} is {got.dtype}, but is judged in a wider dtype: {whose}")
        if expected.reason:
            notes.append(f"{name} is not judged in full at level {level}: {expected.reason}")
        if name in ("y", "dx"):
            judged = not expected.gold.size or bool(expected.judged.any())
    if faults:
        raise AssertionError(f"not right at level {level}:\n  " + "\n  ".join(faults + lost))
    if not judged:
        raise ValueError("nothing can be judged. " + "; ".join(notes))
    if notes:
        warnings.warn("; ".join(notes), RuntimeWarning, stacklevel=3)
