"""A C kernel through ctypes. Judge it: normcheck run examples/c_kernel.py --level strict"""

import ctypes
import subprocess
import tempfile
from pathlib import Path
from typing import Any

import numpy as np

with tempfile.TemporaryDirectory() as folder:
    source, built = Path(__file__).with_suffix(".c"), f"{folder}/kernel.so"
    subprocess.run(["cc", "-O2", "-shared", "-fPIC", source, "-o", built, "-lm"], check=True)
    kernel = ctypes.CDLL(built).layer_norm
kernel.argtypes = [ctypes.c_void_p] * 4 + [ctypes.c_size_t] * 2 + [ctypes.c_double]
kernel.restype = None


def supports(case: Any) -> bool:
    return case.dtype == "float32" and case.contiguous


def layer_norm(x: Any, gamma: Any, beta: Any, epsilon: float) -> Any:
    width = x.shape[-1]
    for name, parameter in (("gamma", gamma), ("beta", beta)):
        # C cannot see where an array ends.
        if parameter is not None and parameter.size != width:
            raise ValueError(f"{name} has {parameter.size} elements, but x has width {width}")
    y = np.empty_like(x)
    pointers = [None if array is None else array.ctypes.data for array in (x, gamma, beta, y)]
    kernel(*pointers, x.size // width, width, epsilon)
    return y
