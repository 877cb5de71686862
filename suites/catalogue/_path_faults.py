"""Norm kernels that go wrong only where a size meets a dtype, a setting or a second size."""

from typing import Any

import numpy as np

from normcheck.reference._dtypes import Array
from normcheck.suites.catalogue._entry import faulty
from normcheck.suites.catalogue._norm import Norm, Parameter


@faulty("layer_norm", first="paths/bfloat16/515x256")
class TallPathHasOneAffineFlag(Norm):
    def forward(self, x: Array, gamma: Parameter, beta: Parameter, epsilon: float) -> Array:
        is_lost = beta is None and x.size >= 128 * x.shape[-1]
        return super().forward(x, None if is_lost else gamma, beta, epsilon)


@faulty("rms_norm", first="paths/bfloat16/2x8192")
class WidePathDropsEpsilon(Norm):
    def statistics(self, rows: Array, epsilon: float) -> tuple[Array, Array]:
        return super().statistics(rows, 1e-5 if rows.shape[1] >= 8192 else epsilon)


@faulty("rms_norm", first="paths/bfloat16/3x896")
class VectorPathStepsTooFar(Norm):
    """It is taken for multiples of 128 from 512, and sums whole steps of 256."""

    def variance(self, rows: Array, mean: Array) -> Array:
        width = rows.shape[1]
        used = width // 256 * 256 if width >= 512 and width % 128 == 0 else width
        return np.square(rows[:, :used]).sum(1, keepdims=True) / width


@faulty("rms_norm", first="paths/bfloat16/2x3x1024")
class OneStrideForAllRows(Norm):
    """It copies a permuted view, but steps through a slice of each sequence as through a matrix."""

    def load(self, x: Array) -> Array:
        if x.ndim == 3 and x.strides[0] > x.shape[1] * x.strides[1] > 0:
            strides = (x.shape[1] * x.strides[1], *x.strides[1:])
            x = np.lib.stride_tricks.as_strided(x, strides=strides)
        return super().load(x)


@faulty("rms_norm_grad", first="paths/float32/527x8192")
class PersistentPathKeepsStatistics(Norm):
    """For wide rows, each of 256 blocks takes many, but loads the statistics of its first alone."""

    def backward(self, dy: Array, x: Array, gamma: Parameter, epsilon: float) -> Any:
        self.is_wide = x.shape[-1] >= 2048
        return super().backward(dy, x, gamma, epsilon)

    def saved(self, mean: Array, r: Array) -> tuple[Array, Array]:
        first = np.arange(len(r)) % 256
        return (mean[first], r[first]) if self.is_wide else (mean, r)


@faulty("rms_norm", first="paths/bfloat16/65575x32")
class PackedPathRunsOutOfGrid(Norm):
    """Its 16-bit vector code puts the rows on an axis of the grid that ends at 65535."""

    def store(self, values: Array) -> Array:
        if self.dtype.itemsize == 2 and values.shape[1] % 8 == 0:
            values[65535:] = 0
        return super().store(values)


@faulty("rms_norm", first="paths/float32/2x8192")
class WidePathClampsNanAway(Norm):
    def variance(self, rows: Array, mean: Array) -> Array:
        variance = super().variance(rows, mean)
        return np.fmax(variance, 0) if rows.shape[1] >= 8192 else variance


@faulty("rms_norm_grad", first="paths/bfloat16/515x256")
class TallPathDividesByGamma(Norm):
    """Only where memory matters does it recover h from y."""

    def input_gradient(self, dy: Array, gamma: Array, h: Array, r: Array) -> Array:
        return super().input_gradient(dy, gamma, h * gamma / gamma if len(h) >= 128 else h, r)


@faulty("rms_norm_grad", first="paths/bfloat16/515x256")
class TallPathHasOneRowStride(Norm):
    """It steps through dy as through x."""

    def backward(self, dy: Array, x: Array, gamma: Parameter, epsilon: float) -> Any:
        if x.ndim == 2 and len(x) >= 128 and 0 < x.strides[0] < dy.strides[0]:
            dy = np.lib.stride_tricks.as_strided(dy, strides=x.strides)
        return super().backward(dy, x, gamma, epsilon)


@faulty("rms_norm", first="layouts/bfloat16/4x4096")
class WidePathAssumesAlignedGamma(Norm):
    def parameter(self, given: Parameter, rows: Array, absent: float) -> Array:
        is_misaligned = given is not None and given.ctypes.data % 16 and given.size >= 256
        return np.roll(super().parameter(given, rows, absent), int(bool(is_misaligned)))


@faulty("rms_norm_grad", first="layouts/float32/16x128")
class InnerStrideOfZeroMissed(Norm):
    """It copies a dy whose inner stride is over one element, and reads any other as dense."""

    def backward(self, dy: Array, x: Array, gamma: Parameter, epsilon: float) -> Any:
        if dy.size and dy.strides[-1] == 0:
            dy = np.lib.stride_tricks.as_strided(dy, strides=(*dy.strides[:-1], dy.itemsize))
        return super().backward(dy, x, gamma, epsilon)
