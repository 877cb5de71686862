"""The first-use build. A stand-in compiler keeps most of these tests short."""

import os
import shutil
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from normcheck import impl
from normcheck.impl import _build, _library
from normcheck.impl._build import Build
from normcheck.impl._cache import cache_folder
from tests.support import environment, python

COMPILER = """#!/bin/sh
case "$*" in *-dM*|*--version*) exec c++ "$@";; esac
echo "$*" >> "$(dirname "$0")/log"
while [ "$1" != -o ]; do shift; done
echo half > "$2"
while [ -e "$(dirname "$0")/hold" ]; do sleep 0.05; done
echo whole > "$2"
"""


@pytest.fixture
def log(tmp_path, monkeypatch):
    """Gives the stand-in's command lines so far, and forgets them."""
    (tmp_path / "cxx").write_text(COMPILER)
    (tmp_path / "cxx").chmod(0o755)
    monkeypatch.setenv("CXX", str(tmp_path / "cxx"))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))

    def read():
        (tmp_path / "log").touch()
        lines = (tmp_path / "log").read_text().splitlines()
        (tmp_path / "log").unlink()
        return lines

    return read


def test_concurrent_first_uses_build_once_and_say_so(log, capsys):
    with ThreadPoolExecutor(4) as pool:
        (library,) = set(pool.map(lambda _: Build().library(), range(4)))
    assert sum("-shared" in line for line in log()) == 1
    assert capsys.readouterr().err.count("normcheck: building the fused ops") == 1
    assert library.parent.stat().st_mode & 0o077 == 0
    assert Build().library() == library
    assert log() == []


def test_an_edit_recompiles_only_what_includes_it(log, tmp_path, monkeypatch):
    monkeypatch.setattr(_build, "KERNELS", shutil.copytree(_build.KERNELS, tmp_path / "kernels"))
    before = Build().library()
    log()
    with (tmp_path / "kernels/cpu/tally.h").open("a") as header:
        header.write("\n")
    assert Build().library() != before
    compiled, linked = log()
    assert "cpu/reduce.cc" in compiled
    assert "-shared" in linked


def test_other_cpu_features_get_another_library(log, monkeypatch):
    before = Build().library()
    monkeypatch.setenv("NORMCHECK_CXXFLAGS", "-DOTHER_CPU")
    assert Build().library() != before


@pytest.mark.parametrize("name", ["com_google_highway", "highway"])
def test_highway_is_found_under_the_name_of_each_release(name, log, tmp_path, monkeypatch):
    monkeypatch.setattr(_build.tf.sysconfig, "get_include", lambda: str(tmp_path))
    (tmp_path / "external" / name / "hwy").mkdir(parents=True)
    with pytest.raises(impl.BuildError, match=r"has no hwy/highway\.h"):
        Build()
    (tmp_path / "external" / name / "hwy/highway.h").touch()
    Build().library()
    assert any(f"-I{tmp_path}/external/{name} " in line for line in log())


def linkers(lines):
    links = [line.split() for line in lines if "-shared" in line]
    return [[word for word in link if word.startswith("-fuse-ld=")] for link in links]


def test_gold_links_if_it_can_and_the_default_linker_if_not(log, tmp_path, monkeypatch):
    Build().library()
    assert linkers(log()) == [["-fuse-ld=gold"]]
    no_gold = 'case "$*" in *-fuse-ld=gold*) exit 1;; esac\nwhile'
    (tmp_path / "cxx").write_text(COMPILER.replace("while", no_gold, 1))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "other"))
    assert Build().library().read_text() == "whole\n"
    assert linkers(log()) == [["-fuse-ld=gold"], []]


@pytest.mark.parametrize("variable", ["CXX", "NORMCHECK_CXXFLAGS"])
def test_a_linker_that_the_user_names_is_the_only_one(log, monkeypatch, variable):
    monkeypatch.setenv(variable, os.environ.get(variable, "") + " -fuse-ld=bfd")
    Build().library()
    assert linkers(log()) == [["-fuse-ld=bfd"]]


def test_a_build_that_is_killed_half_way_leaves_nothing_that_is_used(log, tmp_path):
    (tmp_path / "hold").touch()
    command = [sys.executable, "-c", "from normcheck import impl; impl.load()"]
    with subprocess.Popen(command, env=environment(), start_new_session=True) as first:
        while not list(cache_folder().glob("unfinished-*/*.o")):
            assert first.poll() is None
            time.sleep(0.05)
        os.killpg(first.pid, signal.SIGKILL)
    (tmp_path / "hold").unlink()
    Build().library()
    assert {path.read_text() for path in cache_folder().glob("*.*o")} == {"whole\n"}
    assert not list(cache_folder().glob("unfinished-*"))


def test_a_compile_error_and_an_unwritable_cache_are_named(log, tmp_path, monkeypatch):
    (tmp_path / "cxx").write_text(
        COMPILER.replace("echo half", "echo 'error: no luck' >&2; exit 1 #")
    )
    with pytest.raises(impl.BuildError, match="error: no luck"):
        Build().library()
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cxx"))
    with pytest.raises(impl.BuildError, match=r"cannot write the build cache.*XDG_CACHE_HOME"):
        Build().library()


@pytest.mark.parametrize(
    ("message", "advice"),
    [
        ("libstdc++.so.6: version `GLIBCXX_3.4.32' not found", "point CXX at an older"),
        ("failed to map segment from shared object", "noexec"),
    ],
)
def test_a_library_that_does_not_load_gets_a_way_out(log, monkeypatch, message, advice):
    def refuse(path):
        raise _build.tf.errors.NotFoundError(None, None, message)

    monkeypatch.setattr(_build.tf, "load_op_library", refuse)
    monkeypatch.setattr(_library, "_why_no_gpu_kernels", None)
    with pytest.raises(impl.BuildError, match=f"(?s){message[-20:]}.*{advice}"):
        _library._load_library()


def test_a_damaged_library_is_made_again_and_works_under_xla_when_loaded_late(tmp_path):
    library = Build().library()
    copy = shutil.copytree(
        cache_folder(), tmp_path / "normcheck", ignore=shutil.ignore_patterns("unfinished-*")
    )
    os.truncate(copy / library.name, 4096)
    source = """
        import numpy as np, tensorflow as tf
        tf.function(tf.sin, jit_compile=True)(tf.ones(2))
        import normcheck
        normcheck.impl.load()
        x = np.float32([[1, 2, 4]])
        y = tf.function(normcheck.impl.layer_norm, jit_compile=True)(x)
        normcheck.assert_layer_norm_close(y, x)
    """
    python(source, XDG_CACHE_HOME=tmp_path)


def test_without_a_compiler_the_functions_warn_once_and_still_work(tmp_path):
    source = """
        import warnings
        import numpy as np
        import normcheck
        from normcheck import impl
        x = np.float32([[1, 2, 4]])
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            normcheck.assert_layer_norm_close(impl.layer_norm(x), x)
            normcheck.assert_rms_norm_close(impl.rms_norm(x), x)
            assert impl.summarize(x)["sum"] == 7
        for w in caught:
            if w.category is RuntimeWarning:
                print(w.filename, w.message)
    """
    (warning,) = python(source, PATH=tmp_path, CXX="").splitlines()
    assert warning.startswith("<string> normcheck uses plain TensorFlow ops")
    assert "apt install g++" in warning


def test_without_a_compiler_fused_is_refused_and_doctor_says_why(cli, monkeypatch):
    monkeypatch.setenv("CXX", "no-such-compiler")
    result = cli.run("fused")
    assert result.code == 2
    assert "apt install g++" in result.text
    lines = dict(line.split(":", 1) for line in cli("doctor").text.splitlines())
    assert {"TensorFlow", "Compiler", "SIMD target", "CUDA", "Cache"} <= set(lines)
    assert "no-such-compiler" in lines["Compiler"]


@pytest.mark.parametrize(
    "start",
    [
        "sys.stderr = None; build()",
        "sys.stderr = open('/dev/full', 'w'); build(); sys.stderr = sys.__stderr__",
        "threading.Thread(target=lambda: (threading.main_thread().join(), build())).start()",
    ],
    ids=["no stderr", "a full stderr", "after the main thread"],
)
def test_a_build_needs_neither_stderr_nor_the_main_thread(log, start):
    source = f"""
        import sys, threading
        from normcheck.impl import _cuda_build, _toolchain
        recipe = _cuda_build.for_emulation(_toolchain.find_compiler())
        build = lambda: print(recipe.library().suffix)
        {start}
    """
    assert python(source) == ".so\n"


def test_the_linkers_own_reason_is_shown(log, tmp_path):
    lines = "echo 'ld: No space left' >&2; echo 'collect2: error: ld returned 1' >&2; exit 1 #"
    (tmp_path / "cxx").write_text(COMPILER.replace("echo half", lines))
    with pytest.raises(impl.BuildError, match="No space left"):
        Build().library()
