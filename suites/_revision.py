"""Copies the files of a git revision into a folder, and leaves the repository as it is."""

import os
import shutil
import subprocess
import tempfile
from collections.abc import Iterator, Sequence
from itertools import chain
from pathlib import Path

from normcheck.suites._settings import InputError

_SUBMODULE_MODE = "160000 "
_NOT_FETCHED = (
    "its commit is not on this machine. "
    "Run `git submodule update --init --recursive`, and fetch that submodule's history"
)


class _GitError(InputError):
    def __init__(self, why: str) -> None:
        super().__init__(f"git:REV:CANDIDATE needs a git repository: {why}")
        self.why = why


def repository() -> Path:
    """The top of the working tree that holds the current folder."""
    return Path(_git("rev-parse", "--show-toplevel"))


def commit_of(revision: str) -> str:
    try:
        return _git("rev-parse", "--verify", "--end-of-options", f"{revision}^{{commit}}")
    except InputError:
        raise InputError(
            f"{revision} is not a revision of {repository()}. In CI, fetch it first"
        ) from None


def changes(commits: Sequence[str]) -> dict[str, bool]:
    """The paths that differ between two commits, or one and the working tree.

    Each tells whether it is a submodule.
    """
    words = _at_top("diff", "--raw", "--no-renames", "-z", *commits, "--")
    pairs = zip(words[::2], words[1::2], strict=True)
    return {path: _SUBMODULE_MODE in modes for modes, path in pairs}


def tracked_files(*patterns: str) -> list[Path]:
    top = repository()
    return [top / path for path in _at_top("ls-files", "-z", "--recurse-submodules", *patterns)]


def mentions(word: str, patterns: Sequence[str]) -> bool:
    """Whether a tracked file that matches a pattern has that word."""
    return bool(_at_top("grep", "-lzwF", "-e", word, "--", *patterns))


def unpack(commit: str, tree: Path) -> dict[Path, str]:
    """Gives the submodules that stay empty, each with the reason. The kernel may not need them."""
    top = repository()
    lacking = _unpack(("-C", str(top)), top, commit, tree)
    return {path.relative_to(tree): why for path, why in lacking.items()}


def _unpack(where: tuple[str, ...], checkout: Path, commit: str, tree: Path) -> dict[Path, str]:
    """`where` points git to the repository, and `checkout` is where the user would have it."""
    tree.mkdir(parents=True, exist_ok=True)
    # An index of its own, unlike `git archive`, also brings the files marked export-ignore.
    with tempfile.TemporaryDirectory(prefix="normcheck-") as folder:
        index = {"GIT_INDEX_FILE": f"{folder}/index"}
        _git(*where, "read-tree", commit, **index)
        _git(*where, "checkout-index", "--all", f"--prefix={tree}/", **index)

    lacking: dict[Path, str] = {}
    for entry in _git(*where, "ls-tree", "-r", "-z", "--full-tree", commit).split("\0"):
        if not entry.startswith(_SUBMODULE_MODE):
            continue
        fields, _, path = entry.partition("\t")
        wanted, target = fields.split()[2], tree / path
        for store in chain([checkout / path / ".git"], _stores(where, tree, path)):
            inner = ("-C", str(target), f"--git-dir={store}", f"--work-tree={target}")
            if _try_git(*inner, "cat-file", "-t", wanted) == "commit":
                try:
                    lacking |= _unpack(inner, checkout / path, wanted, target)
                except _GitError as error:
                    shutil.rmtree(target)
                    target.mkdir()
                    lacking[target] = error.why
                break
        else:
            lacking[target] = _NOT_FETCHED
    return lacking


def _stores(where: tuple[str, ...], tree: Path, path: str) -> Iterator[Path]:
    """Where git keeps a submodule by its name, which lasts when it is moved or removed."""
    query = ("config", "-z", f"--file={tree / '.gitmodules'}", "--get-regexp", r"\.path$")
    for setting in _try_git(*where, *query).split("\0"):
        key, _, value = setting.partition("\n")
        if value == path:
            name = key.removeprefix("submodule.").removesuffix(".path")
            for flag in ("--git-dir", "--git-common-dir"):  # They differ in a linked worktree.
                yield Path(where[1], _git(*where, "rev-parse", flag), "modules", name)


def _at_top(*arguments: str) -> list[str]:
    """The fields that git prints with -z; none if it fails."""
    return _try_git("-C", str(repository()), *arguments).split("\0")[:-1]


def _try_git(*arguments: str) -> str:
    try:
        return _git(*arguments)
    except InputError:
        return ""


def _git(*arguments: str, **environment: str) -> str:
    try:
        done = subprocess.run(
            ["git", *arguments], capture_output=True, env=os.environ | environment
        )
    except FileNotFoundError:
        raise InputError("git:REV:CANDIDATE needs git, which is not installed") from None
    if done.returncode:
        raise _GitError(done.stderr.decode(errors="replace").strip())
    return os.fsdecode(done.stdout).removesuffix("\n")
