"""A private, per-user store of build products that never hands out a damaged file."""

import hashlib
import os
import shutil
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import filelock

from normcheck.impl._toolchain import BuildError


def cache_folder() -> Path:
    base = os.environ.get("XDG_CACHE_HOME", "")
    # The XDG specification has relative paths ignored.
    return Path(base if os.path.isabs(base) else os.path.expanduser("~/.cache")) / "normcheck"


def digest(*parts: str | bytes) -> str:
    hashed = hashlib.sha256()
    for part in parts:
        hashed.update(hashlib.sha256(os.fsencode(part)).digest())
    return hashed.hexdigest()[:20]


class Cache:
    """A product is stored as NAME-CHECKSUM.SUFFIX, so one rename publishes file and checksum."""

    def __init__(self) -> None:
        self.folder = cache_folder()

    def find(self, name: str, suffix: str) -> Path | None:
        if not self.folder.is_dir():
            return None
        self._check_private()
        for path in self.folder.glob(f"{name}-*{suffix}"):
            try:
                # Loading a truncated library kills the process with SIGBUS.
                if path.name == f"{name}-{digest(path.read_bytes())}{suffix}":
                    return path
            except OSError:
                continue
        return None

    def publish(self, product: Path, name: str) -> Path:
        final = self.folder / f"{name}-{digest(product.read_bytes())}{product.suffix}"
        return product.replace(final)

    @contextmanager
    def workspace(self, on_wait: Callable[[], None]) -> Iterator[Path]:
        """Takes the build lock, and yields an empty folder for unfinished files."""
        self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        self._check_private()
        lock = filelock.FileLock(self.folder / "lock")
        try:
            lock.acquire(timeout=0)
        except filelock.Timeout:
            on_wait()
            lock.acquire()
        try:
            self._sweep()  # What a killed build left behind.
            # A fresh name, since that build's compilers may still be writing.
            yield Path(tempfile.mkdtemp(prefix="unfinished-", dir=self.folder))
        finally:
            self._sweep()
            lock.release()

    def _sweep(self) -> None:
        for folder in self.folder.glob("unfinished-*"):
            shutil.rmtree(folder, ignore_errors=True)

    def _check_private(self) -> None:
        status = self.folder.stat()
        if status.st_uid != os.geteuid():
            raise BuildError(
                f"{self.folder} belongs to another user, so code from it will not be loaded. "
                "Set XDG_CACHE_HOME to a folder of your own."
            )
        if status.st_mode & 0o022:
            self.folder.chmod(0o700)
