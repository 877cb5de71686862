"""Norm kernels that are right, and that all round differently."""

import numpy as np

from normcheck.reference._dtypes import Array
from normcheck.suites.catalogue._entry import sound
from normcheck.suites.catalogue._norm import Norm, Parameter, padded

_LAYER_NORM = ("layer_norm", "layer_norm_grad")
_ALL = (*_LAYER_NORM, "rms_norm", "rms_norm_grad")


@sound(*_ALL)
class TwoPass(Norm):
    """Pairwise sums in float32."""


@sound(*_ALL)
class PlainLoop(Norm):
    """Every sum runs from left to right in float32: the worst order there is."""

    def row_mean(self, values: Array) -> Array:
        return np.cumsum(values, 1)[:, -1:] * values.dtype.type(1 / values.shape[1])


@sound(*_LAYER_NORM)
class Welford(Norm):
    """Welford's update in each of up to 1024 lanes, and Chan's merge between them."""

    def statistics(self, rows: Array, epsilon: float) -> tuple[Array, Array]:
        lanes = min(1024, 1 << (rows.shape[1] // 8).bit_length())
        count = np.zeros(lanes, rows.dtype)
        mean, squares = np.zeros((2, len(rows), lanes), rows.dtype)
        for start in range(0, rows.shape[1], lanes):
            values = rows[:, start : start + lanes]
            used = values.shape[1]
            count[:used] += 1
            delta = values - mean[:, :used]
            mean[:, :used] += delta / count[:used]
            squares[:, :used] += delta * (values - mean[:, :used])
        while lanes := lanes // 2:
            total = count[:lanes] + count[lanes:]
            share, delta = count[lanes:] / total, mean[:, lanes:] - mean[:, :lanes]
            squares = squares[:, :lanes] + squares[:, lanes:] + delta**2 * count[:lanes] * share
            mean, count = mean[:, :lanes] + delta * share, total
        return mean, self.inverse_root(squares / count, epsilon)


@sound(*_ALL)
class PerLaneSums(Norm):
    """Eight running sums along a row, and partial sums over blocks of 32 rows."""

    def row_mean(self, values: Array) -> Array:
        whole = padded(values, 8)
        lanes = whole.reshape(len(values), whole.shape[1] // 8, 8).sum(1)
        return lanes.sum(1, keepdims=True) / values.shape[1]

    def column_sum(self, terms: Array) -> Array:
        return (
            np.add.reduceat(terms, range(0, len(terms), 32)).sum(0) if len(terms) else terms.sum(0)
        )


@sound("layer_norm", "layer_norm_vjp")
class ScaleThenShift(Norm):
    """y = x * a + b, as batch norm kernels do it; the gradient comes through a vjp."""

    def affine(self, rows: Array, mean: Array, r: Array, gamma: Array, beta: Array) -> Array:
        scale = r * gamma
        return rows * scale + (beta - mean * scale)


@sound(*_ALL)
class CastBeforeGamma(Norm):
    """h and dy * gamma are rounded to the dtype of x, as in Llama's reference code."""

    def affine(self, rows: Array, mean: Array, r: Array, gamma: Array, beta: Array) -> Array:
        return self.narrowed((rows - mean) * r) * gamma + beta

    def input_gradient(self, dy: Array, gamma: Array, h: Array, r: Array) -> Array:
        return super().input_gradient(self.narrowed(dy * gamma), np.ones_like(gamma), h, r)


@sound(*_LAYER_NORM)
class Float64Inside(Norm):
    """Everything in float64, with epsilon rounded to float32 as in ONNX."""

    def widen(self, array: Array) -> Array:
        return array.astype(np.float64, order="C")

    def inverse_root(self, variance: Array, epsilon: float) -> Array:
        return super().inverse_root(variance, float(np.float32(epsilon)))


@sound("layer_norm_grad", "rms_norm_grad")
class AtomicsAndInPlace(Norm):
    """Rows reach dgamma in a new order each time, and dx is written over dy, as declared."""

    OVERWRITES = ("dy",)

    def __init__(self) -> None:
        self._random = np.random.default_rng(0)

    def column_sum(self, terms: Array) -> Array:
        return terms[self._random.permutation(len(terms))].sum(0)

    def backward(self, dy: Array, x: Array, gamma: Parameter, epsilon: float) -> tuple[Array, ...]:
        dy[...], dgamma, dbeta = super().backward(dy, x, gamma, epsilon)
        return dy, dgamma, dbeta
