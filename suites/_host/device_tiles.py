"""Large inputs and results that stay on a GPU. Only the block that they repeat crosses the bus.

Building, moving and comparing a gigabyte on the host takes seconds, at each visit of a gate.
"""

from typing import Any

import numpy as np

from normcheck.reference._dtypes import Array
from normcheck.reference._foreign import to_numpy
from normcheck.suites._call import Marks
from normcheck.suites._host.frameworks import Framework
from normcheck.suites._host.layouts import Placed, same_bits

_MOST_ELEMENTS = 2**31 - 1  # TensorFlow's GPU reductions count in 32 bits, and then see nothing.


def place(framework: Framework, array: Array, tiles: int, marks: Marks = ()) -> Placed:
    is_on_gpu = framework.device == "gpu" and framework.module != "numpy"
    suits = is_on_gpu and tiles > 1 and tiles * array.size <= _MOST_ELEMENTS
    return (PlacedOnDevice if suits else Placed)(framework, array, tiles=tiles, marks=marks)


class PlacedOnDevice(Placed):
    """A dense input of floats, as `tiles` copies of an array."""

    def _place(self) -> None:
        framework = self._framework
        if framework.has_views:
            guard = framework.upload(np.full(1, np.nan, self._array.dtype))
            self._memory = framework.operations.tile(guard, (self._length,))
            self.value = framework.view(self._memory, *self._window)
            self._fill()
        elif self._marked:
            kinds = np.zeros(self._tiles, np.int32)
            kinds[list(self._marked)] = 1 + np.arange(len(self._marked))
            distinct = framework.upload(np.stack([self._array, *self._marked.values()]))
            tiles = framework.take(distinct, framework.upload(kinds))
            self.value = framework.operations.reshape(tiles, self._window[0])
        else:
            repeats = (self._tiles, *[1] * (self._array.ndim - 1))
            self.value = framework.operations.tile(framework.upload(self._array), repeats)

    def refill(self, array: Array, marks: Marks = ()) -> None:
        self._hold(array, marks)
        self._fill()

    def _fill(self) -> None:
        array, (_, strides, offset) = self._array, self._window
        tiles = self._framework.view(
            self._memory, (self._tiles, *array.shape), (array.size, *strides), offset
        )
        tiles[...] = self._framework.upload(np.array(array))
        for number, tile in self._marked.items():
            tiles[number] = self._framework.upload(tile)

    def values_changed(self) -> bool:
        block = None if self._marked else self.common_block(self.value)
        return super().values_changed() if block is None else not same_bits(block, self._array)

    def common_block(self, value: Any) -> Array | None:
        """What every tile equals, in an array like this input. None if the host has to look."""
        if type(value) is not type(self.value) or tuple(value.shape) != self._window[0]:
            return None
        try:
            tiles = self._framework.operations.reshape(value, (self._tiles, *self._array.shape))
            first = tiles[0]
            return np.array(to_numpy(first)) if self._framework.all(tiles == first) else None
        except Exception:  # Such as a donated buffer, or no memory left for the comparison.
            return None
