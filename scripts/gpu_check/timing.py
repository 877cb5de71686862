"""Times the kernels beside PyTorch's and a device copy, on inputs far larger than L2.

Calls are queued back to back, so the figure is the GPU's alone. `normcheck bench` waits for each
call, which adds the host's time to launch it: too much beside a goal of 90% of a copy.
"""

import csv
import itertools
import statistics
import sys
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch.nn import functional

from scripts.gpu_check import judge
from scripts.gpu_check.device import Device
from scripts.gpu_check.outcomes import FINISHED

_DTYPES = ("float16", "bfloat16", "float32")
_WIDTHS = (1024, 2048, 4096, 5120, 8192, 8704, 12288, 14336, 16384)
_BYTES_OF_X = 512 << 20
_ROUNDS, _CALLS = 5, 5


def measure(device: Device) -> Iterator[dict[str, Any]]:
    widths, size = (_WIDTHS[:2], 8192) if device.emulated else (_WIDTHS, _BYTES_OF_X)
    torch.manual_seed(0)
    for name, width in itertools.product(_DTYPES, widths):
        dtype = getattr(torch, name)
        rows = size // (width * dtype.itemsize)
        shapes = {"x": (rows, width), "dy": (rows, width), "gamma": (width,), "beta": (width,)}
        arrays = {n: torch.randn(s, dtype=dtype, device=device.place) for n, s in shapes.items()}
        for op in judge.ARGUMENTS:
            about = {"device": device.name, "torch": torch.__version__, "op": op, "dtype": name}
            yield about | {"rows": rows, "width": width} | _rates(device, op, arrays)


def _rates(device: Device, op: str, arrays: dict[str, Any]) -> dict[str, float]:
    """In GB/s, of the bytes that the op cannot avoid reading and writing."""
    x, copied = arrays["x"], torch.empty_like(arrays["x"])
    last_rows = arrays | {name: arrays[name][-4:] for name in ("x", "dy")}
    judge.check_norm(op, last_rows, (judge.run_norm(device.launchers, op, arrays)[0][-4:],))
    matrices = 3 if op.endswith("_grad") else 2
    contestants: dict[str, tuple[Callable[[], Any], int]] = {
        "normcheck": (lambda: judge.run_norm(device.launchers, op, arrays), matrices),
        "torch": (_in_pytorch(op, arrays), matrices),
        "copy": (lambda: copied.copy_(x), 2),
    }
    rates: dict[str, list[float]] = {name: [] for name in contestants}
    # In turns, so that a change of clock speed meets all three alike.
    for _, (name, (function, moved)) in itertools.product(range(_ROUNDS), contestants.items()):
        rates[name].append(moved * x.nbytes / device.seconds(function, _CALLS) / 1e9)
    return {f"{name}_gb_per_s": statistics.median(values) for name, values in rates.items()}


def _in_pytorch(op: str, arrays: dict[str, Any]) -> Callable[[], Any]:
    forward = op.removesuffix("_grad")
    inputs = [arrays[n].detach().requires_grad_(op != forward) for n in judge.ARGUMENTS[forward]]

    def normalise() -> Any:
        x, *parameters = inputs
        return getattr(functional, forward)(x, x.shape[-1:], *parameters, eps=judge.EPSILON)

    if op == forward:
        return normalise
    y = normalise()
    return lambda: torch.autograd.grad(y, inputs, arrays["dy"], retain_graph=True)


if __name__ == "__main__":
    with open(sys.argv[1], "w", newline="", buffering=1) as file:
        writer = csv.writer(file)
        for index, row in enumerate(measure(Device("--emulated" in sys.argv))):
            writer.writerows([row.values()] if index else [row.keys(), row.values()])
    print(FINISHED)
