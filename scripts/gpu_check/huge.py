"""More than 2^31 elements: every row must come out as it does alone, and none may be lost."""

import sys

import torch

from scripts.gpu_check import judge
from scripts.gpu_check.device import Device
from scripts.gpu_check.outcomes import DECLINED, FINISHED

_GIB_NEEDED = 26
_ROWS = 7  # Odd, so that an offset that wraps at a power of two lands on another row.


def run(device: Device, elements: int) -> None:
    generator = torch.Generator().manual_seed(0)
    for width in (1024, 1023, 16385):  # Held, ragged and streamed.
        copies = elements // (_ROWS * width) + 2
        small = {"x": torch.randn(_ROWS, width, generator=generator).bfloat16()}
        small |= {
            "dy": torch.ones_like(small["x"]),
            "gamma": torch.rand(width, generator=generator),
        }
        small = {name: value.to(device.place) for name, value in small.items()}
        small["beta"] = small["gamma"]
        large = small | {name: small[name].repeat(copies, 1) for name in ("x", "dy")}
        for op in ("layer_norm", "layer_norm_grad"):
            alone = judge.run_norm(device.launchers, op, small)
            judge.check_norm(op, small, alone)
            first, *others = judge.run_norm(device.launchers, op, large)
            if not (first.view(copies, _ROWS, width) == alone[0]).all():
                raise judge.WrongResultError(f"{op} changes a row of {width} in a large batch")
            if others and not (others[1] == copies * _ROWS).all():
                raise judge.WrongResultError(f"dbeta of width {width} does not count every row")
        large["x"][-1, -1] = 100
        if device.launchers.reduce(large["x"], "max", False) != 100:
            raise judge.WrongResultError("max misses the last element")


if __name__ == "__main__":
    emulated = "--emulated" in sys.argv
    if not emulated and torch.cuda.mem_get_info()[0] < _GIB_NEEDED << 30:
        print(f"{DECLINED}it needs {_GIB_NEEDED} GiB of free GPU memory")
    else:
        run(Device(emulated), 2**16 if emulated else 2**31)
        print(FINISHED)
