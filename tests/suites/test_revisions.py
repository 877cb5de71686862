"""The gate's sides of the form git:REV:CANDIDATE."""

import shutil
from pathlib import Path

import pytest

from normcheck.suites._gate_provenance import Loaded, _strays
from normcheck.suites._gate_sides import Side
from normcheck.suites._process import Launch
from tests.support import QUICK, candidate, commit, git, verdicts

SLOW = "import time\nlayer_norm = lambda *a: time.sleep(0.1) or right(*a)"


def test_a_revision_brings_its_own_package_and_a_slower_head_is_a_regression(cli):
    candidate(name="src/mine/__init__.py")
    Path("kernel.py").write_text("from mine import layer_norm")
    for words in (["init"], ["add", "."], ["commit", "-m", "fast"]):
        git(*words)
    candidate(SLOW, "src/mine/__init__.py")
    git("commit", "-am", "slow")
    result = cli("gate", "git:HEAD~:kernel.py", "git:HEAD:kernel.py", *QUICK)
    assert (result.code, verdicts(result)) == (1, {"layer_norm": "regression"})
    assert result.text.count("src/mine/__init__.py") == 2
    assert "Warning" not in result.text


@pytest.mark.parametrize(
    ("base", "words"),
    [
        ("git:nope:kernel.py", "nope is not a revision"),
        ("git:HEAD", "git:REV:CANDIDATE"),
        ("gone.py", "no such file"),
        ("a.json", "one of each"),
    ],
)
def test_a_side_that_cannot_be_had_exits_2(cli, base, words):
    git("init")
    result = cli("gate", base, candidate(), *QUICK)
    assert result.code == 2
    assert words in result.text


def test_a_revision_that_reaches_into_the_working_tree_is_refused(cli, tmp_path):
    candidate(name="built/kernel_code.py")
    source = f"import sys; sys.path.append({str(tmp_path / 'built')!r}); from kernel_code import *"
    Path("kernel.py").write_text(source)
    for words in (["init"], ["add", "kernel.py"], ["commit", "-m", "first"]):
        git(*words)
    result = cli("gate", "git:HEAD:kernel.py", "kernel.py", *QUICK)
    assert result.code == 2
    assert "kernel_code.py from the working tree" in result.text


@pytest.fixture
def with_submodules(tmp_path, monkeypatch):
    """A repository whose kernel is in a submodule's submodule: fast at HEAD~, and slow at HEAD."""
    monkeypatch.chdir(tmp_path)
    for name in ("inner", "outer", "top"):
        git("init", name)
    candidate(name="inner/code.py")
    commit("inner")
    git("-C", "outer", "submodule", "add", "../inner", "inner")
    commit("outer")
    monkeypatch.chdir("top")
    git("submodule", "add", "--name", "a.name é", "../outer", "vendor/outer")
    git("submodule", "update", "--init", "--recursive")
    Path("kernel.py").write_text("from vendor.outer.inner.code import layer_norm")
    commit()
    candidate(SLOW, "vendor/outer/inner/code.py")
    for folder in ("vendor/outer/inner", "vendor/outer", "."):
        commit(folder)


def files():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


@pytest.mark.parametrize("state", ["checked out", "removed", "in a hook", "in another worktree"])
def test_a_revision_brings_its_submodules_as_they_were(cli, with_submodules, monkeypatch, state):
    git("config", "submodule.recurse", "true")
    if state == "removed":
        shutil.rmtree("vendor")
    elif state == "in a hook":
        monkeypatch.setenv("GIT_DIR", str(Path(".git").resolve()))
    elif state == "in another worktree":
        git("-c", "submodule.recurse=false", "worktree", "add", "../other")
        monkeypatch.chdir("../other")
    before = files()
    result = cli("gate", "git:HEAD~:kernel.py", "git:HEAD:kernel.py", *QUICK, "--out=../report")
    assert result.code == 1
    assert "1 regression" in result.text
    assert "Warning" not in result.text
    assert files() == before


@pytest.mark.parametrize(("base", "code"), [("kernel.py", 2), ("alone.py", 0)])
def test_a_submodule_that_was_never_fetched_is_named(cli, with_submodules, monkeypatch, base, code):
    candidate(name="alone.py")
    commit()
    git("clone", ".", "../clone")
    monkeypatch.chdir("../clone")
    result = cli("gate", f"git:HEAD:{base}", "alone.py", *QUICK, "--threshold=100000")
    assert result.code == code
    assert f"git:HEAD:{base} lacks its submodule vendor/outer" in result.text


def test_a_submodule_that_cannot_be_checked_out_is_left_empty(cli, with_submodules):
    Path("vendor/outer/.gitattributes").write_text("z.bin filter=remote")
    Path("vendor/outer/z.bin").write_text("a pointer")
    commit("vendor/outer")
    candidate("import os\nassert not os.listdir('vendor/outer')", "alone.py")
    commit()
    for key, value in (("smudge", "false"), ("required", "true")):
        git("-C", "vendor/outer", "config", f"filter.remote.{key}", value)
    result = cli("gate", "git:HEAD:alone.py", "git:HEAD:alone.py", *QUICK, "--threshold=100000")
    assert result.code == 0
    assert "lacks its submodule vendor/outer" in result.text
    assert "z.bin" in result.text


@pytest.mark.parametrize("index", ["--sparse-index", "--no-sparse-index"])
def test_a_revision_is_whole_in_a_sparse_checkout(cli, index):
    candidate(name="elsewhere/code.py")
    Path("kernel.py").write_text("from elsewhere.code import layer_norm")
    git("init")
    commit()
    git("sparse-checkout", "set", "--cone", index, "nothing")
    result = cli("gate", "git:HEAD:kernel.py", candidate(name="a.py"), *QUICK, "--threshold=100000")
    assert (result.code, verdicts(result)) == (0, {"layer_norm": "fine"})


@pytest.mark.parametrize("edit", ["", "# Not installed yet."])
def test_a_head_that_loads_an_outdated_copy_of_its_package_says_so(cli, monkeypatch, edit):
    candidate(name="site-packages/mine.py")
    monkeypatch.setenv("PYTHONPATH", str(Path("site-packages").resolve()))
    git("init", "top")
    monkeypatch.chdir("top")
    candidate(name="src/mine.py")
    Path("kernel.py").write_text("from mine import layer_norm")
    commit()
    candidate(edit, "src/mine.py")
    result = cli("gate", "git:HEAD:kernel.py", "kernel.py", *QUICK, "--threshold=100000")
    assert ("src/mine.py. Install the package again" in result.text) == bool(edit)


def test_a_revisions_candidate_in_a_folder_of_its_own_name_imports_its_neighbour(cli):
    candidate("from norm import SCALE", "norm/helper.py")
    Path("helper.py").write_text("")
    Path("norm/norm.py").write_text("SCALE = 1\nfrom helper import layer_norm")
    git("init")
    commit()
    result = cli("gate", "git:HEAD:norm/norm.py", "norm/norm.py", *QUICK, "--threshold=100000")
    assert verdicts(result) == {"layer_norm": "fine"}


@pytest.mark.parametrize("mark", ["conda-meta", "pyvenv.cfg"])
def test_an_environment_in_the_repository_is_not_the_working_tree(cli, mark):
    git("init")
    Path("env", mark).mkdir(parents=True)
    files = [str(Path(name).resolve()) for name in ("env/lib/libz.so", "lib/libmine.so")]
    launch = Launch("", python=str(Path("env/bin/python").resolve()))
    assert _strays(Loaded(Side("", launch, Path("/scratch/base/tree")), files)) == files[1:]
