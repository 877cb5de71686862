"""Where a timed process's threads start a request. Once it has started, all are free to move."""

import contextlib
import os
import sys
from collections.abc import Iterator


def move_to(core: int) -> None:
    """Moves this thread to that one of its cores, counted round."""
    if sys.platform == "linux":
        with contextlib.suppress(OSError), _kept_to(0, {_cpu(0, core)}):  # A sandbox may forbid it.
            pass


@contextlib.contextmanager
def left_to_main_thread(pid: int, core: int | None) -> Iterator[None]:
    """Keeps a process's other threads off that one of its cores, unless it is their only one.

    Linux tends to wake a thread where it last ran. So a pool's thread that thaws on its caller's
    core shares that for some milliseconds, which can be a whole round, while another core is idle.
    """
    with contextlib.ExitStack() as stack:
        if core is not None and sys.platform == "linux":
            with contextlib.suppress(OSError):  # The process may have died.
                cpu = _cpu(pid, core)
                for thread in {*map(int, os.listdir(f"/proc/{pid}/task"))} - {pid}:
                    with contextlib.suppress(OSError):
                        stack.enter_context(_kept_to(thread, os.sched_getaffinity(thread) - {cpu}))
        yield


def _cpu(thread: int, core: int) -> int:
    allowed = sorted(os.sched_getaffinity(thread))
    return allowed[core % len(allowed)]


@contextlib.contextmanager
def _kept_to(thread: int, cpus: set[int]) -> Iterator[None]:
    """Raises OSError if there are no such cores or no such thread."""
    usual = os.sched_getaffinity(thread)
    os.sched_setaffinity(thread, cpus)
    try:
        yield
    finally:
        with contextlib.suppress(OSError):  # The thread may have ended.
            os.sched_setaffinity(thread, usual)
