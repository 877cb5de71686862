"""Finds from the files that they loaded whether the gate's sides timed the code that they name."""

import filecmp
import functools
import itertools
import os
import re
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from normcheck.impl._cache import cache_folder
from normcheck.suites import _revision
from normcheck.suites._gate_sides import Side
from normcheck.suites._host.sources import DELETED

_COMPILED = (
    *(".c", ".cc", ".cpp", ".cxx", ".cu", ".hip", ".pyx", ".rs", ".zig", ".f90", ".s", ".S"),
    *(".h", ".hh", ".hpp", ".cuh", ".inc", ".inl", ".tpp", ".pxd", ".pxi"),
)
_BUILD_FILES = ("*setup.py", "*CMakeLists.txt", "*meson.build", "*Cargo.toml", "*Makefile")
_LIBRARY = re.compile(r"\.so[.\d]*$")
_INSTALLED = re.compile("(.*/(?:site|dist)-packages)/(.*)")
# In hex, base32 or base64.
_DIGEST = re.compile(r"[0-9a-f]{8}|[0-9A-Z]{32}|(?=[\w-]*[A-Z])[\w-]{43}")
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

    @functools.cached_property
    def builds(self) -> list[str]:
        """Its libraries that may be stale or missing builds of this repository."""
        return [path for path in self.files if _LIBRARY.search(path) and self._is_build(path)]

    def lacks(self, other: "Loaded") -> list[str]:
        """The other side's builds, if this is a revision that has none of its own."""
        own = set(self.builds) - set(other.files)
        if not self.side.tree or not self.files or own or self._has_deleted_one:
            return []
        names = {Path(path).name for path in self.files}
        return [path for path in other.builds if Path(path).name not in names]

    @property
    def has_library(self) -> bool:
        return self._has_deleted_one or any(map(_LIBRARY.search, self.files))

    @property
    def _has_deleted_one(self) -> bool:
        return any(path.startswith(DELETED) for path in self.files)

    def wants(self, library: str) -> bool:
        """Whether it looked for that library, or for a module with that file."""
        bare = str(Path(library).with_name(Path(library).name.partition(".")[0]))
        return any(bare.endswith("/" + name.replace(".", "/")) for name in self.sought)

    def _is_build(self, library: str) -> bool:
        path, tree = Path(library), self.side.tree
        if installed := _INSTALLED.match(library):
            name = re.split("[./]", installed[2])[0]
            if "/" in installed[2]:
                return bool(_revision.tracked_files(f"{name}/*.py", f"*/{name}/*.py"))
            return _revision.mentions(name, _BUILD_FILES)
        root = tree.resolve() if tree else _revision.repository()
        if path.is_relative_to(root):
            path = path.relative_to(root)
        elif path.suffix != ".so":  # It has a version, as an environment's libraries do.
            return False
        # A cache that names its files by their content serves both sides rightly.
        return not _DIGEST.search("/".join(path.parts[-3:]))


def refusals(base: Loaded, head: Loaded, began: float) -> Iterator[str]:
    """Why no verdict would hold."""
    if not (base.side.tree or head.side.tree):
        return
    for own, other in ((base, head), (head, base)):
        for path in _strays(own):
            yield (
                f"{own.side.text} loaded {path} from the working tree, not from its revision. "
                "Give it a Python with that revision installed, by --base-python or --head-python"
            )
        for path in filter(own.wants, own.lacks(other)):
            yield (
                f"{own.side.text} looks for {Path(path).name}, which only the other side has, "
                f"since a revision holds only tracked files. {_TWO_PYTHONS}"
            )
    for path, own_version in _from_another_checkout(base, head):
        yield (
            f"HEAD loaded {path} from another checkout, and {own_version} differs. "
            "Install the package from this one, or give HEAD as git:REV:CANDIDATE"
        )
    fresh = [path for path in _shared_builds(base, head) if _modified(path) >= began]
    if fresh and (source := _changed_source(base, head)):
        yield (
            f"{source} differs, but both sides loaded {fresh[0]}, which was built during the "
            "gate. Delete it, since it may be either side's, and build beside the sources"
        )


def warnings(base: Loaded, head: Loaded) -> Iterator[str]:
    if not (base.side.tree or head.side.tree):
        return
    for installed, own_version in itertools.islice(_stale_copies(head), 1):
        yield (
            f"Warning: HEAD loaded {installed}, whose {own_version.name} differs from "
            f"{own_version}. Install the package again"
        )
    for own, other in ((base, head), (head, base)):
        for path in own.lacks(other)[:1]:
            yield (
                f"Warning: {own.side.text} loaded no library, and the other side "
                f"{path}. A revision holds only tracked files, and may lack its build"
            )
    if (shared := _shared_builds(base, head)) and (source := _changed_source(base, head)):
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
    # revision, temporary folders, and the environment of its Python.
    prefix = Path(loaded.side.launch.python).parent.parent.resolve()
    is_environment = any((prefix / mark).exists() for mark in ("conda-meta", "pyvenv.cfg"))
    others = [cache_folder(), loaded.side.tree.parent.resolve()]
    scratch = Path(tempfile.gettempdir()).resolve()
    others += [prefix] * (is_environment and not top.is_relative_to(prefix))
    others += [scratch] * (not top.is_relative_to(scratch))
    return [
        path
        for path in loaded.files
        if Path(path).is_relative_to(top)
        and "/site-packages/" not in path
        and not any(map(Path(path).is_relative_to, others))
    ]


def _from_another_checkout(base: Loaded, head: Loaded) -> Iterator[tuple[str, Path]]:
    """An editable install points to one checkout, whichever worktree the gate runs in."""
    top, named = _revision.repository(), Path(head.side.launch.spec).expanduser().resolve()
    if not base.side.tree or head.side.tree or (named.is_file() and top not in named.parents):
        return
    found: dict[Path, list[str]] = {}
    for path in filter(os.path.isabs, head.files):
        root = next((p for p in Path(path).parents if (p / ".git").exists()), top)
        if root != top:
            inside = Path(path).relative_to(root)
            is_kernel = str(base.side.tree.resolve() / inside) in base.files
            if is_kernel and str(top / inside) not in head.files:
                found.setdefault(root, []).append(path)
    for root, paths in found.items():
        yield from _differing(paths, root, top, head.has_library)


def _stale_copies(head: Loaded) -> Iterator[tuple[str, Path]]:
    """HEAD's installed files whose sources differ in the working tree, each with that source."""
    top = _revision.repository()
    installed = [] if head.side.tree else list(filter(None, map(_INSTALLED.match, head.files)))
    for copy, own in itertools.product({each[1] for each in installed}, (top, top / "src")):
        if paths := [e[0] for e in installed if e[1] == copy and (own / e[2]).is_file()]:
            yield from _differing(paths, Path(copy), own, head.has_library)


def _differing(
    loaded: list[str], copy: Path, own: Path, is_compiled: bool
) -> Iterator[tuple[str, Path]]:
    """Files loaded from `copy`, each with its twin or a compiled source that differs in `own`."""
    pairs = [(path, own / Path(path).relative_to(copy)) for path in loaded]
    sources = _revision.tracked_files(*(f"*{end}" for end in _COMPILED)) if is_compiled else []
    pairs += [(loaded[0], source) for source in sources if source.is_relative_to(own)]
    for path, mine in pairs:
        theirs = copy / mine.relative_to(own)
        if mine.is_file() and theirs.is_file() and not filecmp.cmp(mine, theirs, shallow=False):
            yield path, mine


def _shared_builds(base: Loaded, head: Loaded) -> list[str]:
    """Where a side has a build of its own too, what they share is some dependency's."""
    return base.builds if set(base.builds) == set(head.builds) else []


def _changed_source(base: Loaded, head: Loaded) -> str:
    """A file for a compiler, or a submodule, that differs between the two sides, if any."""
    changed = _revision.changes([each.side.tree.name for each in (base, head) if each.side.tree])
    return next((p for p, is_whole in changed.items() if is_whole or p.endswith(_COMPILED)), "")


def _modified(path: str) -> float:
    return Path(path).stat().st_mtime if Path(path).exists() else 0.0
