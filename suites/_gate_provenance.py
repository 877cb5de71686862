"""Finds from the files that they loaded whether the gate's sides timed the code that they name."""

import filecmp
import functools
import itertools
import re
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

    @property
    def has_no_build(self) -> bool:
        is_gone = any(path.startswith(DELETED) for path in self.files)
        return bool(self.side.tree and self.files and not (self.builds or is_gone))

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
        # A cache that names its files by their content serves both sides rightly.
        is_in_tree = bool(tree and path.is_relative_to(tree.resolve()))
        return is_in_tree or not _DIGEST.search("/".join(path.parts[-3:]))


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
        for path in filter(own.wants, other.builds if own.has_no_build else []):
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
        if own.has_no_build and other.builds:
            yield (
                f"Warning: {own.side.text} loaded no library, and the other side "
                f"{other.builds[0]}. A revision holds only tracked files, and may lack its build"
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


def _from_another_checkout(base: Loaded, head: Loaded) -> Iterator[tuple[str, Path]]:
    """An editable install points to one checkout, whichever worktree the gate runs in."""
    top, named = _revision.repository(), Path(head.side.launch.spec).expanduser().resolve()
    if not base.side.tree or head.side.tree or (named.is_file() and top not in named.parents):
        return
    for path in head.files:
        root = next((p for p in Path(path).parents if (p / ".git").exists()), top)
        if root != top and Path(path).is_absolute():
            inside = Path(path).relative_to(root)
            is_kernel = str(base.side.tree.resolve() / inside) in base.files
            if is_kernel and str(top / inside) not in head.files:
                yield from ((path, own) for own in _differing(root, top, inside))


def _stale_copies(head: Loaded) -> Iterator[tuple[str, Path]]:
    """HEAD's installed files whose sources differ in the working tree, each with that source."""
    top = _revision.repository()
    for path in () if head.side.tree else head.files:
        if installed := _INSTALLED.match(path):
            for root in (top, top / "src"):
                if (root / installed[2]).is_file():
                    differing = _differing(Path(installed[1]), root, Path(installed[2]))
                    yield from ((path, own) for own in differing)


def _differing(copy: Path, own: Path, loaded: Path) -> Iterator[Path]:
    """Those of the loaded file and the compiled sources under `own` that differ under `copy`."""
    sources = _revision.tracked_files(*(f"*{suffix}" for suffix in _COMPILED))
    for path in (own / loaded, *(each for each in sources if each.is_relative_to(own))):
        other = copy / path.relative_to(own)
        if path.is_file() and other.is_file() and not filecmp.cmp(path, other, shallow=False):
            yield path


def _shared_builds(base: Loaded, head: Loaded) -> list[str]:
    """Where a side has a build of its own too, what they share is some dependency's."""
    return base.builds if set(base.builds) == set(head.builds) else []


def _changed_source(base: Loaded, head: Loaded) -> str:
    """A file for a compiler, or a submodule, that differs between the two sides, if any."""
    changed = _revision.changes([each.side.tree.name for each in (base, head) if each.side.tree])
    return next((p for p, is_whole in changed.items() if is_whole or p.endswith(_COMPILED)), "")


def _modified(path: str) -> float:
    return Path(path).stat().st_mtime if Path(path).exists() else 0.0
