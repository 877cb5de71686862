"""Lays an input out in memory, between guards that show stray reads and writes."""

import math
from typing import Any

import numpy as np

from normcheck.reference._dtypes import Array, is_float
from normcheck.reference._foreign import to_numpy
from normcheck.suites._call import Marks
from normcheck.suites._host.frameworks import Framework

LAYOUTS = {
    "misaligned": "a start one element past a 64-byte boundary",
    "padded": "rows that are 3 elements further apart than they are wide",
    "sliced": "the first half of each row of a matrix twice as wide",
    "cropped": "the rows of sequences that are each one row longer",
    "stepped": "every second element of a larger array",
    "transposed": "the axes stored in reverse order",
    "permuted": "the first two axes stored in reverse order",
    "reversed": "negative strides",
    "broadcast": "one row repeated, with stride 0",
    "expanded": "one value repeated, with strides of 0, as the gradient of a sum has",
}
REPEATING = ("broadcast", "expanded")

_GUARD_BYTES = 256
_NUMPY = Framework("cpu")


def geometry(shape: tuple[int, ...], layout: str) -> tuple[tuple[int, ...], int, int]:
    """The strides, the offset of the first element, and the length of the memory, in elements."""
    order = list(range(len(shape)))
    if layout == "transposed":
        order.reverse()
    elif layout == "permuted":
        order[:2] = order[1::-1]
    strides = [0] * len(shape)
    length = 2 if layout == "stepped" else 1
    for axis in reversed(order):
        strides[axis] = length
        length *= max(shape[axis], 1)
        if axis == len(shape) - 1:
            length += {"padded": 3, "sliced": length}.get(layout, 0)
        elif axis == len(shape) - 2 and layout == "cropped":
            length += strides[axis]
    if layout == "reversed":
        return tuple(-stride for stride in strides), length - 1, length
    if layout == "broadcast":
        strides[:-1] = [0] * (len(shape) - 1)
    elif layout == "expanded":
        strides = [0] * len(shape)
    offset = int(layout == "misaligned")
    return tuple(strides), offset, offset + length


def is_contiguous(shape: tuple[int, ...], layout: str) -> bool:
    pairs = zip(shape, geometry(shape, layout)[0], geometry(shape, "")[0], strict=True)
    return all(size == 1 or stride == dense for size, stride, dense in pairs)


def is_aligned(array: Array, layout: str) -> bool:
    """Whether the first element is on a 16-byte boundary; in a strided view, of every row."""
    strides, offset, _ = geometry(array.shape, layout)
    starts = [offset] if is_contiguous(array.shape, layout) else [offset, *strides[:-1]]
    return all(start * array.itemsize % 16 == 0 for start in starts)


def same_bits(a: Array, b: Array) -> bool:
    bits = f"u{a.itemsize}"
    return a.shape == b.shape and a.dtype == b.dtype and bool((a.view(bits) == b.view(bits)).all())


class Placed:
    """An input in the candidate's framework, as `value`."""

    def __init__(
        self,
        framework: Framework,
        array: Array,
        layout: str = "",
        tiles: int = 1,
        marks: Marks = (),
    ) -> None:
        self._framework, self._tiles = framework, tiles
        self._hold(array, marks)
        self.signature = (array.shape, array.dtype, layout, tiles)
        shape = (array.shape[0] * tiles, *array.shape[1:]) if array.ndim else ()
        strides, offset, length = geometry(shape, layout)
        guard = _GUARD_BYTES // array.itemsize
        self._window = (shape, strides, guard + offset)
        self._length = length + 2 * guard
        self._place()

    def _hold(self, array: Array, marks: Marks) -> None:
        self._array = array
        differing = {place // array.size for place, _ in marks}
        self._marked = {tile: array.copy() for tile in differing}
        for place, value in marks:
            tile, index = divmod(place, array.size)
            self._marked[tile].flat[index] = value

    def _place(self) -> None:
        framework, memory = self._framework, self._fresh_memory()
        if framework.has_views:
            self._memory = framework.upload(memory)
            self.value: Any = framework.view(self._memory, *self._window)
        else:
            self.value = framework.upload(_NUMPY.view(memory, *self._window))

    def refill(self, array: Array, marks: Marks = ()) -> None:
        self._hold(array, marks)
        self._framework.refill(self._memory, self._fresh_memory())

    def values_changed(self) -> bool:
        try:
            # A tiled one is read once, and a copy might not fit.
            now = to_numpy(self.value if self._tiles > 1 else self._framework.afresh(self.value))
        except RuntimeError:  # JAX deletes a buffer that was donated.
            return True
        if now.shape != self._window[0]:
            return True
        tiles = now.reshape(self._tiles, *self._array.shape)
        return not all(same_bits(tiles[k, ...], self._tile(k)) for k in range(self._tiles))

    def surroundings_changed(self) -> bool:
        if not self._framework.has_views or self._tiles > 1:
            return False
        now = np.array(to_numpy(self._memory))
        _NUMPY.view(now, *self._window)[...] = self._tile(0)
        return not same_bits(now, self._fresh_memory())

    def _tile(self, number: int) -> Array:
        return self._marked.get(number, self._array)

    def _fresh_memory(self) -> Array:
        dtype = self._array.dtype
        raw = np.empty(self._length * dtype.itemsize + 64, np.uint8)
        start = -raw.ctypes.data % 64
        raw = raw[start : start + self._length * dtype.itemsize]
        # All bits set is NaN in every float dtype, so a stray read taints the result.
        raw.fill(0xFF if is_float(dtype) else 0x01 if dtype.kind == "b" else 0x55)
        memory = raw.view(dtype)
        window = _NUMPY.view(memory, *self._window)
        if self._tiles > 1:
            window = window.reshape(self._tiles, *self._array.shape)
        if math.prod(window.shape):
            window[...] = self._array
        for number, tile in self._marked.items():
            window[number if self._tiles > 1 else ...] = tile
        return memory
