import importlib.util
import os
from pathlib import Path

import pytest

from normcheck.impl._toolchain import find_compiler, run

# TensorFlow offers a GPU only if all of these load.
LIBRARIES = (
    *("cudart.so.12", "cublas.so.12", "cublasLt.so.12", "cudnn.so.9", "cufft.so.11"),
    *("curand.so.10", "cusolver.so.11", "cusparse.so.12", "nvidia-ml.so.1"),
)


@pytest.fixture(scope="session")
def driver(tmp_path_factory):
    tensorflow = Path(importlib.util.find_spec("tensorflow").origin).parent
    headers = tensorflow / "include/third_party/gpus/cuda/include"
    if not (headers / "cuda.h").exists():
        pytest.skip("this build of TensorFlow has no CUDA")
    built = tmp_path_factory.mktemp("driver") / "libcuda.so.1"
    flags = ["-std=c++17", "-shared", "-fPIC", "-Wl,-Bsymbolic", "-isystem", str(headers)]
    source = Path(__file__).with_name("driver.cc")
    run([*find_compiler().command, *flags, str(source), "-o", str(built)])
    for name in LIBRARIES:
        built.with_name(f"lib{name}").symlink_to(built)
    return built


@pytest.fixture(autouse=True)
def _two_mock_gpus(driver, monkeypatch):
    """For the processes that a test starts."""
    for name, first in (("LD_LIBRARY_PATH", driver.parent), ("LD_PRELOAD", driver)):
        monkeypatch.setenv(name, os.pathsep.join(filter(None, [str(first), os.environ.get(name)])))
    monkeypatch.setenv("TF_FORCE_GPU_ALLOW_GROWTH", "true")
    for name in ("CUDA_VISIBLE_DEVICES", "NORMCHECK_CUDA_ARCHS"):
        monkeypatch.delenv(name, raising=False)
