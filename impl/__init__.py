"""What is fast: fused TensorFlow ops, compiled on first use.

TensorFlow is imported only when one of these names is first read.
"""

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from normcheck.impl._library import load
    from normcheck.impl._norms import layer_norm, rms_norm
    from normcheck.impl._reduction_logger import ReductionLogger
    from normcheck.impl._reductions import reduce, summarize
    from normcheck.impl._toolchain import BuildError
    from normcheck.impl._v1_layer import layer_norm_custom

__all__ = [
    "BuildError",
    "ReductionLogger",
    "layer_norm",
    "layer_norm_custom",
    "load",
    "reduce",
    "rms_norm",
    "summarize",
]

_MODULES = {
    "BuildError": "_toolchain",
    "ReductionLogger": "_reduction_logger",
    "layer_norm": "_norms",
    "layer_norm_custom": "_v1_layer",
    "load": "_library",
    "reduce": "_reductions",
    "rms_norm": "_norms",
    "summarize": "_reductions",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name not in _MODULES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        value = getattr(importlib.import_module(f"{__name__}.{_MODULES[name]}"), name)
        globals()[name] = value
        return value


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
