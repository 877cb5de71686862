"""Checks a norm's arguments, and lays them out as a matrix with one normalised group a row."""

import math
import operator
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from normcheck.reference._dtypes import Array, float_array

Axis = int | Sequence[int]

_BLOCK_ELEMENTS = 2**14  # Keeps the temporaries of a formula in cache.


class Rows:
    """`x` and `dy` as (rows, width) and the parameters as (width,), each in its own dtype."""

    def __init__(
        self,
        x: ArrayLike,
        gamma: ArrayLike | None,
        beta: ArrayLike | None,
        epsilon: float,
        axis: Axis,
        dy: ArrayLike | None = None,
    ) -> None:
        x = float_array(x, "x")
        self.shape = x.shape
        self.axes = _sorted_axes(axis, x.shape)
        self.parameter_shape = tuple(x.shape[a] for a in self.axes)
        self._order = [a for a in range(x.ndim) if a not in self.axes] + list(self.axes)
        self.width = math.prod(self.parameter_shape)
        self.count = math.prod(x.shape[a] for a in self._order[: -len(self.axes)])
        self.epsilon = _checked_epsilon(epsilon)
        self.x = self._matrix(x, "x")
        self.gamma = self._parameter(gamma, "gamma", axis)
        self.beta = self._parameter(beta, "beta", axis)
        self._dy = None if dy is None else self._matrix(float_array(dy, "dy"), "dy")

    @property
    def dy(self) -> Array:
        if self._dy is None:
            raise TypeError("dy is None, but a gradient needs an array of the shape of x")
        return self._dy

    def blocks(self) -> Iterator[slice]:
        if self.width:
            step = max(1, _BLOCK_ELEMENTS // self.width)
            yield from (slice(start, start + step) for start in range(0, self.count, step))

    def like_x(self, matrix: Array) -> Array:
        """Undoes the layout of a (rows, width) matrix, or of anything that broadcasts to one."""
        if matrix.shape != self.x.shape:
            matrix = np.broadcast_to(matrix, self.x.shape)
        moved = matrix.reshape([self.shape[a] for a in self._order])
        return moved.transpose(np.argsort(self._order))

    def like_gamma(self, vector: Array) -> Array:
        if vector.shape != (self.width,):
            vector = np.broadcast_to(vector, (self.width,))
        return vector.reshape(self.parameter_shape)

    def _matrix(self, array: Array, name: str) -> Array:
        if array.shape != self.shape:
            raise ValueError(f"{name} has shape {list(array.shape)}, but x has {list(self.shape)}")
        # Contiguous rows make numpy sum them pairwise.
        return np.ascontiguousarray(array.transpose(self._order)).reshape(self.count, self.width)

    def _parameter(self, value: ArrayLike | None, name: str, axis: Axis) -> Array | None:
        if value is None:
            return None
        array = float_array(value, name)
        if array.shape == self.parameter_shape:
            return array.reshape(self.width)
        where = f"axis {axis} of x (shape {list(self.shape)})"
        if array.ndim == len(self.axes) == 1:
            raise ValueError(f"{name} has {array.size} elements, but {where} has {self.width}")
        raise ValueError(
            f"{name} has shape {list(array.shape)}, but {where} needs {list(self.parameter_shape)}"
        )


def _sorted_axes(axis: Any, shape: tuple[int, ...]) -> tuple[int, ...]:
    try:
        given = [operator.index(a) for a in (axis if np.ndim(axis) else [axis])]
    except TypeError:
        raise TypeError(f"axis must be an integer or a sequence of them, not {axis!r}") from None
    if not given:
        raise ValueError("axis is empty; name at least one axis to normalise over")
    for a in given:
        if not -len(shape) <= a < len(shape):
            raise ValueError(f"axis {a} is out of range for x of rank {len(shape)}")
    axes = sorted({a % len(shape) for a in given})
    if len(axes) < len(given):
        raise ValueError(f"axis {axis} names an axis of x twice")
    return tuple(axes)


def _checked_epsilon(epsilon: Any) -> float:
    if np.ndim(epsilon) or isinstance(epsilon, str | bytes) or not hasattr(epsilon, "__float__"):
        raise TypeError(f"epsilon must be a number, not {epsilon!r}")
    if not 0 <= float(epsilon) < math.inf:
        raise ValueError(f"epsilon must be finite and not negative, but is {epsilon}")
    return float(epsilon)
