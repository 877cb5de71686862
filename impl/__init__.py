"""What is fast: fused TensorFlow ops, compiled on first use, and what puts them in models.

TensorFlow is imported only when one of these names is first read.
"""

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from normcheck.impl import graph
    from normcheck.impl._context import Context, LogEvalMode
    from normcheck.impl._export import export
    from normcheck.impl._fit_bn import fit_bn
    from normcheck.impl._fuse import fuse, unfuse
    from normcheck.impl._layers import LayerNormalization, RMSNormalization
    from normcheck.impl._library import load
    from normcheck.impl._norms import layer_norm, rms_norm
    from normcheck.impl._reduction_logger import ReductionLogger
    from normcheck.impl._reductions import reduce, summarize
    from normcheck.impl._toolchain import BuildError
    from normcheck.impl._v1_layer import layer_norm_custom
    from normcheck.impl._variables import get_variable_name, is_variable_matched_by_regexes

__all__ = [
    "BuildError",
    "Context",
    "LayerNormalization",
    "LogEvalMode",
    "RMSNormalization",
    "ReductionLogger",
    "export",
    "fit_bn",
    "fuse",
    "get_variable_name",
    "graph",
    "is_variable_matched_by_regexes",
    "layer_norm",
    "layer_norm_custom",
    "load",
    "reduce",
    "rms_norm",
    "summarize",
    "unfuse",
]

_MODULES = {
    "BuildError": "_toolchain",
    "Context": "_context",
    "LayerNormalization": "_layers",
    "LogEvalMode": "_context",
    "RMSNormalization": "_layers",
    "ReductionLogger": "_reduction_logger",
    "export": "_export",
    "fit_bn": "_fit_bn",
    "fuse": "_fuse",
    "get_variable_name": "_variables",
    "is_variable_matched_by_regexes": "_variables",
    "layer_norm": "_norms",
    "layer_norm_custom": "_v1_layer",
    "load": "_library",
    "reduce": "_reductions",
    "rms_norm": "_norms",
    "summarize": "_reductions",
    "unfuse": "_fuse",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name == "graph":
            return importlib.import_module(f"{__name__}.graph")
        if name not in _MODULES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        value = getattr(importlib.import_module(f"{__name__}.{_MODULES[name]}"), name)
        globals()[name] = value
        return value


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
