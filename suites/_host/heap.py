"""Controls whether the C heap of this process returns freed memory to the system."""

import ctypes

_BLOCK_BYTES = 120 * 2**10  # glibc may map a larger one apart from the heap.


class Heap:
    def __init__(self) -> None:
        self._libc = ctypes.CDLL(None)
        self._libc.malloc.restype = ctypes.c_void_p
        self._pin: int | None = None

    def make_room(self, size: int) -> None:
        """Leaves so many free bytes below a block in use, where they can be reused but not trimmed.

        `mallopt` would do as well, but its effect cannot be undone for the next case.
        """
        count = size // _BLOCK_BYTES + 1
        blocks = [self._libc.malloc(_BLOCK_BYTES) or 0 for _ in range(count)]
        *room, self._pin = sorted(blocks)
        for block in room:
            self._libc.free(ctypes.c_void_p(block))

    def trim(self) -> None:
        """Memory that goes back to the system returns as other pages, with other luck in cache."""
        self._libc.free(ctypes.c_void_p(self._pin))
        self._pin = None
        if trim := getattr(self._libc, "malloc_trim", None):
            trim(0)
