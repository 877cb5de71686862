"""Times a piece of work to its end, on the CPU or on a GPU, and a plain copy beside it."""

import ctypes
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

Work = Callable[[], object]

_L2_CACHE_SIZE = 38  # CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE
_OUT_OF_MEMORY = 2  # CUDA_ERROR_OUT_OF_MEMORY


class CpuClock:
    def time(self, work: Work) -> float:
        start = time.perf_counter()
        work()
        return time.perf_counter() - start

    def copier(self, size: int, threads: int) -> Work:
        """Copies `size` bytes into memory that is mapped already."""
        count = max(1, min(threads, size // 2**20))  # A smaller part is not worth a thread.
        (first, *others) = zip(
            *(np.array_split(np.ones(size, np.uint8), count) for _ in "ab"), strict=True
        )
        pool = ThreadPoolExecutor(count)

        def copy() -> None:
            started = [pool.submit(np.copyto, *pair) for pair in others]
            np.copyto(*first)
            for part in started:
                part.result()

        return copy


class GpuClock:
    """Goes through the CUDA driver, whose primary context every framework shares."""

    def __init__(self, driver: Any = None) -> None:
        self._driver = driver or ctypes.CDLL("libcuda.so.1")
        device, context, l2_bytes = ctypes.c_int(), ctypes.c_void_p(), ctypes.c_int()
        self._call("cuInit", 0)
        self._call("cuDeviceGet", ctypes.pointer(device), 0)
        self._call("cuDevicePrimaryCtxRetain", ctypes.pointer(context), device)
        self._context = context
        self._call("cuCtxSetCurrent", context)
        self._call("cuDeviceGetAttribute", ctypes.pointer(l2_bytes), _L2_CACHE_SIZE, device)
        self._flush_bytes = 2 * l2_bytes.value
        self._flush = self._allocate(self._flush_bytes)
        self._copied: list[ctypes.c_uint64] = []
        self._start, self._end = ctypes.c_void_p(), ctypes.c_void_p()
        for event in (self._start, self._end):
            self._call("cuEventCreate", ctypes.pointer(event), 0)

    def time(self, work: Work) -> float:
        self._call("cuCtxSetCurrent", self._context)
        self._call("cuMemsetD8_v2", self._flush, 0, ctypes.c_size_t(self._flush_bytes))
        self._call("cuCtxSynchronize")
        self._call("cuEventRecord", self._start, None)
        work()
        # An event waits for its own stream only, and the work may be on any.
        self._call("cuCtxSetCurrent", self._context)
        self._call("cuCtxSynchronize")
        self._call("cuEventRecord", self._end, None)
        self._call("cuEventSynchronize", self._end)
        milliseconds = ctypes.c_float()
        self._call("cuEventElapsedTime", ctypes.pointer(milliseconds), self._start, self._end)
        return milliseconds.value / 1000

    def copier(self, size: int, threads: int) -> Work:
        while self._copied:
            self._call("cuMemFree_v2", self._copied.pop())
        for _ in range(2):  # One by one, so that the first is freed if the second fails.
            self._copied.append(self._allocate(size))
        target, source = self._copied
        return lambda: self._call("cuMemcpyDtoD_v2", target, source, ctypes.c_size_t(size))

    def _allocate(self, size: int) -> ctypes.c_uint64:
        memory = ctypes.c_uint64()
        self._call("cuMemAlloc_v2", ctypes.pointer(memory), ctypes.c_size_t(max(size, 1)))
        return memory

    def _call(self, function: str, *arguments: Any) -> None:
        if status := getattr(self._driver, function)(*arguments):
            kind = MemoryError if status == _OUT_OF_MEMORY else RuntimeError
            raise kind(f"{function} failed with CUDA error {status}")
