"""Compiles the ops for the installed TensorFlow, this CPU and any GPUs, once."""

import re
from dataclasses import replace
from pathlib import Path

import tensorflow as tf

from normcheck.impl import _cuda_build, _cuda_toolchain
from normcheck.impl._recipe import KERNELS, Recipe, Unit, require_linux
from normcheck.impl._toolchain import BuildError, find_compiler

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
# On Zen 3, a reduction's short loops are a tenth slower if they straddle two cache lines.
_FLAGS_BY_FILE = {"reduce.cc": ("-falign-loops=64",)}

_GPU_OPS = "tf/gpu_ops.cc"


class Build:
    def __init__(self) -> None:
        require_linux("the native ops")
        if tuple(map(int, re.findall(r"\d+", tf.__version__)[:2])) < _OLDEST_TENSORFLOW:
            raise BuildError(
                f"the native ops need TensorFlow 2.21 or later, and this is {tf.__version__}. "
                "Run: pip install --upgrade tensorflow"
            )
        self.compiler = find_compiler()
        self._without_gpu = self._recipe = self._cpu_recipe()
        self.why_no_gpu_kernels: str | None = "TensorFlow finds no GPU"
        if _cuda_toolchain.chosen_architectures() or tf.config.list_physical_devices("GPU"):
            try:
                self._recipe, self.why_no_gpu_kernels = self._gpu_recipe(), None
            except BuildError as error:
                self.why_no_gpu_kernels = str(error)

    def cached(self) -> Path | None:
        return self._recipe.cached()

    def library(self) -> Path:
        """The path of the library, which is built first if the cache lacks it."""
        try:
            return self._recipe.library()
        except BuildError as error:
            if self._recipe is self._without_gpu:
                raise
            # An nvcc that fails must not cost the CPU kernels and the XLA lowering too.
            self._recipe, self.why_no_gpu_kernels = self._without_gpu, str(error)
            return self._recipe.library()

    def _cpu_recipe(self) -> Recipe:
        abi = [flag for flag in tf.sysconfig.get_compile_flags() if "_GLIBCXX_" in flag]
        kernel_flags = (*_KERNEL_FLAGS, *abi, f"-I{_highway()}")
        # In reverse order xla_ops.cc, much the slowest, starts first.
        ops = sorted(set(KERNELS.glob("tf/*.cc")) - {KERNELS / _GPU_OPS}, reverse=True)
        units = [self._unit(path, _op_flags()) for path in ops]
        units += [
            self._unit(path, kernel_flags + _FLAGS_BY_FILE.get(path.name, ()))
            for path in sorted(KERNELS.glob("cpu/*.cc"))
        ]
        title = f"the fused ops for TensorFlow {tf.__version__} and {self.compiler.simd_target}"
        link_flags = [*tf.sysconfig.get_link_flags(), "-l:libtensorflow_cc.so.2"]
        return Recipe("ops", title, self.compiler, units, link_flags)

    def _gpu_recipe(self) -> Recipe:
        cpu, launchers = self._without_gpu, _cuda_build.for_gpu(self.compiler)
        return replace(
            cpu,
            title=f"{cpu.title}, with {launchers.title},",
            units=[*cpu.units, *launchers.units, self._unit(KERNELS / _GPU_OPS, _op_flags())],
            link_flags=[*cpu.link_flags, *launchers.link_flags],
        )

    def _unit(self, source: Path, flags: tuple[str, ...]) -> Unit:
        compiler = self.compiler
        platform = (compiler.macros, tf.__version__, tf.version.GIT_VERSION, _tensorflow_stamp())
        # TensorFlow is built with NDEBUG, which changes the layout of some of its classes.
        command = (*compiler.command, "-fPIC", "-DNDEBUG", *flags, *compiler.flags)
        return Unit(source, command, platform, KERNELS)


def _op_flags() -> tuple[str, ...]:
    includes = (f"-I{_external(name)}" for name in ("highwayhash", "farmhash_archive/src"))
    return (*tf.sysconfig.get_compile_flags(), "-O1", "-w", *includes)


def _highway() -> Path:
    """Its folder is com_google_highway in TensorFlow 2.21, and highway in 2.22."""
    header = min(_external("").glob("*/hwy/highway.h"), default=None)
    if header is None:
        raise BuildError(
            f"TensorFlow {tf.__version__} has no hwy/highway.h in a folder of {_external('')}. "
            "Install the tensorflow wheel that pip offers."
        )
    return header.parent.parent


def _external(name: str) -> Path:
    return Path(tf.sysconfig.get_include()) / "external" / name


def _tensorflow_stamp() -> str:
    """Tells apart builds of one version, such as the CPU and the CUDA wheel."""
    libraries = sorted(Path(tf.sysconfig.get_lib()).glob("libtensorflow_*.so*"))
    return repr([path.stat().st_size for path in libraries]) + tf.version.COMPILER_VERSION
