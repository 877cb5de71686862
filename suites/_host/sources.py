"""Finds the files that a candidate's own code came from, as opposed to its frameworks'."""

import contextlib
import hashlib
import re
import sys
import sysconfig
from pathlib import Path
from types import FrameType
from typing import Any

_FRAMEWORKS = {
    *("numpy", "scipy", "ml_dtypes", "tensorflow", "keras", "torch", "triton", "jax", "jaxlib"),
    *("cupy", "numba", "onnx", "onnxruntime", "filelock", "pandas"),
}


class Sources:
    """Watches the imports from now on."""

    def __init__(self) -> None:
        self._before = set(sys.modules)
        self._libraries_before = _mapped_libraries()
        self._packages = {"normcheck"}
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

    def files(self, candidate: Any) -> dict[str, str]:
        """Each path with a digest of its content; the candidate's own file first."""
        modules = [candidate] + [
            module
            for name, module in sorted(sys.modules.copy().items())
            if name.partition(".")[0] in self._packages and name not in self._before
        ]
        paths = [vars(module).get("__file__") for module in modules if hasattr(module, "__dict__")]
        installed = ("/usr/lib", "/lib", sysconfig.get_path("stdlib"))
        paths += [
            path
            for path in sorted(_mapped_libraries() - self._libraries_before)
            if not path.startswith(installed) and not re.search("/(site|dist)-packages/", path)
        ]
        found = {}
        for path in filter(None, paths):
            with contextlib.suppress(OSError):
                found[str(Path(path).resolve())] = hashlib.sha256(
                    Path(path).read_bytes()
                ).hexdigest()[:12]
        return found


def _mapped_libraries() -> set[str]:
    """Covers kernels that are loaded by ctypes, or as a TensorFlow op library."""
    with contextlib.suppress(OSError):
        return set(
            re.findall(r" (/.*\.so[.\d]*)$", Path("/proc/self/maps").read_text(), re.MULTILINE)
        )
    return set()
