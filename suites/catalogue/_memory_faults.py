"""Norm kernels that misread memory, write where they must not, or die."""

import ctypes
import os

import numpy as np
from numpy.lib.stride_tricks import as_strided

from normcheck.reference._dtypes import Array
from normcheck.suites.catalogue._entry import faulty
from normcheck.suites.catalogue._norm import Norm, Parameter


def _memory_from(array: Array, count: int) -> Array:
    """What a pointer to the first element sees."""
    return as_strided(array.view(f"u{array.itemsize}"), (count,), (array.itemsize,)).view(
        array.dtype
    )


@faulty("layer_norm", first="values/float32/70001x4")
class RowIndexWraps(Norm):
    def load(self, x: Array) -> Array:
        rows = super().load(x)
        return rows[np.arange(len(rows)).astype(np.uint16)]


@faulty("rms_norm", first="paths/float32/527x8192")
class OffsetWraps(Norm):
    """A byte offset of 24 bits, standing in for the 32 that the full profile goes past."""

    def load(self, x: Array) -> Array:
        flat = super().load(x).ravel()
        return np.resize(flat[: 2**24 // x.itemsize], flat.size).reshape(-1, x.shape[-1])


@faulty("rms_norm")
class RowStrideAssumed(Norm):
    """Checks that the elements of a row are adjacent, but not that the rows are."""

    def load(self, x: Array) -> Array:
        adjacent = x.strides[-1] == x.itemsize and min(x.strides) > 0
        return super().load(_memory_from(x, x.size).reshape(x.shape) if adjacent else x)


@faulty("layer_norm", first="layouts/float32/16x128")
class AlignmentAssumed(Norm):
    """A vector load ignores the low bits of its address."""

    def load(self, x: Array) -> Array:
        if x.flags.c_contiguous and x.size and x.shape[-1] % 8 == 0:
            start = (ctypes.c_char * x.nbytes).from_address(x.ctypes.data & ~15)
            x = np.frombuffer(memoryview(start), x.dtype).reshape(x.shape)
        return super().load(x)


@faulty("layer_norm")
class ParameterStrideAssumed(Norm):
    def parameter(self, given: Parameter, rows: Array, absent: float) -> Array:
        return super().parameter(
            None if given is None else _memory_from(given, given.size), rows, absent
        )


@faulty("rms_norm")
class ShortGammaReadPastItsEnd(Norm):
    def parameter(self, given: Parameter, rows: Array, absent: float) -> Array:
        if given is not None and given.size < rows.shape[1] < 64:
            given = _memory_from(given, rows.shape[1])
        return super().parameter(given, rows, absent)


@faulty("layer_norm")
class EmptyInputAborts(Norm):
    def load(self, x: Array) -> Array:
        if not x.size:
            os._exit(134)
        return super().load(x)


@faulty("layer_norm")
class XOverwritten(Norm):
    """Centres float32 input where it lies."""

    def forward(self, x: Array, gamma: Parameter, beta: Parameter, epsilon: float) -> Array:
        y = super().forward(x, gamma, beta, epsilon)
        if x.dtype == np.float32:
            x -= x.mean(-1, keepdims=True)
        return y


@faulty("rms_norm_grad")
class DyOverwritten(Norm):
    def backward(self, dy: Array, x: Array, gamma: Parameter, epsilon: float) -> tuple[Array, ...]:
        dy[...], dgamma, dbeta = super().backward(dy, x, gamma, epsilon)
        return dy, dgamma, dbeta


@faulty("rms_norm")
class WritesPastTheEnd(Norm):
    """Zeroes the padding lanes of the last vector, in the caller's memory."""

    def load(self, x: Array) -> Array:
        if x.flags.c_contiguous:
            _memory_from(x, x.size + -x.size % 8)[x.size :] = 0
        return super().load(x)
