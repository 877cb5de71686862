"""normcheck: is a normalisation kernel right, and did it get slower?"""

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from normcheck._assertions import (
        assert_layer_norm_close,
        assert_layer_norm_grad_close,
        assert_rms_norm_close,
        assert_rms_norm_grad_close,
    )

__version__ = "0.1.0"

__all__ = [
    "assert_layer_norm_close",
    "assert_layer_norm_grad_close",
    "assert_rms_norm_close",
    "assert_rms_norm_grad_close",
]

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        """Imports on demand, so that the command line starts at once."""
        if name in __all__:
            return getattr(importlib.import_module("normcheck._assertions"), name)
        if name in ("impl", "reference"):
            return importlib.import_module(f"normcheck.{name}")
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
