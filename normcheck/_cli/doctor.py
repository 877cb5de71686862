"""normcheck doctor"""

import argparse
import os
import platform
import shutil
from collections.abc import Callable

import normcheck
from normcheck.impl._cache import cache_folder
from normcheck.impl._toolchain import BuildError, find_compiler
from normcheck.suites import _machine


def main(arguments: argparse.Namespace) -> int:
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    lines: dict[str, Callable[[], str]] = {
        "normcheck": lambda: f"{normcheck.__version__}, Python {platform.python_version()}",
        "Hardware": _machine.hardware,
        "TensorFlow": _tensorflow,
        "Compiler": lambda: find_compiler().version,
        "SIMD target": lambda: find_compiler().simd_target,
        "CUDA": _cuda,
        "Cache": _cache,
        "Native ops": _native_ops,
    }
    for label, describe in lines.items():
        try:
            text = describe()
        except (BuildError, ImportError, OSError) as error:
            text = f"not available: {error}"
        print(f"{label + ':':13}{text}", flush=True)
    return 0


def _tensorflow() -> str:
    import tensorflow as tf

    return f"{tf.__version__}, built {'with' if tf.test.is_built_with_cuda() else 'without'} CUDA"


def _cuda() -> str:
    return f"{len(_machine.gpus()) or 'no'} GPUs; nvcc: {shutil.which('nvcc') or 'not found'}"


def _cache() -> str:
    size = sum(path.stat().st_size for path in cache_folder().glob("*") if path.is_file())
    return f"{cache_folder()} ({size / 2**20:.0f} MiB; safe to delete)"


def _native_ops() -> str:
    from normcheck.impl._build import Build

    path = Build().cached()
    return f"built, {path.name}" if path else "not built yet; the first use builds them"
