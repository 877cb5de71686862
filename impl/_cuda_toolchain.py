"""Finds an nvcc that suits the driver and the GPUs, and the architectures to compile for."""

import os
import re
import shutil
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from normcheck.impl._cuda_driver import find_driver
from normcheck.impl._toolchain import BuildError, run

_INSTALL = (
    "Install a CUDA toolkit, or for a driver of CUDA 13 or later run: pip install 'normcheck[cuda]'"
)
_OLDEST_CUDA = 12


@dataclass(frozen=True)
class Nvcc:
    path: str
    version: str
    architectures: tuple[int, ...]
    """What it is asked to compile for."""
    target_flags: tuple[str, ...]
    library_folders: tuple[str, ...]


def chosen_architectures() -> tuple[int, ...]:
    """Those in NORMCHECK_CUDA_ARCHS, which are compiled for whether or not there is a GPU."""
    value = os.environ.get("NORMCHECK_CUDA_ARCHS", "")
    words = value.replace(",", " ").split()
    if not all(re.fullmatch(r"[0-9]{2,3}", word) for word in words):
        raise BuildError(
            f"NORMCHECK_CUDA_ARCHS is {value!r}; list compute capabilities without the dot, "
            "such as 80,90"
        )
    return tuple(sorted(set(map(int, words))))


def installed_nvccs() -> list[str]:
    """Best first. As in CMake, CUDACXX names the only one to try."""
    if named := os.environ.get("CUDACXX"):
        return list(filter(None, [shutil.which(named)]))
    return list(dict.fromkeys(filter(None, map(shutil.which, _usual_places()))))


def find_nvcc() -> Nvcc:
    """The first nvcc whose code will run here, or on the chosen architectures."""
    architectures, newest_cuda = chosen_architectures(), None
    if not architectures:
        driver = find_driver()
        architectures, newest_cuda = driver.architectures, driver.cuda_major
    objections = []
    for path in installed_nvccs():
        try:
            return _examine(path, architectures, newest_cuda)
        except BuildError as error:
            objections.append(str(error))
    if not objections and (named := os.environ.get("CUDACXX")):
        objections.append(f"CUDACXX is {named!r}, which was not found")
    raise BuildError(f"no usable nvcc: {'; '.join(objections) or 'none was found'}. {_INSTALL}")


def _usual_places() -> Iterator[str]:
    for variable in ("CUDA_HOME", "CUDA_PATH"):
        if home := os.environ.get(variable):
            yield f"{home}/bin/nvcc"
    yield "nvcc"
    yield "/usr/local/cuda/bin/nvcc"
    # Where the `cuda` extra puts it. A relative entry would run a program from the current folder.
    for folder in filter(os.path.isabs, sys.path):
        yield from map(str, sorted(Path(folder).glob("nvidia/cu[0-9]*/bin/nvcc"), reverse=True))


def _examine(path: str, architectures: tuple[int, ...], newest_cuda: int | None) -> Nvcc:
    found = re.search(r"\bV((\d+)\.[\d.]+)", run([path, "--version"]))
    if not found:
        raise BuildError(f"{path} does not report a version")
    version, major = found[1], int(found[2])
    if major < _OLDEST_CUDA:
        raise BuildError(f"{path} is of CUDA {version}, and {_OLDEST_CUDA} or later is needed")
    if newest_cuda is not None and major > newest_cuda:
        raise BuildError(f"{path} is of CUDA {version}, but the driver is for CUDA {newest_cuda}")
    known = [int(n) for n in re.findall(r"compute_(\d+)\b", run([path, "--list-gpu-arch"]))]
    flags = []
    for wanted in architectures:
        nearest = max((n for n in known if n <= wanted), default=None)
        if nearest is None:
            raise BuildError(f"{path} (CUDA {version}) cannot compile for sm_{wanted}")
        # A GPU that this nvcc does not know gets PTX, which its driver compiles.
        code = "sm" if nearest == wanted else "compute"
        flags.append(f"-gencode=arch=compute_{nearest},code={code}_{nearest}")
    return Nvcc(path, version, architectures, tuple(dict.fromkeys(flags)), _library_folders(path))


def _library_folders(path: str) -> tuple[str, ...]:
    """Asks nvcc, since the one on PATH is often a script far from its toolkit."""
    settings = run([path, "--dryrun", "-E", "-x", "cu", os.devnull], stderr=True)
    folders = re.findall(r'"?-L([^"\n]+?)(?:"|(?= -L)|\s*$)', settings, re.MULTILINE)
    # The wheel's nvcc names lib64, while its runtime lies in lib.
    folders += [f"{top}/lib" for top in re.findall(r"^#\$ TOP=(.+)", settings, re.MULTILINE)]
    return tuple(f for f in folders if Path(f, "libcudart_static.a").is_file())[:1]
