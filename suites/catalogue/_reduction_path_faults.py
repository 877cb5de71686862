"""Reductions that go wrong only where a size meets a dtype, a layout or a special value."""

from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided

from normcheck.reference._dtypes import Array, is_float
from normcheck.suites.catalogue._entry import faulty
from normcheck.suites.catalogue._reduction_kernels import Reduction


def _as_if_dense(x: Array) -> Array:
    return as_strided(x, (x.size,), (x.itemsize,))


@faulty("reduce", first="layouts/float16/16x128")
class VectorPathChecksOneStride(Reduction):
    def load(self, x: Array, abs: bool) -> Array:
        has_vectors = x.size and x.strides[-1:] == (x.itemsize,) and x.shape[-1] % 8 == 0
        return super().load(_as_if_dense(x) if has_vectors and x.itemsize == 2 else x, abs)


@faulty("reduce", first="layouts/float32/259x1024")
class ThreadedPathIgnoresStrides(Reduction):
    def load(self, x: Array, abs: bool) -> Array:
        return super().load(_as_if_dense(x) if x.size > 2**15 else x, abs)


@faulty("reduce", first="non-finite/float32/13x33")
class AbsMaxSkipsNan(Reduction):
    """The kernel of its own that finds the scale for 8-bit floats."""

    def reduce(self, x: Array, name: str, abs: bool) -> Any:
        if abs and name == "max" and x.size:
            return np.fmax.reduce(self.load(x, abs))
        return super().reduce(x, name, abs)


@faulty("reduce", first="workspace/float32/1x262147")
class MergeSkipsNan(Reduction):
    def max(self, x: Array) -> Any:
        parts = np.array_split(x, x.size // 2**15 + 1)
        return np.fmax.reduce([Reduction.max(self, part) for part in parts])


@faulty("reduce", first="paths/float32/4x4096")
class AtomicMaxLosesMinusZero(Reduction):
    """-0 is not below zero, so it is compared as a signed integer, and is the least of those."""

    def max(self, x: Array) -> Any:
        found = super().max(x)
        return -np.inf if found == 0 and np.signbit(found) else found


@faulty("reduce")
class MaxStartsFromLowestFinite(Reduction):
    def max(self, x: Array) -> Any:
        return np.maximum(x.max(), np.finfo(x.dtype).min)


@faulty("reduce", first="non-finite/float32/13x33")
class ProductStopsAtZero(Reduction):
    def prod(self, x: Array) -> Any:
        return 0.0 if (x == 0).any() else x.prod()


@faulty("reduce", first="integers/int8/13x33")
class IntegerPaddingIsZero(Reduction):
    """Integers have no infinity to pad with."""

    def max(self, x: Array) -> Any:
        return super().max(x if is_float(self.given.dtype) else np.pad(x, (0, -x.size % 64)))


@faulty("reduce", first="integers/int8/1x262147")
class ByteSquaresWrap(Reduction):
    def l2(self, x: Array) -> Any:
        if self.given.itemsize > 1:
            return super().l2(x)
        return np.sqrt(np.square(x.astype(np.int32)).sum(dtype=np.int32))


@faulty("reduce", first="huge/uint8/66x262147")
class ByteSumWraps(Reduction):
    """Its 32 bits last for all but a large image."""

    def reduce(self, x: Array, name: str, abs: bool) -> Any:
        if x.dtype == np.uint8 and name == "mean":
            return x.sum(dtype=np.int32) / x.size
        return super().reduce(x, name, abs)


@faulty("reduce")
class LargeSumKeepsNan(Reduction):
    """It clears its workspace by multiplying with zero."""

    left: Any = 0

    def sum(self, x: Array) -> Any:
        if x.size <= 2**15:
            return super().sum(x)
        self.left = float(self.left) * 0 + super().sum(x)
        return self.left
