"""The two CUDA candidates, through the command line and with no TensorFlow to import."""

import csv

from normcheck.impl import _cuda_build
from normcheck.impl._toolchain import find_compiler
from tests.cuda.support import hiding, kernels_in, launches_in, python


def test_the_emulated_kernels_conform_at_strict_and_every_one_is_reached(tmp_path):
    log, out = tmp_path / "launches", tmp_path / "out"
    done = python(
        *("-m", "normcheck", "run", "cuda-emulated", "--level", "strict", "--out", out),
        NORMCHECK_EMULATOR_LOG=log,
        PYTHONPATH=hiding(tmp_path, "tensorflow", "torch"),
    )
    assert done.returncode == 0, done.stdout + done.stderr
    with (out / "results.csv").open() as results:
        assert {row["status"] for row in csv.DictReader(results)} == {"passed"}
    assert "cuda-emulated (emulated)" in (out / "summary.md").read_text()

    launches = launches_in(log)
    library = _cuda_build.for_emulation(find_compiler()).library()
    assert {name for name, _ in launches} == kernels_in(library)
    # Teams within a warp share a block of 128; larger ones are a block, of any number of warps.
    for kernel in ("ForwardKernel", "HeldBackwardKernel"):
        sizes = {size for name, size in launches if kernel in name}
        assert sizes >= {64, 96, 128, 512}, kernel


def test_cuda_is_never_run_on_the_cpu(tmp_path):
    for device in ("cpu", "gpu"):
        command = ("-m", "normcheck", "run", "cuda", "--device", device, "--out", tmp_path)
        done = python(*command, CUDA_VISIBLE_DEVICES="")
        assert done.returncode == 2
        assert "GPU" in done.stderr or "torch" in done.stderr
