"""Norm kernels whose gradients are wrong."""

import numpy as np

from normcheck.reference._dtypes import Array
from normcheck.suites.catalogue._entry import faulty
from normcheck.suites.catalogue._norm import Norm, Parameter


@faulty("layer_norm_grad", first="values/float16/129x42")
class ColumnSumsInHalfPrecision(Norm):
    """Each block of 64 rows is summed well, and the blocks are added up in the dtype of x."""

    def column_sum(self, terms: Array) -> Array:
        total = np.zeros(terms.shape[1], terms.dtype)
        for start in range(0, len(terms), 64):
            total = self.narrowed(total) + terms[start : start + 64].sum(0)
        return total


@faulty("layer_norm_grad")
class StatisticsSavedInHalfPrecision(Norm):
    def saved(self, mean: Array, r: Array) -> tuple[Array, Array]:
        return self.narrowed(mean), self.narrowed(r)


@faulty("layer_norm_grad", first="repeats/float32/2049x16")
class LastRowsLost(Norm):
    """Above 2048 rows, each program takes the rounded-down share of the rows."""

    def column_sum(self, terms: Array) -> Array:
        return terms[: len(terms) // 64 * 64 if len(terms) > 2048 else None].sum(0)


@faulty("rms_norm_grad")
class GammaOutsideTheMeans(Norm):
    def input_gradient(self, dy: Array, gamma: Array, h: Array, r: Array) -> Array:
        return gamma * super().input_gradient(dy, np.ones_like(gamma), h, r)


@faulty("rms_norm_grad")
class MeanTermKept(Norm):
    """LayerNorm's kernel with a flag for RMSNorm, which its dx forgets."""

    def input_gradient(self, dy: Array, gamma: Array, h: Array, r: Array) -> Array:
        return super().input_gradient(dy, gamma, h, r) - r * self.row_mean(dy * gamma)


@faulty("layer_norm_grad")
class DividesByGamma(Norm):
    """Recovers h from y to save memory."""

    def input_gradient(self, dy: Array, gamma: Array, h: Array, r: Array) -> Array:
        return super().input_gradient(dy, gamma, h * gamma / gamma, r)


@faulty("layer_norm_grad", first="values/bfloat16/2x12288")
class MeanTermLostInWideBfloat16(Norm):
    """With noise for dy, the lost term is smaller than the rounding of the result."""

    def input_gradient(self, dy: Array, gamma: Array, h: Array, r: Array) -> Array:
        dx = super().input_gradient(dy, gamma, h, r)
        lost = self.dtype.name == "bfloat16" and dy.shape[1] > 8192
        return dx + r * self.mean(dy * gamma) if lost else dx


@faulty("layer_norm_grad")
class LeadingAxesMishandled(Norm):
    def backward(self, dy: Array, x: Array, gamma: Parameter, epsilon: float) -> tuple[Array, ...]:
        dx, *sums = super().backward(dy, x, gamma, epsilon)
        if x.ndim > 2 and x.size:
            _, *sums = super().backward(dy[0], x[0], gamma, epsilon)
        return dx, *sums


@faulty("rms_norm_grad")
class EpsilonDroppedInBackward(Norm):
    """Only the projection term uses the variance without epsilon."""

    def input_gradient(self, dy: Array, gamma: Array, h: Array, r: Array) -> Array:
        w, squares = dy * gamma, self.row_mean(h * h)
        return r * (w - h * self.row_mean(w * h) / np.where(squares > 0, squares, 1))


@faulty("layer_norm_grad")
class EmptySumsNotZeroed(Norm):
    def column_sum(self, terms: Array) -> Array:
        return terms.sum(0) if len(terms) else np.full(terms.shape[1], 1e-3, terms.dtype)


@faulty("layer_norm_grad")
class ParameterGradientsNarrowed(Norm):
    """Rounds float32 dgamma and dbeta to the 16 bits of x."""

    def column_sum(self, terms: Array) -> Array:
        return self.narrowed(terms.sum(0))
