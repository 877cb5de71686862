"""Norm kernels that are right the first time, or most of the time."""

from collections.abc import Hashable
from typing import Any

import numpy as np

from normcheck.reference._dtypes import Array
from normcheck.suites.catalogue._entry import faulty
from normcheck.suites.catalogue._norm import Norm, Parameter


class _Remembering(Norm):
    def __init__(self) -> None:
        self.memory: dict[Hashable, Any] = {}


@faulty("layer_norm")
class ResultCachedByShape(_Remembering):
    def forward(self, x: Array, gamma: Parameter, beta: Parameter, epsilon: float) -> Array:
        y = super().forward(x, gamma, beta, epsilon)
        return self.memory.setdefault((x.shape, x.dtype), y).copy()


@faulty("layer_norm")
class CacheKeyLacksBeta(_Remembering):
    def forward(self, x: Array, gamma: Parameter, beta: Parameter, epsilon: float) -> Array:
        y = super().forward(x, gamma, beta, epsilon)
        key = (x.shape, x.dtype, x.tobytes(), None if gamma is None else gamma.tobytes(), epsilon)
        self.memory = {key: self.memory.get(key, y)}
        return self.memory[key].copy()


@faulty("rms_norm")
class GammaCachedByIdentity(_Remembering):
    """In the bfloat16 vector path. Right until an optimizer updates gamma in place."""

    def parameter(self, given: Parameter, rows: Array, absent: float) -> Array:
        widened = super().parameter(given, rows, absent)
        if self.dtype.name != "bfloat16" or rows.shape[1] % 8:
            return widened
        # Holding the array keeps its id from being used again.
        return widened if given is None else self.memory.setdefault(id(given), (given, widened))[1]


@faulty("layer_norm")
class OutputBuffersRecycled(_Remembering):
    """Takes turns between four buffers for each shape."""

    def store(self, values: Array) -> Array:
        ring = self.memory.setdefault((values.shape, self.dtype), [])
        ring.append(ring.pop(0) if len(ring) == 4 else np.empty(values.shape, self.dtype))
        ring[-1][...] = values
        return ring[-1]


@faulty("layer_norm_grad")
class WorkspaceNotCleared(_Remembering):
    """Clears its sums by multiplying with zero, which a NaN survives."""

    def column_sum(self, terms: Array) -> Array:
        key = (terms.shape[1], terms.dtype)
        self.memory[key] = self.memory.get(key, 0) * 0 + terms.sum(0)
        return self.memory[key].copy()


@faulty("layer_norm_vjp")
class StatisticsSavedGlobally(_Remembering):
    """The backward pass reads the statistics of whichever forward pass ran last."""

    def affine(self, rows: Array, mean: Array, r: Array, gamma: Array, beta: Array) -> Array:
        self.memory = {"statistics": (mean, r)}
        return super().affine(rows, mean, r, gamma, beta)

    def saved(self, mean: Array, r: Array) -> tuple[Array, Array]:
        return self.memory["statistics"]


@faulty("layer_norm")
class MissingBarrier(Norm):
    """In one call of 25, a warp of a wide row reads a partial sum too early."""

    def __init__(self) -> None:
        self._random = np.random.default_rng(0)

    def mean(self, rows: Array) -> Array:
        mean = super().mean(rows)
        if rows.shape[1] > 512 and self._random.random() < 0.04:
            mean[-1] -= rows[-1, -32:].sum() / rows.shape[1]
        return mean


@faulty("rms_norm")
class StreamNotAwaited(Norm):
    """The last rows of a result arrive only with the next call."""

    def __init__(self) -> None:
        self._pending: tuple[Array, Array] | None = None

    def store(self, values: Array) -> Array:
        if self._pending:
            np.copyto(*self._pending)
        y = super().store(values)
        self._pending = y[256:], y[256:].copy()
        y[256:] = 0
        return y


@faulty("rms_norm_grad")
class WorkspaceSizedByFirstCall(_Remembering):
    """Tall inputs are summed in two stages, with as many parts as the first of that width had."""

    def column_sum(self, terms: Array) -> Array:
        if len(terms) > 64:
            terms = terms[: self.memory.setdefault((terms.shape[1], self.dtype), len(terms))]
        return terms.sum(0)


@faulty("rms_norm_grad")
class TallSumIsTheWorkspace(_Remembering):
    def column_sum(self, terms: Array) -> Array:
        total = terms.sum(0)
        if len(terms) <= 256:
            return total
        # Norm.backward sums twice, and for RMSNorm drops the second.
        pair = self.memory.setdefault((total.size, total.dtype), [total.copy(), total.copy()])
        pair.reverse()
        pair[0][...] = total
        return pair[0]


@faulty("layer_norm_vjp")
class EpsilonSavedGlobally(Norm):
    def layer_norm_vjp(self, x: Array, gamma: Parameter, beta: Parameter, epsilon: float) -> Any:
        self.epsilon = epsilon
        y = self.layer_norm(x, gamma, beta, epsilon)
        return y, lambda dy: self.layer_norm_grad(dy, x, gamma, self.epsilon)


@faulty("layer_norm_vjp")
class LatestStatisticsKept(_Remembering):
    """The backward pass computes them anew, unless the last forward pass had its shape."""

    def affine(self, rows: Array, mean: Array, r: Array, gamma: Array, beta: Array) -> Array:
        self.memory = {mean.shape: (mean, r)}
        return super().affine(rows, mean, r, gamma, beta)

    def saved(self, mean: Array, r: Array) -> tuple[Array, Array]:
        return self.memory.get(mean.shape, (mean, r))
