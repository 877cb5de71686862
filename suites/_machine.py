"""What this machine has: cores, memory and GPUs."""

import contextlib
import os
import platform
import random
import re
import subprocess
import sys
from pathlib import Path

from normcheck.suites import _container
from normcheck.suites._settings import InputError

# Run in a process of its own, since a process that has touched the driver cannot safely fork.
_COUNT_GPUS = """
import ctypes
driver, count = ctypes.CDLL("libcuda.so.1"), ctypes.c_int()
if driver.cuInit(0) == 0 and driver.cuDeviceGetCount(ctypes.byref(count)) == 0:
    print(count.value)
"""

# Jobs that share a host would crowd its first cores, if each took those.
_PLACE = random.SystemRandom().random()


def visible_cores() -> int:
    """How many threads a pool takes by default."""
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1


def cores() -> int:
    """How many threads can keep running. Beyond a CPU quota, all are stopped for a while."""
    return max(1, int(min(visible_cores(), _container.cpu_quota())))


def confine(pid: int, count: int) -> None:
    """Keeps a process to so many cores, the same ones for every process."""
    if count < visible_cores() and sys.platform == "linux":
        allowed = sorted(os.sched_getaffinity(0))
        first = count * int(_PLACE * (len(allowed) // count))
        with contextlib.suppress(OSError):  # A sandbox may forbid it.
            os.sched_setaffinity(pid, allowed[first : first + count])


def hardware() -> str:
    found = re.search(r"^model name\s*: (.+)", _container.read(Path("/proc/cpuinfo")), re.MULTILINE)
    return f"{found[1] if found else platform.machine()}, {cores()} cores"


def free_memory() -> float:
    """In bytes, within the container's limit if there is one; infinite if unknown."""
    found = re.search(r"MemAvailable:\s*(\d+) kB", _container.read(Path("/proc/meminfo")))
    return min(int(found[1]) * 1024 if found else float("inf"), _container.free_memory())


def gpus() -> list[str]:
    """The value of CUDA_VISIBLE_DEVICES that selects each usable GPU."""
    probe = subprocess.run(
        [sys.executable, "-I", "-c", _COUNT_GPUS], capture_output=True, text=True
    )
    count = int(probe.stdout.strip() or 0)
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    return visible.split(",")[:count] if visible else [str(index) for index in range(count)]


def gpus_for(device: str) -> list[str]:
    """None for the CPU. Raises InputError rather than fall back to it."""
    found = gpus() if device == "gpu" else []
    if device == "gpu" and not found:
        raise InputError("--device gpu was given, but no GPU was found")
    return found
