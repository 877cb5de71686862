"""The two builds of the CUDA source: by nvcc for GPUs, and by the host compiler for emulation."""

import os
from collections.abc import Sequence
from pathlib import Path

from normcheck.impl._cuda_toolchain import find_nvcc
from normcheck.impl._recipe import KERNELS, Recipe, Unit, require_linux
from normcheck.impl._toolchain import Compiler

_NVCC_VARIABLES = ("NVCC_PREPEND_FLAGS", "NVCC_APPEND_FLAGS", "NVCC_CCBIN")

# Both builds fuse a multiplication and an addition only where the source says fma, so that a row
# rounds alike in every kernel, and the emulation rounds as the GPU does.
_NVCC_FLAGS = ("-std=c++17", "-O3", "--fmad=false", "-lineinfo", "-Xcompiler=-fPIC")
_EMULATION_FLAGS = (
    *("-std=c++17", "-O2", "-ffp-contract=off", "-fPIC", "-DNORMCHECK_EMULATED"),
    *("-fno-math-errno", "-fno-strict-aliasing", "-fno-semantic-interposition"),
)


def for_gpu(compiler: Compiler) -> Recipe:
    require_linux("the CUDA kernels")
    nvcc = find_nvcc()
    command = [nvcc.path, *_NVCC_FLAGS, *nvcc.target_flags]
    if len(compiler.command) == 1 and not os.environ.get("NVCC_CCBIN"):
        command += ["-ccbin", *compiler.command]
    platform = (nvcc.version, compiler.macros, *(os.environ.get(v, "") for v in _NVCC_VARIABLES))
    units = [Unit(source, command, platform) for source in _sources(KERNELS)]
    # A private copy of the runtime cannot clash with the version that TensorFlow or PyTorch loads.
    runtime = ("-lcudart_static", "-Wl,--exclude-libs,libcudart_static.a", "-ldl", "-lrt")
    link_flags = [*(f"-L{folder}" for folder in nvcc.library_folders), *runtime, "-lpthread"]
    title = "the CUDA kernels for " + ", ".join(f"sm_{n}" for n in nvcc.architectures)
    return Recipe("cuda", title, compiler, units, link_flags)


def for_emulation(
    compiler: Compiler, root: Path = KERNELS, sources: Sequence[Path] | None = None
) -> Recipe:
    """The emulator with the CUDA source under `root`, or with other `sources`."""
    require_linux("the emulated CUDA kernels")
    command = (*compiler.command, *_EMULATION_FLAGS, *compiler.flags, "-x", "c++")
    paths = [*(sources or _sources(root)), *sorted(root.glob("cuda/emulator/*.cc"))]
    units = [Unit(path, command, [compiler.macros], root) for path in paths]
    return Recipe("cuda-emulated", "the emulated CUDA kernels", compiler, units, ["-ldl"])


def _sources(root: Path) -> list[Path]:
    return sorted(root.glob("cuda/*.cu"))
