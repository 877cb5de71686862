"""Finds from the files that they loaded whether the gate's sides timed the code that they name."""

import filecmp
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from normcheck.impl._cache import cache_folder
from normcheck.suites import _revision
from normcheck.suites._gate_sides import Side

_COMPILED = (
    *("*.c", "*.cc", "*.cpp", "*.cxx", "*.cu", "*.cuh", "*.h", "*.hh", "*.hpp", "*.hip"),
    *("*.pyx", "*.pxd", "*.rs", "*.zig", "*.f90", "*.s", "*.S"),
)
_DIGEST = re.compile(r"(?=[A-Za-z]*\d)(?:[0-9a-f]{12,}|[0-9A-Za-z]{32,})")
_TWO_PYTHONS = (
    "Build it on import, or install each side's build in a Python of its own, and give "
    "--base-python and --head-python with a candidate outside the package, without git:"
)


@dataclass(frozen=True)
class Loaded:
    side: Side
    files: Sequence[str]
    sought: Sequence[str] = ()
    """The names of modules and libraries that it may have looked for in vain."""

    @property
    def libraries(self) -> list[str]:
        return [path for path in self.files if re.search(r"\.so[.\d]*$|^a deleted library", path)]


def refusals(base: Loaded, head: Loaded, began: float) -> Iterator[str]:
    """Why no verdict would hold. The revisions must still be unpacked."""
    for own, other in ((base, head), (head, base)):
        for path in _strays(own):
            yield (
                f"{own.side.text} loaded {path} from the working tree, not from its revision. "
                "Give it a Python with that revision installed, by --base-python or --head-python"
            )
        for path in _unbuilt(own, other):
            yield (
                f"{own.side.text} looks for {Path(path).name}, which only the other side has, "
                f"since a revision holds only tracked files. {_TWO_PYTHONS}"
            )
    for path, own_version in _from_another_checkout(base, head):
        yield (
            f"HEAD loaded {path} from another checkout, and {own_version} differs. "
            "Install the package from this one, or give HEAD as git:REV:CANDIDATE"
        )
    shared = [path for path in _shared_libraries(base, head) if _modified(path) >= began]
    if shared and (source := _changed_source(base, head)):
        yield (
            f"{source} differs, but both sides loaded {shared[0]}, which was built during the "
            "gate. Delete it, since it may be either side's, and build beside the sources"
        )


def warnings(base: Loaded, head: Loaded) -> Iterator[str]:
    for installed, own_version in _stale_copies(base, head)[:1]:
        yield (
            f"Warning: HEAD loaded {installed}, which differs from {own_version}. "
            "Install the package again"
        )
    for own, other in ((base, head), (head, base)):
        if own.side.tree and own.files and not own.libraries and other.libraries:
            yield (
                f"Warning: {own.side.text} loaded no library, and the other side "
                f"{other.libraries[0]}. A revision holds only tracked files, and may lack its build"
            )
    shared = _shared_libraries(base, head)
    has_no_other = set(base.libraries) == set(head.libraries)
    if shared and has_no_other and (source := _changed_source(base, head)):
        yield (
            f"Warning: {source} differs, but both sides loaded the same {shared[0]}. "
            "If that is its build, it is compared with itself"
        )


def _strays(loaded: Loaded) -> list[str]:
    """The files that a revision's side took from the working tree, as an editable install can."""
    if not loaded.side.tree:
        return []
    top = _revision.repository()
    # These may lie inside the repository: our build cache, which holds one library for each
    # revision, the side's own folder, and the environment of its Python.
    prefix = Path(loaded.side.launch.python).parent.parent.resolve()
    is_environment = any((prefix / mark).exists() for mark in ("conda-meta", "pyvenv.cfg"))
    others = [cache_folder(), loaded.side.tree.parent.resolve()]
    others += [prefix] * (is_environment and not top.is_relative_to(prefix))
    return [
        path
        for path in loaded.files
        if Path(path).is_relative_to(top)
        and "/site-packages/" not in path
        and not any(map(Path(path).is_relative_to, others))
    ]


def _unbuilt(own: Loaded, other: Loaded) -> list[str]:
    """The other side's libraries that a revision wants too. It has then timed a fallback."""
    if not own.side.tree:
        return []
    lacking = set(own.sought) - set(map(_stem, own.files[1:]))
    return [
        path
        for path in other.libraries
        if _stem(path) in lacking and not any(own.side.tree.rglob(Path(path).name))
    ]


def _from_another_checkout(base: Loaded, head: Loaded) -> Iterator[tuple[str, Path]]:
    """An editable install points to one checkout, whichever worktree the gate runs in."""
    if not base.side.tree or head.side.tree or not head.files:
        return
    top = _revision.repository()
    if not Path(head.files[0]).is_relative_to(top):  # The user has named that checkout.
        return
    for path in head.files:
        root = next((p for p in Path(path).parents if (p / ".git").exists()), top)
        if root != top:
            inside = Path(path).relative_to(root)
            is_kernel = str(base.side.tree.resolve() / inside) in base.files
            if is_kernel and str(top / inside) not in head.files and _differs(path, top / inside):
                yield path, top / inside


def _stale_copies(base: Loaded, head: Loaded) -> list[tuple[str, Path]]:
    """HEAD's installed files that differ in the working tree, each with that version."""
    if not base.side.tree or head.side.tree:
        return []
    top = _revision.repository()
    return [
        (path, own)
        for path in head.files
        if (inside := re.search("/(?:site|dist)-packages/(.*)", path))
        for own in (top / inside[1], top / "src" / inside[1])
        if _differs(path, own)
    ]


def _shared_libraries(base: Loaded, head: Loaded) -> list[str]:
    """A build cache that names its files by their content may serve both sides."""
    return [
        path
        for path in base.libraries
        if path in head.files and not _DIGEST.search("/".join(Path(path).parts[-3:]))
    ]


def _changed_source(base: Loaded, head: Loaded) -> str:
    """A file for a compiler that differs between a revision and the other side, if any."""
    commits = [each.side.tree.name for each in (base, head) if each.side.tree]
    return next(iter(_revision.changed_files(commits, _COMPILED)), "") if commits else ""


def _differs(loaded: str, own: Path) -> bool:
    return own.is_file() and Path(loaded).is_file() and not filecmp.cmp(loaded, own, shallow=False)


def _modified(path: str) -> float:
    return Path(path).stat().st_mtime if Path(path).exists() else 0.0


def _stem(path: str) -> str:
    return Path(path).name.partition(".")[0]
