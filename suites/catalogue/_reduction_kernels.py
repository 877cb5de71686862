"""Reductions, sound and faulty."""

from typing import Any

import numpy as np

from normcheck.reference._dtypes import Array, is_float
from normcheck.suites.catalogue._entry import faulty, sound


@sound("reduce")
class PairwiseReduction:
    """Pairwise sums in float32. The other reductions each replace a step of this one."""

    def reduce(self, x: Array, name: str, abs: bool) -> Any:
        self.given = x
        return getattr(self, name)(self.load(x, abs))

    def load(self, x: Array, abs: bool) -> Array:
        values = x.astype(
            np.float32 if is_float(x.dtype) and x.itemsize < 8 else np.float64
        ).ravel()
        return np.abs(values) if abs else values

    def min(self, x: Array) -> Any:
        return x.min(initial=np.inf)

    def max(self, x: Array) -> Any:
        return x.max(initial=-np.inf)

    def sum(self, x: Array) -> Any:
        return x.sum()

    def prod(self, x: Array) -> Any:
        return x.prod()

    def mean(self, x: Array) -> Any:
        return self.sum(x) / x.size

    def variance(self, x: Array) -> Any:
        return self.mean(np.square(x - self.mean(x)))

    def std(self, x: Array) -> Any:
        return np.sqrt(self.variance(x))

    def l1(self, x: Array) -> Any:
        return self.sum(np.abs(x))

    def l2(self, x: Array) -> Any:
        return np.sqrt(self.sum(x * x))


Reduction = PairwiseReduction


@sound("reduce")
class PlainLoopReduction(Reduction):
    """From left to right in float32, integers too; returns a Python float; raises when empty."""

    def reduce(self, x: Array, name: str, abs: bool) -> Any:
        return float(super().reduce(x if is_float(x.dtype) else x.astype(np.float32), name, abs))

    def sum(self, x: Array) -> Any:
        return np.cumsum(x)[-1]


@sound("reduce")
class RoundedReduction(Reduction):
    """In float64, with the result rounded to the dtype of x."""

    def reduce(self, x: Array, name: str, abs: bool) -> Any:
        value = np.asarray(super().reduce(x.astype(np.float64), name, abs))
        return value.astype(x.dtype) if is_float(x.dtype) else value


@faulty("reduce")
class MaxSkipsNan(Reduction):
    def max(self, x: Array) -> Any:
        return np.fmax.reduce(x, initial=-np.inf)


@faulty("reduce")
class MaxStartsFromZero(Reduction):
    def max(self, x: Array) -> Any:
        return x.max(initial=0 if x.size else -np.inf)


@faulty("reduce")
class MinSeesPadding(Reduction):
    def min(self, x: Array) -> Any:
        return super().min(np.pad(x, (0, -x.size % 8 * (x.size > 8))))


@faulty("reduce")
class MatrixNorm(Reduction):
    def l2(self, x: Array) -> Any:
        is_matrix = self.given.ndim == 2 and x.size and np.isfinite(x).all()
        return np.linalg.norm(x.reshape(self.given.shape), 2) if is_matrix else super().l2(x)


@faulty("reduce", first="values/bfloat16/13x33")
class NarrowSum(Reduction):
    def sum(self, x: Array) -> Any:
        return x.astype(self.given.dtype).sum() if self.given.dtype.name == "bfloat16" else x.sum()


@faulty("reduce")
class NarrowAbs(Reduction):
    def load(self, x: Array, abs: bool) -> Array:
        return super().load(np.asarray(np.abs(x)) if abs else x, False)


@faulty("reduce", first="integers/int32/13x33")
class IntegerSumWraps(Reduction):
    def sum(self, x: Array) -> Any:
        is_input = self.given.dtype == np.int32 and np.array_equal(x, self.given.ravel())
        return np.float64(self.given.sum(dtype=np.int32)) if is_input else x.sum()


@faulty("reduce")
class ScalarRefused(Reduction):
    def l1(self, x: Array) -> Any:
        return super().l1(x[: self.given.shape[0] * x.size])


@faulty("reduce")
class SampleVariance(Reduction):
    def variance(self, x: Array) -> Any:
        return super().variance(x) * (x.size / (x.size - 1) if x.size > 1 else 1)


@faulty("reduce")
class OnePassStd(Reduction):
    def std(self, x: Array) -> Any:
        return np.sqrt(np.maximum(self.mean(x * x) - self.mean(x) ** 2, 0))


@faulty("reduce", first="paths/float16/1x262147")
class LastBlockLost(Reduction):
    def sum(self, x: Array) -> Any:
        return x[: x.size // 4096 * 4096 if x.size > 65536 else None].sum()


@faulty("reduce", first="huge/float32/4108x4096")
class GridCapped(Reduction):
    """At most 65535 blocks of 256 threads, and no loop over the rest."""

    def l2(self, x: Array) -> Any:
        return super().l2(x[: 65535 * 256])


@faulty("reduce", first="huge/float32/4108x4096")
class VectorPartialsLost(Reduction):
    """Its path for whole vectors has a second stage that reads only 1024 partial results."""

    def max(self, x: Array) -> Any:
        return super().max(x if x.size % 4 else x[: 1024 * 4096])


@faulty("reduce", first="huge/float32/1025x2048")
class ThreadsShareAHalf(Reduction):
    """A large input goes to two threads, and the second lacks its offset."""

    def mean(self, x: Array) -> Any:
        if x.size < 2**20:
            return super().mean(x)
        return 2 * self.sum(x[: x.size // 2]) / x.size


@faulty("reduce", first="huge/float32/1025x2048")
class PartVariancesAveraged(Reduction):
    """A large input is split, and the differences between the parts' means are left out."""

    def variance(self, x: Array) -> Any:
        parts = np.array_split(x, 1 if x.size < 2**20 else 16)
        return sum(Reduction.variance(self, part) for part in parts) / len(parts)


@faulty("reduce", first="state/float32/16x128")
class EmptyRemainderCounted(Reduction):
    """x[-0:] is all of x."""

    def sum(self, x: Array) -> Any:
        remainder = x.size % 128
        return x[: x.size - remainder].sum() + x[-remainder:].sum()


@faulty("reduce")
class ProductThroughLogarithms(Reduction):
    """Loses the sign."""

    def prod(self, x: Array) -> Any:
        return np.exp(np.log(np.abs(x), dtype=np.longdouble).sum()).astype(x.dtype)


@faulty("reduce")
class AbsOfTheResult(Reduction):
    def reduce(self, x: Array, name: str, abs: bool) -> Any:
        value = super().reduce(x, name, False)
        return np.abs(value) if abs else value


@faulty("reduce")
class EmptyMeanIsZero(Reduction):
    def mean(self, x: Array) -> Any:
        return self.sum(x) / (x.size or 1)


@faulty("reduce")
class ResultNarrowed(Reduction):
    """Returns float32 for float64."""

    def sum(self, x: Array) -> Any:
        return np.float32(x.sum()) if self.given.dtype == np.float64 else x.sum()


@faulty("reduce", first="non-finite/float16/13x33")
class HalfHasNoInfinity(Reduction):
    """Widens float16 by moving its bits, so infinity and NaN become large numbers."""

    def load(self, x: Array, abs: bool) -> Array:
        values = super().load(x, abs)
        return np.nan_to_num(values, True, 98304, 65536, -65536) if x.dtype == "f2" else values


@faulty("reduce", first="non-finite/float64/13x33")
class DoubleMinSkipsNan(Reduction):
    def min(self, x: Array) -> Any:
        return np.fmin.reduce(x, initial=np.inf) if x.dtype == np.float64 else super().min(x)


@faulty("reduce")
class HalfMaxStartsFromLowest(Reduction):
    """From float16's lowest finite number, not from minus infinity."""

    def max(self, x: Array) -> Any:
        return np.float32(-65504) if self.given.dtype == "f2" and not x.size else super().max(x)
