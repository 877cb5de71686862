"""The child's main program for benchmarks and the gate: it holds one workload, and times it."""

import gc
import importlib.util
import os
import resource
import statistics
import sys
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from normcheck.reference._dtypes import Array
from normcheck.suites import _cores
from normcheck.suites._call import Call
from normcheck.suites._host import caching
from normcheck.suites._host.candidate import Candidate, case_of, has_no_namesake
from normcheck.suites._host.clocks import CpuClock, GpuClock
from normcheck.suites._host.device_tiles import PlacedOnDevice, place
from normcheck.suites._host.frameworks import NotDifferentiableError, may_be_unfinished
from normcheck.suites._host.heap import Heap
from normcheck.suites._host.layouts import Placed
from normcheck.suites._host.runner import snapshot
from normcheck.suites._host.scope import nearest_variants
from normcheck.suites._host.serve import Answer, serve
from normcheck.suites._host.sources import Sources
from normcheck.suites._host.steps import parts, step_for


def main(descriptor: int) -> None:
    serve(descriptor, _load)


def _load(
    spec: str, device: str, paths: tuple[str, ...] = (), own_normcheck: bool = False
) -> tuple[Candidate, Answer]:
    """`paths` come first for imports. With `own_normcheck`, so does a normcheck found there."""
    had_no_namesake = has_no_namesake(spec)
    sys.path[:0] = paths
    if own_normcheck:
        _step_aside()
    sources = Sources()
    candidate = Candidate(spec, device, had_no_namesake)
    bench = _Bench(candidate, sources)

    def answer(do: str, core: int | None, **arguments: Any) -> Any:
        if core is not None:
            _cores.move_to(core)
        return getattr(bench, do)(**arguments)

    return candidate, answer


def _step_aside() -> None:
    """Lets the candidate import another revision of normcheck, while this one keeps timing it."""
    ours = {
        name: sys.modules.pop(name)
        for name in list(sys.modules)
        if name.split(".")[0] == "normcheck"
    }
    if importlib.util.find_spec("normcheck") is None:
        sys.modules.update(ours)


def _page_faults() -> int:
    return resource.getrusage(resource.RUSAGE_SELF).ru_minflt


class _Bench:
    def __init__(self, candidate: Candidate, sources: Sources) -> None:
        self._candidate, self._sources = candidate, sources
        self._clock = GpuClock() if candidate.device == "gpu" else CpuClock()
        self._heap = Heap()
        self.release()

    def release(self) -> None:
        self._placed: dict[str, Placed] = {}
        self._once: Callable[[], float] = lambda: 0.0
        self._faults: list[float] = []
        self._medians: list[float] = []
        self._heap.trim()

    def make_room(self, size: int) -> None:
        self._heap.make_room(size)

    def variants(self, **question: Any) -> list[dict[str, Any] | None]:
        return nearest_variants(self._candidate, **question)

    def prepare(self, call: dict[str, Any], together: bool, refilled: list[str]) -> dict[str, Any]:
        """Places the inputs and makes the first call, which compiles; replies as `check` does.

        The inputs in `refilled` are written again before each call, like those that it overwrites.
        """
        self.release()
        self._refilled = list(dict.fromkeys([*self._candidate.overwrites, *refilled]))
        self._call = given = Call(**call)
        case = case_of(given, self._candidate.device)
        if not all(map(self._candidate.accepts, parts(self._candidate, case, together))):
            return {"declined": True}
        self._step = step_for(self._candidate, given, together)
        self._candidate.get_ready(given, self._step.route)
        self._once = self._time_step
        self._place(list(given.arrays))
        return self.check()

    def prepare_copy(self, size: int) -> None:
        copy = self._clock.copier(size, int(os.environ["OMP_NUM_THREADS"]))
        self._once = lambda: self._clock.time(copy)

    def check(self, call: dict[str, Any] | None = None) -> dict[str, Any]:
        """The outputs of one more call; with `call`, of its values in the same memory."""
        if call:
            self._call = Call(**call)
        self._place(list(self._call.arrays) if call else [])
        try:
            outputs = self._step.run(self._ready())
        except NotDifferentiableError as error:
            return {"not_differentiable": str(error)}
        # As in a timed call: what is not finished after this wait was not timed either.
        self._wait = self._wait_for(outputs)
        self._wait(outputs)
        # The calls before a marked one were watched, and a GPU would have to send its input back.
        placed = () if self._call.marks else self._placed
        watched = [name for name in placed if name not in self._candidate.overwrites]
        return {
            "route": self._step.route,
            "outputs": {name: self._snapshot(name, value) for name, value in outputs.items()},
            "changed": [name for name in watched if self._placed[name].values_changed()],
            "overrun": [],
            "stale": [],
        }

    def lead_of_repeats(self) -> float | None:
        """Comes after the rounds. None unless the kernel caches its result."""
        if "x" in self._refilled or not self._medians:
            return None
        x, lead = self._call.x, None
        others: dict[str, Placed] = {}
        renew, disturb = (partial(self._write, where, "x") for where in (self._placed, others))
        renew(caching.unseen_like(x))
        if caching.is_far_slower(self._once(), statistics.median(self._medians)):
            disturb(x)  # From now on it refills, as `renew` does.
            lead = caching.lead_of_repeats(self._once, x, renew, disturb)
        self._place(["x"])
        return lead

    def round(self, seconds: float) -> list[float]:
        """The time of a call that warms the caches, then of each in about so many seconds."""
        gc.disable()
        try:
            times = [self._once()]
            faults, end = _page_faults(), time.perf_counter() + seconds
            times.append(self._once())
            while time.perf_counter() < end:
                times.append(self._once())
        finally:
            gc.enable()
        self._faults.append((_page_faults() - faults) / (len(times) - 1))
        self._medians.append(statistics.median(times[1:]))
        return times

    def faults_per_call(self) -> float:
        """In the usual round of this workload."""
        return statistics.median(self._faults)

    def sources(self) -> dict[str, Any]:
        files = self._sources.files(self._candidate.module)
        return {"files": files, "sought": self._sources.sought(files)}

    def _snapshot(self, name: str, value: Any) -> Array | None:
        x, block = self._placed["x"], None
        if isinstance(x, PlacedOnDevice) and name in ("y", "dx"):
            block = x.common_block(value)
        return snapshot(name, value, self._call) if block is None else np.stack([block, block])

    def _wait_for(self, outputs: dict[str, Any]) -> Callable[[Any], object]:
        """A kernel need not return the arrays of its FRAMEWORK."""
        framework = self._candidate.framework
        if framework.module == "jax" or not any(map(may_be_unfinished, outputs.values())):
            return framework.wait
        return lambda found: framework.finish(found.values())

    def _time_step(self) -> float:
        ready, run, wait = self._ready(), self._step.run, self._wait
        return self._clock.time(lambda: wait(run(ready)))

    def _ready(self) -> Any:
        self._place([name for name in self._refilled if name in self._placed])
        return self._step.setup({name: placed.value for name, placed in self._placed.items()})

    def _place(self, names: list[str]) -> None:
        for name in names:
            self._write(self._placed, name, self._call.arrays[name])

    def _write(self, placed: dict[str, Placed], name: str, array: Array) -> None:
        framework, marks = self._candidate.framework, self._call.marks
        if name in placed and framework.has_views:
            placed[name].refill(array, marks)
        else:
            tiles = self._call.tiles if name in ("x", "dy") else 1
            placed[name] = place(framework, array, tiles, marks)
        framework.wait(placed[name].value)
