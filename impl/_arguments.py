"""Turns the norms' arguments into tensors, or raises an error that names what is wrong."""

import math
import operator
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np
import tensorflow as tf

F = TypeVar("F", bound=Callable[..., Any])

_NARROW = frozenset((tf.float32, tf.float16, tf.bfloat16))
FLOATS = _NARROW | {tf.float64}


def without_autograph(function: F) -> F:
    """As tf.autograph.experimental.do_not_convert, whose wrapper costs a third of an eager op."""
    function.autograph_info__ = None  # type: ignore[attr-defined]
    return function


def compute_dtype(dtype: tf.DType) -> tf.DType:
    return tf.float32 if dtype in _NARROW else tf.float64


def tensor(value: Any, name: str, dtype_hint: tf.DType | None = None) -> tf.Tensor:
    if isinstance(value, tf.Tensor):
        return value
    if isinstance(value, np.ndarray) and not value.dtype.isnative:
        value = value.astype(value.dtype.newbyteorder("="))
    try:
        return tf.convert_to_tensor(
            value, dtype_hint=None if hasattr(value, "dtype") else dtype_hint
        )
    except (TypeError, ValueError) as error:
        raise TypeError(f"{name} cannot be made a dense tensor: {error}") from None


def float_tensor(value: Any, name: str, dtype_hint: tf.DType = tf.float32) -> tf.Tensor:
    result = tensor(value, name, dtype_hint)
    if result.dtype not in FLOATS:
        raise TypeError(
            f"{name} has dtype {result.dtype.name}; use float16, bfloat16, float32 or float64"
        )
    return result


def checked_epsilon(epsilon: Any) -> float | tf.Tensor:
    if type(epsilon) is not float:
        if tf.is_tensor(epsilon) and not tf.executing_eagerly():
            return _epsilon_tensor(epsilon)
        value = np.asarray(epsilon)
        if value.ndim or not np.can_cast(value.dtype, np.float64) or value.dtype == bool:
            raise TypeError(f"epsilon must be a number, not {epsilon!r}")
        epsilon = float(value)
    if not 0 <= epsilon < math.inf:
        raise ValueError(f"epsilon must be finite and not negative, but is {epsilon}")
    return epsilon


def _epsilon_tensor(epsilon: Any) -> float | tf.Tensor:
    epsilon = float_tensor(epsilon, "epsilon")
    if epsilon.shape.rank:
        raise TypeError(f"epsilon must be a number, but has shape {epsilon.shape}")
    known = tf.get_static_value(epsilon)
    return tf.cast(epsilon, tf.float64) if known is None else checked_epsilon(float(known))


def negative_axes(axis: Any, shape: tf.TensorShape) -> list[int]:
    """The axes in ascending order, counted from the end so that the rank need not be known."""
    try:
        given = [operator.index(a) for a in (axis if np.ndim(axis) else [axis])]
    except TypeError:
        raise TypeError(f"axis must be an integer or a sequence of them, not {axis!r}") from None
    if not given:
        raise ValueError("axis is empty; name at least one axis to normalise over")
    rank = shape.rank
    for a in given:
        if rank is not None and not -rank <= a < rank:
            raise ValueError(f"axis {a} is out of range for x of rank {rank}")
    axes = sorted({a - (rank or 0) if a >= 0 else a for a in given})
    if len(axes) < len(given):
        raise ValueError(f"axis {axis} names an axis of x twice")
    if rank is None and sorted(given) != list(range(-len(given), 0)):
        raise ValueError(
            f"x has undefined rank, so axis must count its last axes from the end, not be {axis}"
        )
    return axes


def check_parameter(
    parameter: tf.Tensor, name: str, shape: tf.TensorShape, axes: list[int], axis: Any
) -> None:
    needed = [shape[a] for a in axes]
    if parameter.shape.is_compatible_with(needed):
        return
    where = f"axis {axis} of x (shape {'unknown' if shape.rank is None else list(shape)})"
    if parameter.shape.rank == len(axes) == 1:
        raise ValueError(f"{name} has {parameter.shape[0]} elements, but {where} has {needed[0]}")
    raise ValueError(f"{name} has shape {list(parameter.shape)}, but {where} needs {needed}")
