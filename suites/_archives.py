"""Reads .npz files from anywhere: nothing is unpickled, and sizes are checked before memory is."""

import math
import zipfile
import zlib
from pathlib import Path

import numpy as np

from normcheck.reference._dtypes import Array
from normcheck.suites._settings import InputError

_MOST_BYTES = 4 * 2**30
_DAMAGE = (zipfile.BadZipFile, zlib.error, EOFError, ValueError, RuntimeError, SyntaxError)


def read_arrays(
    path: Path, wanted: tuple[str, ...] | None = None
) -> tuple[dict[str, Array], list[str]]:
    """The `wanted` arrays that the file has (all, if None), and the names of the others."""
    try:
        with zipfile.ZipFile(path) as archive:
            members = {m.filename.removesuffix(".npy"): m for m in archive.infolist()}
            size = sum(member.file_size for member in archive.infolist())
            if size > _MOST_BYTES:
                raise InputError(f"{path} unpacks to {size / 2**30:.1f} GiB; the limit is 4 GiB")
            chosen = [name for name in members if wanted is None or name in wanted]
            arrays = {name: _read(archive, members[name], path, name) for name in chosen}
            return arrays, [name for name in members if name not in arrays]
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror or error}") from None
    except _DAMAGE as error:
        raise InputError(
            f"{path} is not a readable .npz file ({error}). Write one with numpy.savez"
        ) from None


def _read(archive: zipfile.ZipFile, member: zipfile.ZipInfo, path: Path, name: str) -> Array:
    npy = np.lib.format
    with archive.open(member) as file:
        version = npy.read_magic(file)
        header = npy.read_array_header_1_0 if version == (1, 0) else npy.read_array_header_2_0
        shape, _, dtype = header(file)
        if dtype.hasobject:
            raise InputError(f"{path}: {name} holds pickled objects, which are never loaded")
        size = math.prod(shape) * dtype.itemsize
        if size > _MOST_BYTES:
            raise InputError(
                f"{path}: {name} unpacks to {size / 2**30:.1f} GiB; the limit is 4 GiB"
            )
        if size > member.file_size:
            raise InputError(f"{path} is damaged: {name} is shorter than its shape {list(shape)}")
        file.seek(0)
        return npy.read_array(file, allow_pickle=False)
