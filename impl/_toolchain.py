"""Finds the C++ compiler, and what it will make of this CPU."""

import os
import shlex
import shutil
import subprocess
from dataclasses import dataclass

_INSTALL = "Install g++ or clang++ (on Debian or Ubuntu: apt install g++), or point CXX at one."

# Each target with the compiler macros that Highway needs for it, best first.
_SIMD_TARGETS = {
    "AVX-512": ("__AVX512F__", "__AVX512BW__", "__AVX512DQ__", "__AVX512VL__"),
    "AVX2": ("__AVX2__", "__FMA__", "__F16C__", "__BMI2__"),
    "SSE4": ("__SSE4_2__",),
    "SSSE3": ("__SSSE3__",),
    "SSE2": ("__SSE2__",),
    "NEON": ("__ARM_NEON",),
}


class BuildError(RuntimeError):
    """The native ops cannot be built or loaded. The message says why, and what to do."""


@dataclass(frozen=True)
class Compiler:
    command: tuple[str, ...]
    flags: tuple[str, ...]
    """The CPU to compile for, followed by the user's own flags."""
    macros: str
    """The predefined macros: they name the compiler's version and every CPU feature in use."""

    @property
    def version(self) -> str:
        return run([*self.command, "--version"]).partition("\n")[0]

    @property
    def simd_target(self) -> str:
        for target, needed in _SIMD_TARGETS.items():
            if all(f"#define {macro} " in self.macros for macro in needed):
                return target
        return "portable C++"


def find_compiler() -> Compiler:
    command = _words("CXX")
    if command and not shutil.which(command[0]):
        raise BuildError(f"no C++ compiler: CXX is {command[0]!r}, which was not found. {_INSTALL}")
    if not command:
        found = next(filter(None, map(shutil.which, ("c++", "g++", "clang++"))), None)
        if not found:
            raise BuildError(f"no C++ compiler was found on PATH. {_INSTALL}")
        command = (found,)
    flags = _words("NORMCHECK_CXXFLAGS")
    if not any(flag.startswith(("-march=", "-mcpu=")) for flag in flags):
        flags = ("-march=native", *flags)
    try:
        macros = run([*command, *flags, "-x", "c++", "-dM", "-E", os.devnull])
    except BuildError as error:
        raise BuildError(f"the C++ compiler does not work. {_INSTALL}\n{error}") from None
    return Compiler(command, flags, "\n".join(sorted(macros.splitlines())) + "\n")


def run(command: list[str], stderr: bool = False) -> str:
    """What the command prints, on its standard output or else its standard error."""
    try:
        done = subprocess.run(
            command, stdin=subprocess.DEVNULL, capture_output=True, text=True, errors="replace"
        )
    except OSError as error:
        raise BuildError(f"cannot run {command[0]}: {error}") from None
    if done.returncode:
        lines = done.stderr.splitlines()
        # A linker gives its reason without that word, just before the compiler's last line.
        errors = ([line for line in lines if "error" in line] or lines)[:10]
        shown = "\n".join(dict.fromkeys([*errors, *lines[-3:]]))
        raise BuildError(f"{shlex.join(command)} exited with {done.returncode}\n{shown}".strip())
    return done.stderr if stderr else done.stdout


def _words(variable: str) -> tuple[str, ...]:
    try:
        return tuple(shlex.split(os.environ.get(variable, "")))
    except ValueError as error:
        raise BuildError(f"cannot read {variable}: {error}") from None
