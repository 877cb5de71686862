"""What this machine has: cores, memory and GPUs."""

import contextlib
import os
import platform
import re
import subprocess
import sys
from pathlib import Path

from normcheck.suites._settings import InputError

# Run in a process of its own, since a process that has touched the driver cannot safely fork.
_COUNT_GPUS = """
import ctypes
driver, count = ctypes.CDLL("libcuda.so.1"), ctypes.c_int()
if driver.cuInit(0) == 0 and driver.cuDeviceGetCount(ctypes.byref(count)) == 0:
    print(count.value)
"""


def cores() -> int:
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1


def hardware() -> str:
    found = re.search(r"^model name\s*: (.+)", _read("/proc/cpuinfo"), re.MULTILINE)
    return f"{found[1] if found else platform.machine()}, {cores()} cores"


def free_memory() -> float:
    """In bytes, within the container's limit if there is one; infinite if unknown."""
    found = re.search(r"MemAvailable:\s*(\d+) kB", _read("/proc/meminfo"))
    free = int(found[1]) * 1024 if found else float("inf")
    limit = _read("/sys/fs/cgroup/memory.max").strip()
    used = re.search(r"^anon (\d+)", _read("/sys/fs/cgroup/memory.stat"), re.MULTILINE)
    return min(free, int(limit) - int(used[1])) if limit.isdigit() and used else free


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


def _read(path: str) -> str:
    with contextlib.suppress(OSError):
        return Path(path).read_text()
    return ""
