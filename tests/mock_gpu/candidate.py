"""`fused`, with the emulated kernels in place of nvcc's. It needs the mock driver."""

from dataclasses import replace
from pathlib import Path

from normcheck.impl import _cuda_build
from normcheck.impl._recipe import KERNELS, Unit

EMULATED = True
HERE = Path(__file__).resolve().parent


def _for_the_mock(compiler):
    recipe = _cuda_build.for_emulation(compiler)
    command = (*compiler.command, "-std=c++17", "-fPIC")
    header = (HERE / "driver.h").read_text()
    wraps = [f"-Wl,--wrap=normcheck_cuda_{name}" for name in ("forward", "backward", "summary")]
    return replace(
        recipe,
        units=[*recipe.units, Unit(HERE / "launchers.cc", command, [header], KERNELS)],
        link_flags=[*recipe.link_flags, *wraps],
    )


_cuda_build.for_gpu = _for_the_mock

from normcheck.suites.candidates.fused import *  # noqa: E402, F403
