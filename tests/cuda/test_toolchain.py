"""The choice of nvcc and architecture, against stand-ins for the driver and for nvcc."""

import ctypes
import sys

import pytest

from normcheck.impl import _cuda_driver, _cuda_toolchain
from normcheck.impl._cuda_driver import Driver
from normcheck.impl._toolchain import BuildError, find_compiler, run
from tests.cuda.support import script

# Compiled against the real header, so the attribute numbers and the signatures are NVIDIA's.
DRIVER = """
#include <cuda.h>
CUresult cuInit(unsigned) { return CUDA_SUCCESS; }
CUresult cuDriverGetVersion(int* version) { *version = 12080; return CUDA_SUCCESS; }
CUresult cuDeviceGetCount(int* count) { *count = 3; return CUDA_SUCCESS; }
CUresult cuDeviceGet(CUdevice* device, int ordinal) { *device = 10 + ordinal; return CUDA_SUCCESS; }
CUresult cuDeviceGetAttribute(int* value, CUdevice_attribute attribute, CUdevice device) {
  if (device < 10) return CUDA_ERROR_INVALID_DEVICE;
  if (attribute == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR) *value = device == 11 ? 8 : 12;
  if (attribute == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR) *value = device == 11 ? 6 : 0;
  return CUDA_SUCCESS;
}
"""


def fake_nvcc(path, version, architectures=(75, 80, 90)):
    listed = " ".join(f"compute_{n}" for n in architectures)
    return script(path, f'echo "release, V{version}" {listed}')


@pytest.fixture
def machine(monkeypatch, tmp_path):
    def set_up(cuda_major, architectures, *versions):
        for variable in ("NORMCHECK_CUDA_ARCHS", "CUDACXX"):
            monkeypatch.delenv(variable, raising=False)
        paths = [fake_nvcc(tmp_path / version / "nvcc", version) for version in versions]
        monkeypatch.setattr(_cuda_toolchain, "_usual_places", lambda: paths)
        driver = Driver(cuda_major, architectures)
        monkeypatch.setattr(_cuda_toolchain, "find_driver", lambda: driver)

    return set_up


def test_the_driver_is_asked_for_every_gpu(nvcc, tmp_path, monkeypatch):
    source, library = tmp_path / "driver.cc", str(tmp_path / "driver.so")
    source.write_text(DRIVER)
    run([nvcc, "-Xcompiler=-fPIC", "-c", str(source), "-o", f"{source}.o"])
    run([*find_compiler().command, "-shared", f"{source}.o", "-o", library])
    loaded = ctypes.CDLL(library)
    monkeypatch.setattr(ctypes, "CDLL", lambda name: loaded)
    assert _cuda_driver.find_driver() == Driver(12, (86, 120))


def test_each_gpu_gets_its_own_code_and_an_unknown_one_gets_ptx(machine):
    machine(13, (80, 120), "12.4.1")
    assert _cuda_toolchain.find_nvcc().target_flags == (
        "-gencode=arch=compute_80,code=sm_80",
        "-gencode=arch=compute_90,code=compute_90",
    )


def test_an_nvcc_too_new_for_the_driver_is_passed_over(machine):
    machine(12, (90,), "13.0.88", "12.8.1")
    assert _cuda_toolchain.find_nvcc().version == "12.8.1"


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ((12, (90,), "13.0.88"), "is of CUDA 13.0.88, but the driver is for CUDA 12"),
        ((13, (70,), "13.0.88"), "cannot compile for sm_70"),
        ((13, (90,), "11.8.0"), "12 or later is needed"),
        ((13, (90,), "unknown"), "does not report a version"),
        ((13, (90,)), r"none was found.*normcheck\[cuda\]"),
    ],
)
def test_an_unusable_nvcc_is_explained(machine, setting, message):
    machine(*setting)
    with pytest.raises(BuildError, match=message):
        _cuda_toolchain.find_nvcc()


@pytest.mark.parametrize(
    ("variable", "value"), [("CUDACXX", "no-such-nvcc"), ("NORMCHECK_CUDA_ARCHS", "9.0")]
)
def test_a_bad_setting_is_not_ignored(machine, monkeypatch, variable, value):
    machine(13, (90,), "13.0.88")
    monkeypatch.setenv(variable, value)
    with pytest.raises(BuildError, match=f"{variable} is '{value}'"):
        _cuda_toolchain.find_nvcc()


def test_the_nvcc_of_the_cuda_extra_is_found(tmp_path, monkeypatch):
    path = fake_nvcc(tmp_path / "nvidia/cu13/bin/nvcc", "13.0.88")
    monkeypatch.delenv("CUDACXX", raising=False)
    monkeypatch.setattr(sys, "path", [str(tmp_path), *sys.path])
    assert path in _cuda_toolchain.installed_nvccs()
