"""Small inputs that between them launch every kernel, for a sanitizer to watch."""

import sys
from typing import Any

import torch

from scripts.gpu_check import judge
from scripts.gpu_check.device import Device
from scripts.gpu_check.outcomes import FINISHED

_FLOATS = (torch.float16, torch.bfloat16, torch.float32, torch.float64)

_SUMMARIES = ((0, 0), (5, 0), (40001, 0), (4000, 1))


def _norms(multiprocessors: int) -> list[tuple[int, int, int]]:
    """Rows, width, and the elements by which each buffer misses its alignment."""
    return [
        (40 * multiprocessors + 1, 8, 0),  # Many teams to a warp.
        (9, 1024, 0),
        (6 * multiprocessors, 2304, 0),  # Blocks of several warps share a multiprocessor.
        (3, 16384, 0),  # The widest row that is held, and the most shared memory.
        (2, 16392, 0),
        (5, 2048, 1),
        (multiprocessors + 1, 8707, 0),  # Each row is aligned differently, and a block loops.
        (5000, 3, 0),  # So many parts that several warps add them.
        (0, 8, 0),
    ]


def run(device: Device) -> None:
    generator = torch.Generator().manual_seed(0)

    def noise(shape: tuple[int, ...], dtype: Any, offset: int) -> Any:
        # Rows that are far from zero take the second pass, while their neighbours do not.
        values = torch.randn(shape, generator=generator, dtype=torch.float64)
        values[::2] += 9
        flat = torch.cat([values.new_zeros(offset), values.flatten()])
        return flat.to(dtype).to(device.place)[offset:].view(shape)

    for dtype in _FLOATS:
        for index, (rows, width, offset) in enumerate(_norms(device.multiprocessors)):
            parameters = torch.float32 if dtype.itemsize == 2 and index % 2 else dtype
            arrays = {name: noise((rows, width), dtype, offset) for name in ("x", "dy")}
            arrays |= {name: noise((width,), parameters, offset) for name in ("gamma", "beta")}
            for op in judge.ARGUMENTS:
                judge.check_norm(op, arrays, judge.run_norm(device.launchers, op, arrays))
    for dtype in (*_FLOATS, torch.int8, torch.int64):
        for count, offset in _SUMMARIES:
            x = noise((count,), dtype, offset)
            judge.check_summary(x, device.launchers.summarize(x, False))


if __name__ == "__main__":
    run(Device("--emulated" in sys.argv))
    print(FINISHED)
