"""The limits of this process's control groups, version 1 or 2. A container sees every core and all
the memory of its host, whatever share of them it may use."""

import contextlib
import math
import re
from collections.abc import Iterator
from pathlib import Path

MEMBERSHIP = Path("/proc/self/cgroup")
MOUNTS = Path("/sys/fs/cgroup")


def cpu_quota() -> float:
    """In cores; infinite if there is none."""
    quotas = [math.inf]
    for group in _groups("cpu"):
        words = read(group / "cpu.max") or " ".join(
            read(group / name) for name in ("cpu.cfs_quota_us", "cpu.cfs_period_us")
        )
        if found := re.fullmatch(r"(\d+)\s+([1-9]\d*)\s*", words):  # None is "max", or -1.
            quotas.append(int(found[1]) / int(found[2]))
    return min(quotas)


def free_memory() -> float:
    """In bytes; infinite if there is no limit. Cached files count as free."""
    free = [math.inf]
    for group in _groups("memory"):
        limit = (read(group / "memory.max") or read(group / "memory.limit_in_bytes")).strip()
        used = re.search(r"^(?:anon|total_rss) (\d+)", read(group / "memory.stat"), re.MULTILINE)
        if limit.isdigit() and used:
            free.append(int(limit) - int(used[1]))
    return min(free)


def read(path: Path) -> str:
    """Empty if the system has no such file."""
    with contextlib.suppress(OSError):
        return path.read_text(errors="surrogateescape")
    return ""


def _groups(controller: str) -> Iterator[Path]:
    """Our own group and those above it. A container may have its own mounted as the topmost."""
    for controllers, path in re.findall(r"^\d+:([^:\n]*):/(.*)", read(MEMBERSHIP), re.MULTILINE):
        if not controllers or controller in controllers.split(","):
            mount = MOUNTS / controller if controllers else MOUNTS
            yield from (mount / group for group in (Path(path), *Path(path).parents))
