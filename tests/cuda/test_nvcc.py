"""nvcc compiles the kernels without spills, and they link into both libraries. None is run."""

import json
import re

import pytest

from normcheck.impl import _cuda_build
from normcheck.impl._recipe import KERNELS
from normcheck.impl._toolchain import BuildError, find_compiler, run
from tests.cuda.support import kernels_in, python

NO_SPILLS = "-Xptxas=--warn-on-spills,--warn-on-local-memory-usage,--warning-as-error"

SPILLS = """
__global__ void __launch_bounds__(1024, 2) Spills(volatile float* memory) {
  float held[64];
  for (int k = 0; k < 64; ++k) held[k] = memory[k];
  for (int k = 0; k < 64; ++k) memory[k] = held[63 - k];
}
"""

WITHOUT_DEVICE = """
import contextlib
import numpy as np
from normcheck.impl import _cuda_build, _cuda_emulator, _cuda_launchers, _toolchain

class OnHostMemory(_cuda_emulator.EmulatedLaunchers):
    def _stream(self, inputs, outputs):
        return contextlib.nullcontext(None)

launchers = OnHostMemory(_cuda_build.for_gpu(_toolchain.find_compiler()).library())
x = np.ones((2, 8))
calls = {"rms_norm": (x, None, 0), "rms_norm_grad": (x, x, None, 0), "reduce": (x, "sum", False)}
for name, arguments in calls.items():
    try:
        getattr(launchers, name)(*arguments)
    except _cuda_launchers.LaunchError as error:
        print(str(error).partition("failed: ")[2])
"""

LIST_KERNELS = """
import json
import tensorflow as tf
from tensorflow.python.framework import kernels
from normcheck import impl

impl.load()
with tf.device("CPU"):
    assert impl.reduce([3.0, 4.0], "l2") == 5
print(json.dumps({
    kernel.op: list(kernel.host_memory_arg)
    for kernel in kernels.get_all_registered_kernels().kernel
    if kernel.op.startswith("Normcheck") and kernel.device_type == "GPU"
}))
"""


@pytest.fixture(autouse=True)
def _strict_build(nvcc, monkeypatch):
    monkeypatch.setenv("NORMCHECK_CUDA_ARCHS", "80,90")
    monkeypatch.setenv("NVCC_APPEND_FLAGS", f"{NO_SPILLS} -Werror=all-warnings")


def test_a_spill_fails_this_build(nvcc, tmp_path):
    (tmp_path / "spills.cu").write_text(SPILLS)
    with pytest.raises(BuildError, match="spill"):
        run([nvcc, "-arch=sm_90", "-cubin", str(tmp_path / "spills.cu"), "-o", str(tmp_path / "o")])


def test_every_emulated_kernel_compiles_for_sm_80_and_sm_90():
    compiler = find_compiler()
    built = _cuda_build.for_gpu(compiler).library().read_bytes().decode("latin-1")
    compiled = set(re.findall(r"\.text\.(_ZN9normcheck4cuda\w+Kernel\w+)", built))
    assert compiled == kernels_in(_cuda_build.for_emulation(compiler).library())
    assert set(re.findall(r"-arch sm_(\d+)", built)) == {"80", "90"}


def test_held_rows_are_written_in_whole_vectors(nvcc):
    source = KERNELS / "cuda/norm_backward.cu"
    ptx = run([nvcc, "-std=c++17", "-arch=sm_90", "-ptx", f"-I{KERNELS}", str(source), "-o", "-"])
    name = r"\w+HeldBackwardKernel\w+AccessE0"
    held = [entry for entry in ptx.split(".entry ") if re.match(name, entry)]
    assert len(held) == 8
    stores = {store for entry in held for store in re.findall(r"\bst\.global\S*", entry)}
    assert {store for store in stores if not re.search(r"v4\.\w32|v2\.\w64", store)} == set()
    assert stores


def test_a_launch_without_a_device_reports_cudas_error():
    done = python("-c", WITHOUT_DEVICE, CUDA_VISIBLE_DEVICES="")
    assert done.returncode == 0, done.stderr
    assert all("CUDA" in line for line in done.stdout.splitlines())
    assert len(done.stdout.splitlines()) == 3


def test_tensorflow_loads_and_lists_the_gpu_kernels():
    done = python("-c", LIST_KERNELS)
    assert done.returncode == 0, done.stderr
    norms = [f"Normcheck{norm}Norm{way}" for norm in ("Layer", "Rms") for way in ("", "Grad")]
    expected = {name: ["epsilon"] for name in norms}
    expected |= {"NormcheckReduce": [], "NormcheckSummarize": []}
    assert json.loads(done.stdout) == expected, done.stderr
