"""One side of the gate: a candidate as it is now, or as it was at a revision of this repository."""

import os
import shutil
import sys
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

from normcheck.suites import _revision
from normcheck.suites._process import Launch
from normcheck.suites._settings import InputError


@dataclass(frozen=True)
class Side:
    text: str
    """As the user gave it."""
    launch: Launch
    tree: Path | None = None
    """The files of its revision, in a folder that is named for the commit."""


def side_for(
    side: str, python: str | None, common: Launch, folder: Path, warn: Callable[[str], None]
) -> Side:
    """A revision is unpacked into `folder`; the repository is left as it is."""
    program = shutil.which(python) if python else sys.executable
    if not program:
        raise InputError(f"{python} is not a program. Name a Python executable")
    # In one build folder, both sides of a PyTorch extension would load whichever was built first.
    # Numba's cache misses an edit in any other file than that of the function called.
    variables = {name: str(folder / name) for name in ("TORCH_EXTENSIONS_DIR", "NUMBA_CACHE_DIR")}
    launch = replace(common, spec=side, python=os.path.abspath(program), variables=variables)
    if not side.startswith("git:"):
        return Side(side, replace(launch, options={"own_normcheck": bool(python)}))

    revision, _, spec = side.removeprefix("git:").partition(":")
    if not revision or not spec:
        raise InputError(f"{side} is not of the form git:REV:CANDIDATE, such as git:main:kernel.py")
    top, commit = _revision.repository(), _revision.commit_of(revision)
    tree = folder / commit[:12]
    for path, why in _revision.unpack(commit, tree).items():
        warn(f"Warning: {side} lacks its submodule {path}: {why}")

    spec = os.path.expanduser(spec)
    if Path(spec).is_absolute():  # As it stands, it would name the working tree's file.
        if not Path(spec).resolve().is_relative_to(top):
            raise InputError(f"{spec} is outside the repository {top}, and so has no revisions")
        spec = str(tree / Path(spec).resolve().relative_to(top))
    here = tree / Path.cwd().relative_to(top)
    here.mkdir(parents=True, exist_ok=True)
    # The revision's packages come before an installed copy, and before the working tree's.
    inside = [Path(entry) for entry in sys.path if entry and Path(entry).is_relative_to(top)]
    paths = [tree, tree / "src", *(tree / entry.relative_to(top) for entry in inside)]
    options = {
        "paths": tuple(str(path) for path in dict.fromkeys(paths) if path.is_dir()),
        "own_normcheck": bool(python) or (tree / "normcheck" / "__init__.py").exists(),
    }
    from_top = not (here / spec).exists() and (tree / spec).is_file()
    launch = replace(launch, spec=spec, folder=tree if from_top else here, options=options)
    return Side(side, launch, tree)


def loading_alike(*sides: Launch) -> list[Launch]:
    """If one side imports normcheck anew, all do, so that their lists of sources compare."""
    anew = any(side.options["own_normcheck"] for side in sides)
    return [replace(side, options={**side.options, "own_normcheck": anew}) for side in sides]
