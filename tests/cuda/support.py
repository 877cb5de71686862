import os
import re
import subprocess
import sys

import numpy as np

from tests.support import ROOT, environment


def noise(shape, dtype="float32", seed=0):
    return np.random.default_rng(seed).standard_normal(shape).astype(dtype)


def misaligned(array, by=1):
    """The same values, starting so many elements past a 16-byte boundary."""
    memory = np.empty(array.size + 16, array.dtype)
    start = -memory.ctypes.data % 16 // array.itemsize + by
    copy = memory[start : start + array.size].reshape(array.shape)
    copy[...] = array
    return copy


def worst(expected, got):
    """The greatest error over its bound, of one output or several."""
    pairs = zip(expected, got, strict=True) if isinstance(got, tuple) else [(expected, got)]
    ratios = []
    for one, value in pairs:
        assert one.judged.all(), one.reason
        ratios.append(one.error_over_bound(value).max())
    return max(ratios)


def python(*arguments, **variables):
    return subprocess.run(
        [sys.executable, *map(str, arguments)],
        capture_output=True,
        text=True,
        cwd=ROOT,
        env=environment(**variables),
    )


def script(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/sh\n{text}\n")
    path.chmod(0o755)
    return str(path)


def hiding(folder, *packages):
    """A PYTHONPATH under which these packages cannot be imported."""
    for name in packages:
        (folder / f"{name}.py").write_text(f"raise ModuleNotFoundError(name={name!r})")
    return os.pathsep.join([str(folder), str(ROOT)])


def kernels_in(library):
    """The mangled names of the kernels in an emulated build."""
    symbols = subprocess.check_output(["nm", "-D", "--defined-only", library], text=True)
    names = re.findall(r"\b_ZN9normcheck4cuda\d+[A-Za-z]+Kernel\w+", symbols)
    assert names
    return set(names)


def launches_in(log):
    """The pairs of kernel and block size that NORMCHECK_EMULATOR_LOG has recorded."""
    return {(name, int(size)) for name, size in map(str.split, log.read_text().splitlines())}
