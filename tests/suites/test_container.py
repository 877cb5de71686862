"""Limits on CPU time and memory. The control groups are files laid out as Linux does."""

import math
import os
from pathlib import Path

import pytest

from normcheck.suites import _container, _machine
from tests.support import QUICK, candidate

V1 = "4:memory:/docker/a\n2:cpu,cpuacct:/docker/a\n1:cpuset:/\n0::/\n"
V2 = "0::/pods/a\n"
GIB = 2**30


@pytest.fixture
def container(tmp_path, monkeypatch):
    def enter(membership, files):
        for name, text in {"membership": membership, **files}.items():
            (tmp_path / "groups" / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / "groups" / name).write_text(f"{text}\n")
        monkeypatch.setattr(_container, "MEMBERSHIP", tmp_path / "groups" / "membership")
        monkeypatch.setattr(_container, "MOUNTS", tmp_path / "groups")

    return enter


def v1_quota(folder, quota):
    return {f"{folder}/cpu.cfs_quota_us": quota, f"{folder}/cpu.cfs_period_us": 100000}


@pytest.mark.parametrize(
    ("membership", "files", "cores"),
    [
        ("", {}, 64),
        ("0::/", {"cpu.max": "max 100000"}, 64),
        ("0::/", {"cpu.max": "400000 100000"}, 4),
        ("0::/", {"cpu.max": "250000 100000"}, 2),
        ("0::/", {"cpu.max": "50000 100000"}, 1),
        ("0::/", {"cpu.max": "9900000 100000"}, 64),
        (V2, {"pods/a/cpu.max": "max 100000", "pods/cpu.max": "150000 50000"}, 3),
        (V2, {"pods/a/cpu.max": "200000 100000", "pods/b/cpu.max": "100000 100000"}, 2),
        (V1, v1_quota("cpu", -1), 64),
        (V1, v1_quota("cpu", 200000), 2),
        (V1, v1_quota("cpu", -1) | v1_quota("cpu/docker/a", 800000), 8),
    ],
)
def test_a_quota_on_a_large_host_sets_the_cores(container, monkeypatch, membership, files, cores):
    container(membership, files)
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: set(range(64)))
    assert _machine.cores() == cores


@pytest.mark.parametrize(
    ("membership", "files", "free"),
    [
        ("0::/", {"memory.max": "max", "memory.stat": "anon 5"}, math.inf),
        ("0::/", {"memory.max": 3 * GIB, "memory.stat": f"anon {GIB}\nfile {GIB}"}, 2 * GIB),
        (V2, {"pods/memory.max": 2 * GIB, "pods/memory.stat": f"anon {GIB}"}, GIB),
        (
            V1,
            {"memory/memory.limit_in_bytes": 9, "memory/memory.stat": "rss 1\ntotal_rss 4"},
            5,
        ),
    ],
)
def test_free_memory_is_within_the_limit(container, membership, files, free):
    container(membership, files)
    assert _container.free_memory() == free
    assert _machine.free_memory() <= free


def test_a_sandbox_that_forbids_choosing_cores_does_not_stop_the_gate(cli, container, monkeypatch):
    def forbidden(pid, cores):
        raise PermissionError

    container("0::/", {"cpu.max": "100000 100000"})
    monkeypatch.setattr(os, "sched_setaffinity", forbidden)
    assert cli("gate", candidate(), candidate(), *QUICK, "--threshold=100000").code == 0


@pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="needs two cores")
def test_under_a_quota_both_sides_get_that_many_threads_on_the_same_cores(cli, container):
    container("0::/", {"cpu.max": "100000 100000"})
    source = """
        import os
        print(os.environ["OMP_NUM_THREADS"], *os.sched_getaffinity(0), file=open("seen", "a"))
    """
    result = cli("gate", candidate(source), candidate(source), *QUICK, "--threshold=100000")
    (seen,) = set(Path("seen").read_text().splitlines())
    threads, *cores = seen.split()
    assert (result.code, threads, len(cores)) == (0, "1", 1)
