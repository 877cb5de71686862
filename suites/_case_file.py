"""The file that `--replay` reads: a sequence of calls, bit for bit. See docs/formats.md."""

import functools
import hashlib
import io
import json
import math
import operator
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from normcheck.reference._dtypes import Array, is_float, real_array
from normcheck.reference._expected import LEVELS
from normcheck.reference._reductions import check_name
from normcheck.reports._files import write_atomically
from normcheck.suites._archives import read_arrays
from normcheck.suites._call import ARRAYS, Call
from normcheck.suites._host.layouts import LAYOUTS
from normcheck.suites._ops import OPS
from normcheck.suites._settings import InputError, Recipe, Settings
from normcheck.suites._usages import USAGES

_LATEST_VERSION = 3
# The version that added each field of a call, and each layout.
_FIELDS, _LAYOUTS = {"marks": 2, "usage": 3, "other_settings": 3}, {"cropped": 2, "expanded": 3}


@dataclass(frozen=True)
class SavedCase:
    level: str
    calls: list[Call]


def save(calls: Sequence[Call], level: str, folder: Path, case_id: str) -> Path:
    arrays: dict[str, Any] = {}
    described = []
    version = max(map(_oldest_version, calls))
    for call in calls:
        fields = call.to_dict() | {"layouts": dict(call.layouts)}
        fields = {name: value for name, value in fields.items() if _FIELDS.get(name, 1) <= version}
        for name, array in call.arrays.items():
            # Stored as unsigned integers, since .npz does not keep bfloat16.
            bits = np.array(array, order="C").view(f"u{array.itemsize}")
            key = hashlib.sha256(repr(bits.shape).encode() + bits.tobytes()).hexdigest()[:16]
            arrays[key] = bits
            fields[name] = {"array": key, "dtype": array.dtype.name}
        described.append(fields)
    manifest = {"format_version": version, "level": level, "calls": described}
    text = json.dumps(manifest, indent=1).encode()
    buffer = io.BytesIO()
    np.savez_compressed(buffer, case=np.frombuffer(text, np.uint8), **arrays)
    # Named by content, so that no run overwrites a different case.
    stem = re.sub(r"\W+", "-", "-".join(case_id.split("/")[:3]))
    path = folder / f"{stem}-{hashlib.sha256(text).hexdigest()[:8]}.npz"
    write_atomically(path, buffer.getvalue())
    return path


def _oldest_version(call: Call) -> int:
    versions = [version for name, version in _FIELDS.items() if getattr(call, name)]
    return max(versions + [_LAYOUTS.get(each, 1) for each in call.layouts.values()], default=1)


@functools.cache
def load(path: Path) -> SavedCase:
    arrays, _ = read_arrays(path)
    if "case" not in arrays:
        raise InputError(f"{path} is not a case file. For your own tensors, use --inputs")
    try:
        manifest = json.loads(arrays["case"].tobytes())
        if manifest["format_version"] not in range(1, _LATEST_VERSION + 1):
            raise InputError(
                f"{path} has format version {manifest['format_version']}, and this normcheck "
                f"reads up to version {_LATEST_VERSION}. Upgrade normcheck"
            )
        calls = [_call(fields, arrays) for fields in manifest["calls"]]
        if not calls or manifest["level"] not in LEVELS:
            raise ValueError("it has no calls, or no level")
        return SavedCase(manifest["level"], calls)
    except (ValueError, KeyError, TypeError, IndexError, AttributeError) as error:
        raise InputError(f"{path} is a damaged case file ({error!r})") from None


def recipes(settings: Settings) -> Iterator[Recipe]:
    if settings.replay:
        last = load(settings.replay).calls[-1]
        yield Recipe(last.op, last.x.dtype.name, last.shape, "")


def _call(fields: dict[str, Any], arrays: dict[str, Array]) -> Call:
    for name in ARRAYS:
        if stored := fields[name]:
            fields[name] = real_array(arrays[stored["array"]].view(stored["dtype"]), name)
    fields["marks"] = tuple((operator.index(i), float(v)) for i, v in fields.get("marks", ()))
    call = Call(**fields)
    op = OPS[call.op]
    if "reduction" in op.arguments:
        check_name(call.reduction)
    elif not (all(is_float(a.dtype) for a in call.arrays.values()) and call.width):
        raise ValueError("a norm needs rows of floats")
    if op.forward and (call.dy is None or call.dy.shape != call.x.shape):
        raise ValueError("dy does not match x")
    if not (0 <= call.epsilon < math.inf and call.tiles >= 1):
        raise ValueError("epsilon or tiles is out of range")
    if call.marks and not ("reduction" in op.arguments and is_float(call.x.dtype)):
        raise ValueError("only a reduction of floats can have marks")
    places = {place for place, _ in call.marks if 0 <= place < call.x.size * call.tiles}
    if len(places) < len(call.marks):
        raise ValueError("a mark lies outside x, or on another")
    if not set(call.layouts.values()) <= set(LAYOUTS):
        raise ValueError("a layout is unknown")
    if call.usage and call.usage not in USAGES:
        raise ValueError("its usage is unknown")
    return call
