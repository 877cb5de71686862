"""Norm kernels that are right but for a fast path, which takes bfloat16 rows of whole blocks."""

from typing import Any, ClassVar

from normcheck.reference._dtypes import Array
from normcheck.suites.catalogue import _gradient_faults, _state_faults, _value_faults
from normcheck.suites.catalogue._entry import faulty
from normcheck.suites.catalogue._norm import Norm


class _WithFastPath:
    fault: ClassVar[type[Norm]]
    block = 1024

    def __init__(self) -> None:
        self._general, self._fast = Norm(), self.fault()

    def __getattr__(self, name: str) -> Any:
        if not name.startswith(("layer_norm", "rms_norm")):
            raise AttributeError(name)
        return lambda first, *rest: getattr(self._path(first), name)(first, *rest)

    def _path(self, x: Array) -> Norm:
        is_fast = x.dtype.name == "bfloat16" and x.shape[-1] % self.block == 0
        return self._fast if is_fast else self._general


@faulty("rms_norm", first="non-finite/bfloat16/4x4096")
class FastPathScrubsNan(_WithFastPath):
    fault = _value_faults.NanScrubbed


@faulty("layer_norm", first="parameters/bfloat16/4x4096")
class FastPathBetaNeedsGamma(_WithFastPath):
    fault = _value_faults.BetaNeedsGamma


@faulty("layer_norm_vjp")
class FastPathSavesGlobally(_WithFastPath):
    fault = _state_faults.StatisticsSavedGlobally


@faulty("layer_norm_grad", first="parameters/bfloat16/4x4096")
class FastPathDividesByGamma(_WithFastPath):
    fault = _gradient_faults.DividesByGamma


@faulty("layer_norm_grad", first="column-sums/bfloat16/2049x128")
class FastPathLosesLastRows(_WithFastPath):
    fault, block = _gradient_faults.LastRowsLost, 128
