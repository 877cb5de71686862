"""A side of the gate that would time another build, or another checkout, than its own."""

import subprocess
from pathlib import Path

import pytest

from tests.support import QUICK, candidate, commit, git, verdicts

BASE64 = "Qm9vay-w_hY3kT-n0pZr_UuVv-Ww1X_yYz-AaBb_CcD"
BUILD = "cc -shared -fPIC -nostdlib {} -o {}"
WAITS = """
import ctypes, os, pathlib, subprocess, time
here = pathlib.Path(__file__).parent
{}
layer_norm = lambda *a: (library.wait() and time.sleep(0.1)) or right(*a)
"""


def write_c(waits):
    Path("kernel.c").write_text(f"int wait(void) {{ return {waits}; }}")


@pytest.fixture
def gate(cli, monkeypatch):
    git("init", "pr-1a2b3c4d")  # It looks like a digest, and must not be taken for one.
    monkeypatch.chdir("pr-1a2b3c4d")
    monkeypatch.setenv("PWD", str(Path.cwd()))
    Path(".gitignore").write_text("*.so")
    write_c(0)
    return lambda name="kernel.py": cli("gate", f"git:HEAD:{name}", name, *QUICK)


def test_a_makefile_finds_its_own_revision_in_pwd(gate):
    Path("Makefile").write_text("kernel.so:\n\t" + BUILD.format("$(PWD)/kernel.c", "$@"))
    load = "subprocess.run('make', cwd=here)\nlibrary = ctypes.CDLL(here / 'kernel.so')"
    candidate(WAITS.format(load))
    commit()
    write_c(1)
    assert verdicts(gate()) == {"layer_norm": "regression"}


@pytest.mark.parametrize(
    ("name", "changed", "code"),
    [("kernel", True, 2), ("kernel", False, 0), ("kernel-01234abc", True, 0), (BASE64, True, 0)],
    ids=["changed", "unchanged", "named by its content", "in base64"],
)
def test_two_sides_that_build_into_one_file_are_refused(gate, tmp_path, name, changed, code):
    built = tmp_path / f"{name}.so"
    command = f"[ -e {built} ] || ({BUILD.format('kernel.c', '$$.so')} && mv -n $$.so {built})"
    load = f"subprocess.run({command!r}, shell=True)\nlibrary = ctypes.CDLL({str(built)!r})"
    candidate(WAITS.format(load))
    commit()
    Path("kernel.c").write_text(Path("kernel.c").read_text() + " " * changed)
    result = gate()
    assert (result.code, "built during the gate" in result.text) == (code, code == 2)


def test_one_installed_build_for_sources_that_differ_draws_a_warning(gate, tmp_path):
    subprocess.run(BUILD.format("kernel.c", tmp_path / "kernel.so").split(), check=True)
    candidate(WAITS.format(f"library = ctypes.CDLL({str(tmp_path / 'kernel.so')!r})"))
    commit()
    write_c(1)
    assert "Warning: kernel.c differs, but both sides loaded the same" in gate().text


@pytest.mark.parametrize(
    ("base", "code"),
    [
        ("try: ctypes.CDLL(here / 'native.so')\nexcept OSError: pass", 2),
        ("try: import native\nexcept ImportError: pass", 2),
        ("try: import loader\nexcept OSError: pass", 2),
        ("try: np.ctypeslib.load_library('native', here)\nexcept OSError: import markupsafe", 2),
        ("", 0),
    ],
    ids=[
        "ctypes",
        "extension",
        "in a module that fails",
        "beside a dependency",
        "the library is new",
    ],
)
def test_a_revision_that_falls_back_for_lack_of_its_build_is_refused(gate, base, code):
    Path("loader.py").write_text("import ctypes; ctypes.CDLL('./native.so')")
    candidate(WAITS.format(base) + "layer_norm = right")
    commit()
    subprocess.run(BUILD.format("kernel.c", "native.so").split(), check=True)
    candidate(WAITS.format("library = ctypes.CDLL(here / 'native.so')"))
    result = gate()
    assert (result.code, "native.so" in result.text) == (code, True)
    assert ("loaded no library" in result.text) == (code == 0)


@pytest.mark.parametrize("edit", ["", "layer_norm = None"])
def test_a_head_that_loads_another_checkout_is_refused(gate, monkeypatch, edit):
    candidate(name="src/mine.py")
    Path("kernel.py").write_text("from mine import layer_norm")
    commit()
    monkeypatch.setenv("PYTHONPATH", str(Path("src").resolve()))  # As an editable install does.
    git("worktree", "add", "../feature")
    monkeypatch.chdir("../feature")
    candidate(edit, "src/mine.py")
    result = gate()
    assert (result.code, "another checkout" in result.text) == ((2, True) if edit else (0, False))


def test_each_side_compiles_into_empty_caches_of_its_own(gate, tmp_path):
    names = ("NUMBA_CACHE_DIR", "TORCH_EXTENSIONS_DIR")
    log = tmp_path / "log"
    candidate(f"import os\nprint(*map(os.environ.get, {names}), file=open({str(log)!r}, 'a'))")
    commit()
    assert gate().code == 0
    assert len(set(log.read_text().split())) == 4


@pytest.mark.parametrize("how", ["the root has its name too", "its folder is on the path"])
def test_both_sides_take_the_candidates_neighbour(gate, monkeypatch, how):
    Path("code_of_mine.py").write_text("raise ImportError('not this one')")
    candidate(name="fast/code_of_mine.py")
    Path("fast/kernel.py").write_text("from code_of_mine import layer_norm")
    if how == "the root has its name too":
        Path("kernel.py").write_text("")
    else:
        monkeypatch.syspath_prepend(Path("fast").resolve())
    commit()
    assert gate("fast/kernel.py").code == 0


def test_a_library_inside_an_installed_package_tells_the_sides_apart(gate, cli):
    for side in (0, 1):
        write_c(side)
        folder = Path(f"{side}/site-packages/mine")
        candidate(WAITS.format("library = ctypes.CDLL(here / 'kernel.so')"), folder / "__init__.py")
        subprocess.run(BUILD.format("kernel.c", folder / "kernel.so").split(), check=True)
        add = "import sys; sys.path.append(__file__.replace('kernel.py', 'site-packages'))"
        Path(f"{side}/kernel.py").write_text(f"{add}\nfrom mine import layer_norm")
    result = cli("gate", "0/kernel.py", "1/kernel.py", *QUICK)
    assert (result.code, "with itself" in result.text) == (1, False)


@pytest.mark.parametrize("base", ["deleted", "other", "by digest"])
def test_a_revision_that_builds_its_own_library_is_not_refused(gate, base):
    def source(name, then=""):
        command = f"[ -e {name} ] || {BUILD.format('kernel.c', name)}"
        load = f"subprocess.run({command!r}, shell=True)\nlibrary = ctypes.CDLL(here / '{name}')"
        return WAITS.format(f"{load}\nNAMES = 'native.so', 'other.so'\n{then}")

    (cache := Path("../0123456789ab").resolve()).mkdir()
    name = cache / "native.so" if base == "by digest" else "other.so"
    candidate(source(name, "os.remove('other.so')" * (base == "deleted")))
    commit()
    candidate(source("native.so"))
    result = gate()
    assert (result.code, "Warning" in result.text) == (0, False)


def test_a_dependencys_extension_is_no_build_of_the_repository(gate):
    Path("mine").mkdir()
    candidate("try: import mine._speedups\nexcept ImportError: pass")
    commit()
    write_c(1)
    Path("kernel.py").write_text(Path("kernel.py").read_text() + "\nimport markupsafe")
    result = gate()
    assert (result.code, "Warning" in result.text) == (0, False)


@pytest.mark.parametrize("is_compiled", [True, False])
def test_a_source_that_differs_in_another_checkout_counts_if_compiled(
    gate, monkeypatch, is_compiled
):
    build = BUILD.format("{here.parent}/kernel.c", "{here}/kernel.so")
    load = f"os.system(f{build!r})\nlibrary = ctypes.CDLL(here / 'kernel.so')"
    candidate(WAITS.format(load) * is_compiled, "src/mine.py")
    commit()
    monkeypatch.setenv("PYTHONPATH", str(Path("src").resolve()))
    git("worktree", "add", "../feature")
    monkeypatch.chdir("../feature")
    write_c(1)
    result = gate("mine")
    assert (result.code, "kernel.c differs" in result.text) == (2 * is_compiled, is_compiled)


def test_a_candidate_named_as_its_package_keeps_its_neighbours_last(gate, monkeypatch):
    candidate("import colorsys; colorsys.rgb_to_hsv", "src/mine.py")
    candidate("from mine import layer_norm", "checks/mine.py")
    Path("checks/colorsys.py").write_text("")
    commit()
    monkeypatch.setenv("PYTHONPATH", str(Path("src").resolve()))
    assert gate("checks/mine.py").code == 0


@pytest.mark.parametrize("name", ["libother.so", "libother.so.3"])
def test_a_library_of_the_environment_does_not_hide_a_missing_build(gate, tmp_path, name):
    subprocess.run(BUILD.format("kernel.c", tmp_path / name).split(), check=True)
    load = f"ctypes.CDLL({str(tmp_path / name)!r})\ntry: ctypes.CDLL(here / 'native.so')"
    candidate(WAITS.format(f"{load}\nexcept OSError: pass") + "layer_norm = right")
    commit()
    write_c(1)
    assert ("Warning: kernel.c differs" in gate().text) == name.endswith(".so")
    subprocess.run(BUILD.format("kernel.c", "native.so").split(), check=True)
    assert gate().code == 2


def test_a_temporary_folder_in_the_repository_is_not_the_working_tree(gate, monkeypatch):
    Path("scratch").mkdir()
    monkeypatch.setenv("TMPDIR", str(Path("scratch").resolve()))
    monkeypatch.setattr("tempfile.tempdir", None)
    build = f"os.system({BUILD.format('kernel.c', '')!r} + built)"
    load = f"import tempfile\nbuilt = tempfile.mkdtemp() + '/k.so'\n{build}"
    candidate(WAITS.format(f"{load}\nlibrary = ctypes.CDLL(built)"))
    commit()
    assert gate().code == 0
