"""The CUDA launchers on numpy arrays, with the kernels run by the emulator."""

import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from ctypes import c_bool, c_int64, c_void_p
from pathlib import Path
from typing import Any

import ml_dtypes  # noqa: F401  Teaches numpy the name bfloat16.
import numpy as np

from normcheck.impl import _cuda_build
from normcheck.impl._cuda_launchers import Launchers
from normcheck.impl._toolchain import find_compiler

_lock = threading.Lock()  # There is one emulated device, and it runs one launch at a time.


class EmulatedLaunchers(Launchers):
    def __init__(self, path: Path | None = None) -> None:
        super().__init__(path or _cuda_build.for_emulation(find_compiler()).library())

    def configure(self, multiprocessors: int = 4, shared_kib: int = 227, seed: int = 0) -> None:
        """Sets the device's limits, and restarts the sequence of thread and block orders."""
        configure = self.library.normcheck_emulator_configure
        configure.restype = c_bool
        with _lock:
            if not configure(multiprocessors, shared_kib * 1024, seed):
                raise ValueError(
                    "the device needs a multiprocessor and 48 to 227 KiB of shared memory, "
                    f"not {multiprocessors} and {shared_kib} KiB"
                )

    def _dense(self, array: Any, dtype: str) -> Any:
        return np.require(array, dtype, ["C_CONTIGUOUS", "ALIGNED"])

    def _empty(self, shape: Sequence[int], dtype: str, beside: Any) -> Any:
        array = np.empty(shape, dtype)
        array.reshape(-1).view(np.uint8).fill(0xFF)  # What no kernel writes stays NaN.
        return array

    def _address(self, array: Any) -> int:
        return array.ctypes.data

    @contextmanager
    def _stream(self, inputs: Sequence[Any], outputs: Sequence[Any]) -> Iterator[c_void_p]:
        with _lock:
            try:
                for writable, arrays in enumerate((inputs, outputs)):
                    for array in (a for a in arrays if a is not None):
                        self.library.normcheck_emulator_map(
                            self._pointer(array), c_int64(array.nbytes), c_bool(bool(writable))
                        )
                yield c_void_p()
            finally:
                self.library.normcheck_emulator_unmap_all()
