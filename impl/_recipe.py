"""Compiles source files in parallel and links them, keeping every product in the cache."""

import contextlib
import os
import re
import sys
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from normcheck.impl._cache import Cache, digest
from normcheck.impl._toolchain import BuildError, Compiler, run

KERNELS = Path(__file__).resolve().parent / "kernels"


class Unit:
    """One source file, with everything else that decides its object code."""

    def __init__(
        self, source: Path, command: Sequence[str], platform: Sequence[str], root: Path = KERNELS
    ) -> None:
        self.source, self.command, self.root = source, command, root
        texts = (path.read_bytes() for path in sorted(self._with_includes(source, set())))
        self.name = f"{source.stem}-{digest(*platform, *command, *texts)}"

    def _with_includes(self, source: Path, seen: set[Path]) -> set[Path]:
        seen.add(source)
        for name in re.findall(r'^#include "(.+)"', source.read_text("utf-8"), re.MULTILINE):
            if (self.root / name).is_file() and self.root / name not in seen:
                self._with_includes(self.root / name, seen)
        return seen


@dataclass(frozen=True)
class Recipe:
    """A shared library."""

    stem: str
    title: str
    """What the user is told is being built."""
    compiler: Compiler
    units: Sequence[Unit]
    link_flags: Sequence[str]

    @property
    def _name(self) -> str:
        return f"{self.stem}-{digest(*(unit.name for unit in self.units), *self.link_flags)}"

    def cached(self) -> Path | None:
        return Cache().find(self._name, ".so")

    def library(self) -> Path:
        """The path of the library, which is built first if the cache lacks it."""
        cache = Cache()
        try:
            return self.cached() or self._build(cache)
        except OSError as error:
            raise BuildError(
                f"cannot write the build cache {cache.folder}: {error}. "
                "Set XDG_CACHE_HOME to a folder that you can write to."
            ) from None

    def _build(self, cache: Cache) -> Path:
        with cache.workspace(lambda: _say("waiting for another process's build")) as work:
            if built_meanwhile := self.cached():
                return built_meanwhile
            _say(
                f"building {self.title} in {cache.folder}; "
                "this happens once, and takes about a minute"
            )
            start = time.monotonic()
            objects = _in_parallel(lambda unit: _compile(unit, cache, work), self.units)
            product = work / f"{self.stem}.so"
            link = [*self.compiler.command, *self.compiler.flags, "-shared", "-o", str(product)]
            _link([*link, *map(str, objects), *self.link_flags])
            _say(f"built in {time.monotonic() - start:.0f} s")
            return cache.publish(product, self._name)


def require_linux(what: str) -> None:
    if sys.platform != "linux":
        raise BuildError(f"{what} are built on Linux only, and this is {sys.platform}")


def _in_parallel(function: Callable[[Unit], Path], units: Sequence[Unit]) -> list[Path]:
    if not threading.main_thread().is_alive():  # A pool takes no work after that.
        return list(map(function, units))
    pool = ThreadPoolExecutor(len(os.sched_getaffinity(0)))
    try:
        return list(pool.map(function, units))
    finally:
        pool.shutdown(cancel_futures=True)


def _compile(unit: Unit, cache: Cache, work: Path) -> Path:
    if found := cache.find(unit.name, ".o"):
        return found
    _say(f"compiling {os.path.relpath(unit.source, unit.root)}")
    product = work / f"{unit.name}.o"
    run([*unit.command, f"-I{unit.root}", "-c", str(unit.source), "-o", str(product)])
    return cache.publish(product, unit.name)


def _link(command: list[str]) -> None:
    # GNU ld takes eight times as long as gold to read the symbols of TensorFlow's libraries.
    if not any(word.startswith(("-fuse-ld=", "--ld-path=")) for word in command):
        with contextlib.suppress(BuildError):  # Not every system has gold.
            run([*command, "-fuse-ld=gold"])
            return
    run(command)


def _say(message: str) -> None:
    with contextlib.suppress(OSError, AttributeError):  # It can be full, or None.
        sys.stderr.write(f"normcheck: {message}\n")
        sys.stderr.flush()
