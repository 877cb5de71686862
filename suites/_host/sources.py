"""Finds the files that a candidate's own code came from, as opposed to its frameworks'."""

import contextlib
import ctypes
import hashlib
import re
import sys
import sysconfig
from collections.abc import Iterable
from pathlib import Path
from types import FrameType
from typing import Any

_FRAMEWORKS = {
    *("numpy", "scipy", "ml_dtypes", "tensorflow", "keras", "torch", "triton", "jax", "jaxlib"),
    *("cupy", "numba", "onnx", "onnxruntime", "filelock", "pandas", "Cython", "pyximport"),
}
_MENTIONS = (r"""["'/]([\w+-]+)[\w.*-]*\.so\b""", r"""load_library\(\s*["']([\w+-]+)["']""")

DELETED = "a deleted library"


class Sources:
    """Watches the imports from now on."""

    def __init__(self) -> None:
        self._before = set(sys.modules)
        self._libraries_before = _mapped_libraries()
        self._packages = {"normcheck"}
        self._asked_for: dict[str, list[str]] = {}
        sys.meta_path.insert(0, self)

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> None:
        if "." not in name and name not in _FRAMEWORKS and name not in sys.stdlib_module_names:
            frame: FrameType | None = sys._getframe()
            while (
                frame and str(frame.f_globals.get("__name__")).partition(".")[0] not in _FRAMEWORKS
            ):
                frame = frame.f_back
            if frame is None:  # No framework is importing it for its own needs.
                self._packages.add(name)
        if name.partition(".")[0] in self._packages:
            self._asked_for[name] = list(path or sys.path)

    def files(self, candidate: Any) -> dict[str, str]:
        """Each path with a digest of its content; the candidate's own file first."""
        modules = [candidate] + [
            module
            for name, module in sorted(sys.modules.copy().items())
            if name.partition(".")[0] in self._packages and name not in self._before
        ]
        paths = [vars(module).get("__file__") for module in modules if hasattr(module, "__dict__")]
        packages = [Path(p).resolve().parent for p in paths if str(p).endswith("/__init__.py")]
        paths += [
            library
            for library in sorted(_mapped_libraries() - self._libraries_before)
            if not _is_installed(library) or any(map(Path(library).is_relative_to, packages))
        ]
        found = {}
        for path in filter(None, paths):
            with contextlib.suppress(OSError):
                found[str(Path(path).resolve())] = _digest(Path(path).read_bytes())
        return found | _deleted_libraries()

    def sought(self, files: Iterable[str]) -> list[str]:
        """Its modules that did not load, and the bare names of the libraries that it mentions."""
        names, scripts = set(), [path for path in files if path.endswith(".py")]
        for module, folders in self._asked_for.copy().items():
            if module not in sys.modules:
                names.add(module)
                scripts += [f"{folder}/{module.rpartition('.')[2]}.py" for folder in folders]
        for path in scripts:
            with contextlib.suppress(OSError):
                text = Path(path).read_text(errors="replace")
                names.update(name for mention in _MENTIONS for name in re.findall(mention, text))
        return sorted(names)


def _mapped_libraries() -> set[str]:
    """Covers kernels that are loaded by ctypes, or as a TensorFlow op library."""
    return set(re.findall(r" (/.*\.so[.\d]*)$", _maps(), re.MULTILINE))


def _deleted_libraries() -> dict[str, str]:
    """Those built in a temporary folder, each with a digest of the code that is still mapped."""
    pattern = r"^(\w+)-(\w+) r-xp .*? (/.*\.so[.\d]*) \(deleted\)$"
    digests = [
        _digest(ctypes.string_at(int(start, 16), int(end, 16) - int(start, 16)))
        for start, end, path in re.findall(pattern, _maps(), re.MULTILINE)
        if not _is_installed(path)
    ]
    return {f"{DELETED} ({digest})": digest for digest in digests}


def _is_installed(path: str) -> bool:
    system = ("/usr/lib", "/lib", sysconfig.get_path("stdlib"))
    return path.startswith(system) or bool(re.search("/(site|dist)-packages/", path))


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:12]


def _maps() -> str:
    with contextlib.suppress(OSError):
        return Path("/proc/self/maps").read_text(errors="surrogateescape")
    return ""
