"""Compiles the kernels for the installed TensorFlow and this CPU, once."""

import os
import re
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import tensorflow as tf

from normcheck.impl._cache import Cache, digest
from normcheck.impl._toolchain import BuildError, Compiler, find_compiler, run

KERNELS = Path(__file__).resolve().parent / "kernels"

_OLDEST_TENSORFLOW = (2, 21)  # The first to ship Highway's headers.

_KERNEL_FLAGS = (
    "-std=c++17",
    "-O3",
    "-fno-math-errno",
    "-ffp-contract=off",  # A row must round alike in every loop that the compiler makes of it.
    "-DHWY_COMPILE_ONLY_STATIC",
    "-DHWY_DISABLE_PCLMUL_AES",
    "-DHWY_DISABLED_TARGETS=HWY_ALL_SVE",  # Vectors of unknown size cannot be class members.
)


@dataclass(frozen=True)
class _Unit:
    """One source file, with everything else that decides its object code."""

    source: Path
    command: tuple[str, ...]
    name: str


class Build:
    def __init__(self) -> None:
        if sys.platform != "linux":
            raise BuildError(f"the native ops are built on Linux only, and this is {sys.platform}")
        if tuple(map(int, re.findall(r"\d+", tf.__version__)[:2])) < _OLDEST_TENSORFLOW:
            raise BuildError(
                f"the native ops need TensorFlow 2.21 or later, and this is {tf.__version__}. "
                "Run: pip install --upgrade tensorflow"
            )
        self.compiler = find_compiler()
        self._cache = Cache()
        self._units = _units(self.compiler)
        self._link_flags = [*tf.sysconfig.get_link_flags(), "-l:libtensorflow_cc.so.2"]
        self._name = "ops-" + digest(*(unit.name for unit in self._units), *self._link_flags)

    def cached(self) -> Path | None:
        return self._cache.find(self._name, ".so")

    def library(self) -> Path:
        """The path of the library, which is built first if the cache lacks it."""
        try:
            return self.cached() or self._build()
        except OSError as error:
            raise BuildError(
                f"cannot write the build cache {self._cache.folder}: {error}. "
                "Set XDG_CACHE_HOME to a folder that you can write to."
            ) from None

    def _build(self) -> Path:
        with self._cache.workspace(lambda: _say("waiting for another process's build")) as work:
            if built_meanwhile := self.cached():
                return built_meanwhile
            _say(
                f"building the fused ops for TensorFlow {tf.__version__} and "
                f"{self.compiler.simd_target} in {self._cache.folder}; "
                "this happens once, and takes about a minute"
            )
            start = time.monotonic()
            pool = ThreadPoolExecutor(len(os.sched_getaffinity(0)))
            try:
                objects = list(pool.map(lambda unit: self._compile(unit, work), self._units))
            finally:
                pool.shutdown(cancel_futures=True)
            product = work / "ops.so"
            link = [*self.compiler.command, *self.compiler.flags, "-shared", "-o", str(product)]
            run([*link, *map(str, objects), *self._link_flags])
            _say(f"built in {time.monotonic() - start:.0f} s")
            return self._cache.publish(product, self._name)

    def _compile(self, unit: _Unit, work: Path) -> Path:
        if found := self._cache.find(unit.name, ".o"):
            return found
        _say(f"compiling {unit.source.relative_to(KERNELS)}")
        product = work / f"{unit.name}.o"
        run([*unit.command, f"-I{KERNELS}", "-c", str(unit.source), "-o", str(product)])
        return self._cache.publish(product, unit.name)


def _units(compiler: Compiler) -> list[_Unit]:
    external = Path(tf.sysconfig.get_include()) / "external"
    abi = [flag for flag in tf.sysconfig.get_compile_flags() if "_GLIBCXX_" in flag]
    kernel_flags = (*_KERNEL_FLAGS, *abi, f"-I{external / 'highway'}")
    op_flags = (
        *tf.sysconfig.get_compile_flags(),
        *("-O1", "-w", f"-I{external / 'highwayhash'}", f"-I{external / 'farmhash_archive/src'}"),
    )
    platform = (compiler.macros, tf.__version__, tf.version.GIT_VERSION, _tensorflow_stamp())

    def unit(source: Path, flags: tuple[str, ...]) -> _Unit:
        # TensorFlow is built with NDEBUG, which changes the layout of some of its classes.
        command = (*compiler.command, "-fPIC", "-DNDEBUG", *flags, *compiler.flags)
        texts = (path.read_bytes() for path in sorted(_with_includes(source, set())))
        return _Unit(source, command, f"{source.stem}-{digest(*platform, *command, *texts)}")

    # In reverse order xla_ops.cc, much the slowest, starts first.
    return [unit(path, op_flags) for path in sorted(KERNELS.glob("tf/*.cc"), reverse=True)] + [
        unit(path, kernel_flags) for path in sorted(KERNELS.glob("cpu/*.cc"))
    ]


def _tensorflow_stamp() -> str:
    """Tells apart builds of one version, such as the CPU and the CUDA wheel."""
    libraries = sorted(Path(tf.sysconfig.get_lib()).glob("libtensorflow_*.so*"))
    return repr([path.stat().st_size for path in libraries]) + tf.version.COMPILER_VERSION


def _with_includes(source: Path, seen: set[Path]) -> set[Path]:
    seen.add(source)
    for name in re.findall(r'^#include "(.+)"', source.read_text("utf-8"), re.MULTILINE):
        if (KERNELS / name).is_file() and KERNELS / name not in seen:
            _with_includes(KERNELS / name, seen)
    return seen


def _say(message: str) -> None:
    sys.stderr.write(f"normcheck: {message}\n")
    sys.stderr.flush()
