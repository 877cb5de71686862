"""Loads the native ops into TensorFlow, and decides when plain ops must stand in for them."""

import contextlib
import functools
import importlib
import threading
import warnings
from typing import Any

import tensorflow as tf

from normcheck.impl._build import Build
from normcheck.impl._toolchain import BuildError

_lock = threading.RLock()
_ops: Any = None
_failure: BuildError | None = None


def load() -> None:
    """Builds the native ops if need be, loads them, and registers the Keras layers.

    Call it before loading a saved model. Raises BuildError, saying what to install, if the ops
    cannot be built.
    """
    global _ops, _failure
    with _lock:
        if _ops is not None:
            return
        # The layers also run on the fallback, so they come first; the ops need no Keras.
        with contextlib.suppress(ImportError):
            importlib.import_module("normcheck.impl._layers")
        try:
            _ops = _load_library()
        except BuildError as error:
            _failure = error
            raise


def loaded_ops() -> Any:
    load()
    return _ops


def native_ops(x: tf.Tensor) -> Any:
    """The raw ops; or None, after one warning, if they cannot run where `x` will be processed."""
    if _ops is None:
        with _lock:
            if _failure is None:
                with contextlib.suppress(BuildError):
                    load()
            if _ops is None:
                _warn_once(f"the native ops are not available: {_failure}")
                return None
    # TensorFlow would copy the tensors to the CPU and back for a CPU-only op, and say nothing.
    if _sees_gpu() and "CPU" not in tf.identity(x).device.upper():
        _warn_once("the native ops have no GPU kernels")
        return None
    return _ops


def _load_library() -> Any:
    path = Build().library()
    # The gradients come first: a saved model may use the ops without any call to normcheck.
    for module in ("_norm_gradients", "_reductions"):
        importlib.import_module(f"normcheck.impl.{module}")
    try:
        return tf.load_op_library(str(path))
    except tf.errors.OpError as error:
        raise BuildError(f"TensorFlow cannot load {path}: {error.message}") from None


@functools.cache
def _sees_gpu() -> bool:
    return bool(tf.config.get_visible_devices("GPU"))


@functools.cache
def _warn_once(reason: str) -> None:
    warnings.warn(
        f"normcheck uses plain TensorFlow ops, which are slower and meet only level standard, "
        f"because {reason}",
        RuntimeWarning,
        stacklevel=4,
    )
