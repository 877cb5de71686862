"""Asks NVIDIA's driver what it can run. No context is created, and no device memory is taken."""

import ctypes
from dataclasses import dataclass

from normcheck.impl._toolchain import BuildError

_CAPABILITY_MAJOR, _CAPABILITY_MINOR = 75, 76  # CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_*


@dataclass(frozen=True)
class Driver:
    cuda_major: int
    """The newest major version of CUDA whose programs it runs."""
    architectures: tuple[int, ...]
    """Of the visible GPUs, such as 90 for compute capability 9.0."""


def find_driver() -> Driver:
    try:
        library = ctypes.CDLL("libcuda.so.1")
    except OSError:
        raise BuildError("no GPU was found: NVIDIA's driver is not installed") from None

    def ask(function: str, *arguments: int) -> int:
        answer = ctypes.c_int()
        if status := getattr(library, function)(ctypes.byref(answer), *arguments):
            raise BuildError(f"no GPU is usable: {function} returned CUDA error {status}")
        return answer.value

    if status := library.cuInit(0):
        raise BuildError(f"no GPU was found: cuInit returned CUDA error {status}")
    devices = [ask("cuDeviceGet", ordinal) for ordinal in range(ask("cuDeviceGetCount"))]
    if not devices:
        raise BuildError("no GPU was found: the driver lists none")
    architectures = {
        10 * ask("cuDeviceGetAttribute", _CAPABILITY_MAJOR, device)
        + ask("cuDeviceGetAttribute", _CAPABILITY_MINOR, device)
        for device in devices
    }
    return Driver(ask("cuDriverGetVersion") // 1000, tuple(sorted(architectures)))
