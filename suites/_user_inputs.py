"""Cases from the user's own tensors: `--inputs FILE.npz`."""

import functools
import math
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
from numpy.random import Generator

from normcheck.reference import _domain, _dtypes
from normcheck.reference._dtypes import FLOATS, Array, widen
from normcheck.suites._archives import read_arrays
from normcheck.suites._call import ARRAYS, Call, param_dtypes
from normcheck.suites._norm_data import aligned_dy, scale_for_sums
from normcheck.suites._ops import NORM_OPS, Op
from normcheck.suites._reduction_grid import NAMES
from normcheck.suites._settings import InputError, Recipe, Settings


@dataclass(frozen=True)
class UserInputs:
    arrays: dict[str, Array]
    epsilon: float | None
    ignored: list[str]

    @functools.cached_property
    def dtypes(self) -> list[str]:
        """Those in which no value overflows, and no array fades into the subnormals."""
        peaks = [
            float(_domain.row_peaks(a.reshape(1, -1))[0, 0])
            for n, a in self.arrays.items()
            if n != "dy"
        ]
        return [
            name
            for name, dtype in FLOATS.items()
            if all(
                p == 0 or _dtypes.smallest_normal(dtype) <= p <= _dtypes.largest(dtype)
                for p in peaks
            )
            or dtype == self.arrays["x"].dtype == np.float64
        ]


@functools.cache
def load(path: Path) -> UserInputs:
    arrays, ignored = read_arrays(path, (*ARRAYS, "epsilon"))
    if "x" not in arrays:
        found = ", ".join([*arrays, *ignored]) or "nothing"
        raise InputError(
            f"{path} lacks the key 'x' (it has {found}). Save it as savez(file, x=...)"
        )
    for name, array in arrays.items():
        if array.dtype.kind not in "fiu" or array.itemsize > 8:
            hint = "; .npz loses bfloat16, so save it as float32" if array.dtype.kind == "V" else ""
            raise InputError(f"{path}: {name} has dtype {array.dtype}, not real numbers{hint}")
        arrays[name] = _dtypes.float_array(array, name)
    x, epsilon = arrays["x"], arrays.pop("epsilon", None)
    if not x.ndim or not x.size:
        raise InputError(f"{path}: x has shape {list(x.shape)}, and so no row to normalise")
    for name, needed in (("gamma", x.shape[-1:]), ("beta", x.shape[-1:]), ("dy", x.shape)):
        if name in arrays and arrays[name].shape != needed:
            raise InputError(
                f"{path}: {name} has shape {list(arrays[name].shape)}, "
                f"but x (shape {list(x.shape)}) needs {list(needed)}"
            )
    if epsilon is not None and (epsilon.size != 1 or not 0 <= epsilon.item() < math.inf):
        raise InputError(f"{path}: epsilon must be one finite number that is not negative")
    return UserInputs(arrays, None if epsilon is None else float(epsilon.item()), ignored)


def recipes(settings: Settings) -> Iterator[Recipe]:
    labels: list[str] = []
    for path in settings.inputs:
        label = re.sub(r"[^\w.+-]", "_", path.stem)
        labels.append(label)
        label += f"-{labels.count(label)}" if labels.count(label) > 1 else ""
        given = load(path)
        shape = given.arrays["x"].shape
        for dtype in given.dtypes:
            for op in NORM_OPS:
                makers = {label: _norm}
                if op.forward and math.prod(shape[:-1]) > _domain.LONG_SUM:
                    makers[f"{label}-aligned-dy"] = _with_large_sums
                others = param_dtypes(dtype)[1:] if "gamma" in given.arrays else []
                for (variant, maker), own in product(makers.items(), [dtype, *others]):
                    variant += f"-{own}-parameters" * (own != dtype)
                    make = partial(maker, given, op, dtype, own)
                    yield Recipe(op.name, dtype, shape, variant, make)
            for name in NAMES:
                make = partial(_reduction, given, name, dtype)
                yield Recipe("reduce", dtype, shape, f"{name}-{label}", make)


def _norm(given: UserInputs, op: Op, dtype: str, param_dtype: str, random: Generator) -> Call:
    arrays = dict(given.arrays)
    dy = arrays.pop("dy", None)
    if not op.centres:
        arrays.pop("beta", None)
    if op.forward:
        dy = random.standard_normal(arrays["x"].shape) if dy is None else widen(dy)
        # Gradients are linear in dy, so a power of two brings it into range and changes no digit.
        arrays["dy"] = np.ldexp(dy, -math.frexp(_domain.overall_scale(dy))[1])
    dtypes = {"gamma": param_dtype, "beta": param_dtype}
    rounded: dict[str, Any] = {n: a.astype(FLOATS[dtypes.get(n, dtype)]) for n, a in arrays.items()}
    epsilon = (1e-5 if op.centres else 1e-6) if given.epsilon is None else given.epsilon
    return Call(op.name, epsilon=epsilon, **rounded)


def _with_large_sums(
    given: UserInputs, op: Op, dtype: str, param_dtype: str, random: Generator
) -> Call:
    """Over many rows, the bound on a sum of the user's dy can exceed that sum."""
    call = _norm(given, op, dtype, param_dtype, random)
    dy = aligned_dy(random, np.nan_to_num(widen(call.x), posinf=0, neginf=0), 1.0)
    return call.but(dy=(dy * scale_for_sums(call.rows)).astype(call.x.dtype))


def _reduction(given: UserInputs, name: str, dtype: str, random: Generator) -> Call:
    return Call("reduce", given.arrays["x"].astype(FLOATS[dtype]), reduction=name)
