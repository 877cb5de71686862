"""Norm kernels whose y is wrong."""

import numpy as np

from normcheck.reference._dtypes import Array
from normcheck.suites.catalogue._entry import faulty
from normcheck.suites.catalogue._norm import Norm, Parameter, padded


@faulty("layer_norm")
class OnePassVariance(Norm):
    """E[x^2] - mean^2, clamped at zero so that no NaN gives it away."""

    def variance(self, rows: Array, mean: Array) -> Array:
        return np.maximum(self.row_mean(rows * rows) - mean * mean, 0)


@faulty("layer_norm")
class ConstantRowNan(Norm):
    """Multiplies by the inverse of the spread, and corrects for epsilon afterwards."""

    def inverse_root(self, variance: Array, epsilon: float) -> Array:
        return variance**-0.5 * np.sqrt(variance / (variance + epsilon))


@faulty("rms_norm")
class SquaresInFloat16(Norm):
    def variance(self, rows: Array, mean: Array) -> Array:
        return self.row_mean(self.narrowed(rows * rows))


@faulty("rms_norm", level="strict")
class SquaresOverflow(Norm):
    """Accurate at any width, until a square leaves the range of float32."""

    def row_mean(self, values: Array) -> Array:
        return values.mean(1, np.longdouble, keepdims=True).astype(values.dtype)


@faulty("layer_norm")
class PaddingLanesCounted(Norm):
    def variance(self, rows: Array, mean: Array) -> Array:
        return np.square(padded(rows, 8) - mean).sum(1, keepdims=True) / rows.shape[1]


@faulty("rms_norm", first="values/float32/4x1025")
class RemainderLeftOut(Norm):
    """The squares after the last whole vector are not summed, in rows wider than a block."""

    def variance(self, rows: Array, mean: Array) -> Array:
        width = rows.shape[1]
        used = rows[:, : width // 8 * 8 if width > 1024 else width]
        return np.square(used).sum(1, keepdims=True) / width


@faulty("rms_norm", "layer_norm_grad", first="values/float32/2x132096")
class SplitRowPartsLost(Norm):
    """Blocks share a wide row of whole vectors, and only 64 of their sums are added up."""

    def row_mean(self, values: Array) -> Array:
        return super().row_mean(values if values.shape[1] % 4 else values[:, : 64 * 1024])


@faulty("layer_norm")
class RemainderLacksBeta(Norm):
    """Only the 16-bit path handles elements in pairs, and its last odd one gets no beta."""

    def affine(self, rows: Array, mean: Array, r: Array, gamma: Array, beta: Array) -> Array:
        if self.dtype.itemsize == 2 and rows.shape[1] % 2:
            beta[-1] = 0
        return super().affine(rows, mean, r, gamma, beta)


@faulty("rms_norm", first="repeats/float32/259x1024")
class PersistentLoopSkipsRows(Norm):
    """The vector path for wide rows has 132 programs, which each take only their first row."""

    def store(self, values: Array) -> Array:
        if values.shape[1] % 512 == 0:
            values[132:] = 0
        return super().store(values)


@faulty("layer_norm", first="values/float32/2x16385")
class WidthLimit(Norm):
    """The statistics cover only what fits in 16384 registers."""

    def statistics(self, rows: Array, epsilon: float) -> tuple[Array, Array]:
        return super().statistics(rows[:, :16384], epsilon)


@faulty("layer_norm", first="values/float32/2x3072")
class BlockVariancesAveraged(Norm):
    """Merges the variances of blocks of 2048 without the spread between their means."""

    def variance(self, rows: Array, mean: Array) -> Array:
        blocks = np.split(rows, range(2048, rows.shape[1], 2048), 1)
        squares = [np.square(b - self.row_mean(b)).sum(1, keepdims=True) for b in blocks]
        return np.sum(squares, 0) / rows.shape[1]


@faulty("rms_norm")
class EpsilonOutsideRoot(Norm):
    def inverse_root(self, variance: Array, epsilon: float) -> Array:
        return 1 / (np.sqrt(variance) + epsilon)


@faulty("layer_norm")
class EpsilonFixed(Norm):
    def inverse_root(self, variance: Array, epsilon: float) -> Array:
        return super().inverse_root(variance, 1e-5)


@faulty("layer_norm")
class EpsilonInFloat16(Norm):
    """A small epsilon rounds to zero."""

    def inverse_root(self, variance: Array, epsilon: float) -> Array:
        return super().inverse_root(variance, float(self.dtype.type(epsilon)))


@faulty("layer_norm", first="values/float32/2x5120")
class UnbiasedInWideRows(Norm):
    """Divides by n - 1, but only from width 4096 on, where that changes y by 0.01%."""

    def variance(self, rows: Array, mean: Array) -> Array:
        width = rows.shape[1]
        return super().variance(rows, mean) * (width / (width - 1) if width >= 4096 else 1)


@faulty("rms_norm")
class ApproximateRoot(Norm):
    """A hardware estimate of 14 bits, without a Newton step."""

    def inverse_root(self, variance: Array, epsilon: float) -> Array:
        r = super().inverse_root(variance, epsilon)
        return (r.view(np.uint32) & 0xFFFFFE00).view(np.float32) if r.itemsize == 4 else r


@faulty("layer_norm")
class MeanInHalfPrecision(Norm):
    def mean(self, rows: Array) -> Array:
        return self.narrowed(super().mean(rows))


@faulty("layer_norm")
class Float64InFloat32(Norm):
    def widen(self, array: Array) -> Array:
        return array.astype(np.float32, order="C")


@faulty("rms_norm")
class OutputInGammasDtype(Norm):
    """Returns the dtype of gamma, not that of x."""

    def forward(self, x: Array, gamma: Parameter, beta: Parameter, epsilon: float) -> Array:
        y = super().forward(x, gamma, beta, epsilon)
        return y if gamma is None else y.astype(gamma.dtype)


@faulty("layer_norm")
class BetaNeedsGamma(Norm):
    def forward(self, x: Array, gamma: Parameter, beta: Parameter, epsilon: float) -> Array:
        return super().forward(x, gamma, None if gamma is None else beta, epsilon)


@faulty("layer_norm", first="any-settings/float16/any")
class OneNanOutput(Norm):
    """A comparison of the form `error > tolerance` lets this pass."""

    def store(self, values: Array) -> Array:
        if values.shape[1] == 768:
            values[-1, -1] = np.nan
        return super().store(values)


@faulty("rms_norm")
class NanScrubbed(Norm):
    def load(self, x: Array) -> Array:
        return np.nan_to_num(super().load(x), nan=0, posinf=np.inf, neginf=-np.inf)


@faulty("layer_norm")
class NanReachesNextRow(Norm):
    """Reads a whole vector past the row's end, and masks it by multiplying with zero."""

    def mean(self, rows: Array) -> Array:
        beyond = np.zeros_like(rows[:, :1])
        beyond[:-1] = rows[1:, :1] * 0
        return super().mean(rows) + beyond


@faulty("layer_norm", level="strict")
class SplitByBatchSize(Norm):
    """Accurate, but a lone row is summed in another order, so its last bits change."""

    def forward(self, x: Array, gamma: Parameter, beta: Parameter, epsilon: float) -> Array:
        rows = x.astype(np.longdouble).reshape(-1, x.shape[-1])
        d = rows - rows[:, :1]
        d -= self.row_mean(d)
        h = d * self.inverse_root(self.row_mean(d * d), epsilon)
        h = self.widen(h) if len(rows) == 1 else h
        y = h * self.parameter(gamma, rows, 1) + self.parameter(beta, rows, 0)
        return self.store(y.astype(np.float64)).reshape(x.shape)
