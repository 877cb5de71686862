"""A sound norm kernel in small steps. Each kernel of the catalogue replaces one or two."""

from typing import Any

import numpy as np

from normcheck.reference._dtypes import Array

Parameter = Array | None


class Norm:
    """Two passes in float32. The steps see matrices with one row for each normalised group."""

    dtype: np.dtype[Any]
    centre: bool

    def layer_norm(self, x: Array, gamma: Parameter, beta: Parameter, epsilon: float) -> Any:
        self.dtype, self.centre = x.dtype, True
        return self.forward(x, gamma, beta, epsilon)

    def rms_norm(self, x: Array, gamma: Parameter, epsilon: float) -> Any:
        self.dtype, self.centre = x.dtype, False
        return self.forward(x, gamma, None, epsilon)

    def layer_norm_grad(self, dy: Array, x: Array, gamma: Parameter, epsilon: float) -> Any:
        self.dtype, self.centre = x.dtype, True
        return self.backward(dy, x, gamma, epsilon)

    def rms_norm_grad(self, dy: Array, x: Array, gamma: Parameter, epsilon: float) -> Any:
        self.dtype, self.centre = x.dtype, False
        return self.backward(dy, x, gamma, epsilon)[:2]

    def layer_norm_vjp(self, x: Array, gamma: Parameter, beta: Parameter, epsilon: float) -> Any:
        y = self.layer_norm(x, gamma, beta, epsilon)
        return y, lambda dy: self.layer_norm_grad(dy, x, gamma, epsilon)

    def forward(self, x: Array, gamma: Parameter, beta: Parameter, epsilon: float) -> Array:
        rows = self.load(x)
        parameters = self.parameter(gamma, rows, 1), self.parameter(beta, rows, 0)
        y = self.affine(rows, *self.statistics(rows, epsilon), *parameters)
        return self.store(y).reshape(x.shape)

    def backward(self, dy: Array, x: Array, gamma: Parameter, epsilon: float) -> tuple[Array, ...]:
        rows, upstream = self.load(x), self.load(dy)
        mean, r = self.saved(*self.statistics(rows, epsilon))
        h = (rows - mean) * r
        dx = self.input_gradient(upstream, self.parameter(gamma, rows, 1), h, r)
        return (
            self.store(dx).reshape(x.shape),
            self.column_sum(upstream * h),
            self.column_sum(upstream),
        )

    def widen(self, array: Array) -> Array:
        return array.astype(np.float64 if self.dtype == np.float64 else np.float32, order="C")

    def load(self, x: Array) -> Array:
        return self.widen(x).reshape(-1, x.shape[-1])

    def store(self, values: Array) -> Array:
        return values.astype(self.dtype)

    def narrowed(self, values: Array) -> Array:
        return self.widen(values.astype(self.dtype))

    def parameter(self, given: Parameter, rows: Array, absent: float) -> Array:
        return np.full(rows.shape[1], absent, rows.dtype) if given is None else self.widen(given)

    def row_mean(self, values: Array) -> Array:
        return values.sum(1, keepdims=True) / values.shape[1]

    def mean(self, rows: Array) -> Array:
        return self.row_mean(rows) if self.centre else np.zeros_like(rows[:, :1])

    def variance(self, rows: Array, mean: Array) -> Array:
        return self.row_mean(np.square(rows - mean))

    def inverse_root(self, variance: Array, epsilon: float) -> Array:
        return 1 / np.sqrt(variance + epsilon)

    def statistics(self, rows: Array, epsilon: float) -> tuple[Array, Array]:
        mean = self.mean(rows)
        return mean, self.inverse_root(self.variance(rows, mean), epsilon)

    def affine(self, rows: Array, mean: Array, r: Array, gamma: Array, beta: Array) -> Array:
        return (rows - mean) * r * gamma + beta

    def saved(self, mean: Array, r: Array) -> tuple[Array, Array]:
        return mean, r

    def input_gradient(self, dy: Array, gamma: Array, h: Array, r: Array) -> Array:
        w = dy * gamma
        return r * (w - self.mean(w) - h * self.row_mean(w * h))

    def column_sum(self, terms: Array) -> Array:
        return terms.sum(0)


def padded(values: Array, multiple: int) -> Array:
    return np.pad(values, ((0, 0), (0, -values.shape[1] % multiple)))
