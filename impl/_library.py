"""Loads the native ops into TensorFlow, and decides when plain ops must stand in for them."""

import contextlib
import contextvars
import functools
import importlib
import sys
import threading
import warnings
from typing import Any

import tensorflow as tf

from normcheck.impl._build import Build
from normcheck.impl._direct import DirectNorms
from normcheck.impl._toolchain import BuildError

# True while a graph is traced for a reader who does not have the native ops.
stock_ops_only = contextvars.ContextVar("stock_ops_only", default=False)

_lock = threading.RLock()
_ops: Any = None
_direct: DirectNorms | None = None
_failure: BuildError | None = None
_why_no_gpu_kernels: str | None = None
_is_all_xla = False


def load() -> None:
    """Builds the native ops if need be, loads them, and registers the Keras layers.

    Call it before loading a saved model. Raises BuildError, saying what to install, if the ops
    cannot be built.
    """
    _register_layers()  # Keras may have been out of reach when the ops were loaded.
    loaded_ops()
    # A saved model holds the ops themselves, so nothing can stand in for them there.
    if _has_gpu_without_kernels():
        _warn_once(_lacking_gpu_kernels())


def require_native_ops() -> None:
    """As load(), but also raises if there is a GPU that the ops have no kernels for."""
    loaded_ops()
    if _has_gpu_without_kernels():
        raise BuildError(f"the native ops have no GPU kernels: {_why_no_gpu_kernels}")


def assume_xla() -> None:
    """For a process whose every call is compiled. The lowering needs no GPU kernels.

    A trace cannot tell: one that is made under XLA is reused outside it.
    """
    global _is_all_xla
    _is_all_xla = True


def loaded_ops() -> Any:
    global _ops, _failure
    with _lock:
        if _ops is None:
            _register_layers()  # They also run on the fallback, so they come first.
            try:
                _ops = _load_library()
            except BuildError as error:
                _failure = error
                raise
        return _ops


def native_ops(x: tf.Tensor) -> Any:
    """The raw ops; or None, after one warning, if they cannot run where `x` will be processed."""
    if stock_ops_only.get():
        return None
    if _ops is None:
        with _lock:
            if _failure is None:
                with contextlib.suppress(BuildError):
                    loaded_ops()
            if _ops is None:
                _warn_once(f"the native ops are not available: {_failure}")
                return None
    # TensorFlow would copy the tensors to the CPU and back for a CPU-only op, and say nothing.
    lacks_kernels = _why_no_gpu_kernels and not _is_all_xla and _sees_gpu()
    if lacks_kernels and "CPU" not in tf.identity(x).device.upper():
        _warn_once(_lacking_gpu_kernels())
        return None
    return _ops


def direct_norms() -> DirectNorms | None:
    """For a caller to whom native_ops has just given the ops."""
    return _direct


def _register_layers() -> None:
    with contextlib.suppress(ImportError):  # The ops need no Keras.
        importlib.import_module("normcheck.impl._layers")


def _load_library() -> Any:
    global _direct, _why_no_gpu_kernels
    build = Build()
    path = build.library()
    _why_no_gpu_kernels = build.why_no_gpu_kernels
    # The gradients come first: a saved model may use the ops without any call to normcheck.
    for module in ("_norm_gradients", "_reductions"):
        importlib.import_module(f"normcheck.impl.{module}")
    with contextlib.suppress(ImportError, AttributeError):  # A private API; else a map loops.
        importlib.import_module("normcheck.impl._norm_batching")
    try:
        ops = tf.load_op_library(str(path))
    except tf.errors.OpError as error:
        message = f"TensorFlow cannot load {path}: {error.message}"
        if "version `GLIBCXX_" in message or "version `CXXABI_" in message:
            message += (
                "\nThe compiler is newer than the libstdc++ that this Python loads. "
                "Upgrade that library, or point CXX at an older compiler."
            )
        if "failed to map segment" in message:
            message += "\nIf that disk is mounted noexec, set XDG_CACHE_HOME to another."
        raise BuildError(message) from None
    with contextlib.suppress(AttributeError):  # The ops do the same work, a little later.
        _direct = DirectNorms(path, ops)
    return ops


def _has_gpu_without_kernels() -> bool:
    # Not cached: after load(), and until its first op, a program may still hide its GPUs.
    return bool(_why_no_gpu_kernels and tf.config.get_visible_devices("GPU"))


def _lacking_gpu_kernels() -> str:
    return (
        "the native ops have no GPU kernels (in a saved model that holds them, they run on the "
        f"CPU): {_why_no_gpu_kernels}"
    )


@functools.cache
def _sees_gpu() -> bool:
    return bool(tf.config.get_visible_devices("GPU"))


@functools.cache
def _warn_once(reason: str) -> None:
    warnings.warn(
        f"normcheck uses plain TensorFlow ops, which are slower and meet only level standard, "
        f"because {reason}",
        RuntimeWarning,
        stacklevel=_level_of_the_caller(),
    )


def _level_of_the_caller() -> int:
    """The stacklevel of the first frame outside this package, for the function that asks."""
    level, frame = 1, sys._getframe(1)
    while frame.f_back and frame.f_globals.get("__name__", "").startswith("normcheck.impl"):
        level, frame = level + 1, frame.f_back
    return level
