"""For a shape that a candidate declines, the most similar one that it takes."""

import math
from collections.abc import Callable, Iterator, Sequence

Shape = tuple[int, ...]
Tiling = tuple[Shape, int]
"""The shape of a large input, and how many copies of a block make up its first axis."""

_STEPS = [2**power for power in range(11)]
_TILED_ELEMENTS = 2**24  # Up to this size, a tiled case that is made wider keeps its rows.
_UNTILED_ELEMENTS = 2**23  # Beyond this size, only a block's gold is affordable.


class _Similar:
    """Where there is no such shape, the answer is the declined one."""

    def __init__(self, takes: Callable[[Shape], bool]) -> None:
        self._takes = takes

    def nearest(self, shape: Shape) -> Shape:
        return next(filter(self._takes, self._like(shape)), shape)

    def nearest_tiling(self, shape: Shape, tiles: int) -> Tiling:
        others = self._tilings_like(shape, tiles)
        return next((other for other in others if self._takes(other[0])), (shape, tiles))

    def _like(self, shape: Shape) -> Iterator[Shape]:
        """The most alike first."""
        raise NotImplementedError

    def _tilings_like(self, shape: Shape, tiles: int) -> Iterator[Tiling]:
        own = (shape[0] // tiles, *shape[1:])
        if not self._takes(own) and (block := self.nearest(own)) != own:
            # With a period that is a power of two, an index that wraps lands on the same values.
            if math.prod(block[:-1]).bit_count() == 1:
                block = (3 * block[0], *block[1:])
            size = math.prod(block)
            count = max(-(-math.prod(shape) // size), min(tiles, -(-_TILED_ELEMENTS // size)))
            yield (block[0] * count, *block[1:]), count


class Flat(_Similar):
    """The shapes of a reduction."""

    def _like(self, shape: Shape) -> Iterator[Shape]:
        for step in _STEPS:
            size = _rounded_up(math.prod(shape), step)
            yield from ((size,), (size // step, step))


class Matrices(_Similar):
    """The shapes that a norm accepts: some widths, and rows in multiples of a step on one axis."""

    def __init__(
        self, takes: Callable[[Shape], bool], home: Shape, dtype: str, widths: Sequence[int]
    ) -> None:
        super().__init__(takes)
        *self._leading, width = home
        self._widths = [width for width in widths if takes((*self._leading, width))]
        self.axis = self._leading.index(max(self._leading))
        self.step = next((step for step in _STEPS if takes(self._shape(step, width))), 1)
        self._most = 2**18 if dtype == "float64" else 2**21  # Or its gold would take long.

    def _like(self, shape: Shape) -> Iterator[Shape]:
        """A tall input that is made wider loses rows."""
        *leading, own = shape
        rows = math.prod(leading)
        most = max(self._most, rows * own)
        others = []
        for width in self._widths_like(own):
            count = min(rows, most // width | 1)
            others += [(*leading, width)] * (count == rows)
            others.append(self._shape(_rounded_up(count, self.step), width))
        others += [(*self._leading, width) for width in self._widths_like(own) if rows]
        return (other for other in others if math.prod(other) <= 2 * most)

    def _tilings_like(self, shape: Shape, tiles: int) -> Iterator[Tiling]:
        yield from super()._tilings_like(shape, tiles)
        size = math.prod(shape)
        if not self.axis:  # Then the count of blocks can make up the step, however small they are.
            for width in self._widths_like(shape[-1]):
                count = _rounded_up(-(-size // (3 * width)), self.step)
                if 3 * count * width <= 2 * max(size, _TILED_ELEMENTS):
                    yield self._shape(3 * count, width), count
        if size <= _UNTILED_ELEMENTS:
            yield from ((other, 1) for other in self._like(shape) if 2 * math.prod(other) > size)

    def _widths_like(self, own: int) -> tuple[int, int]:
        return own, min(self._widths, key=lambda width: abs(math.log(width / own)), default=own)

    def _shape(self, rows: int, width: int) -> Shape:
        return (*self._leading[: self.axis], rows, *self._leading[self.axis + 1 :], width)


def _rounded_up(count: int, step: int) -> int:
    return -(-count // step) * step
