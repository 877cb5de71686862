"""Benchmarks. Where a time matters, the kernel sleeps so long that no noise matters."""

import json
from pathlib import Path

import pytest

from normcheck.suites._host.clocks import GpuClock
from tests.support import QUICK, QUICK_BENCH, candidate


def test_a_row_carries_its_figures_hardware_and_versions(cli):
    result = cli("bench", "sound:two-pass", "numpy", *QUICK_BENCH, "--benchmark-json=saved.json")
    assert result.code == 0
    table = result.table("bench.csv").set_index(["candidate", "case"])
    assert len(table.loc["sound:two-pass"]) == 6
    assert len(table.loc["numpy"]) == 10
    row = table.loc["sound:two-pass", "layer_norm_grad/together/float32/8x16"]
    assert row["gb_per_s"] == pytest.approx(5 * 8 * 16 * 4 / row["median_seconds"] / 1e9)
    assert row["share_of_copy"] == pytest.approx(row["gb_per_s"] / row["copy_gb_per_s"])
    assert "cores" in row["hardware"]
    assert "numpy" in row["versions"]
    saved = {b["fullname"]: b for b in json.loads(Path("saved.json").read_text())["benchmarks"]}
    stats = saved["sound:two-pass:layer_norm_grad/together/float32/8x16"]["stats"]
    assert (stats["median"], stats["rounds"]) == pytest.approx(
        (row["median_seconds"], row["calls"])
    )


@pytest.mark.parametrize(
    ("source", "words"),
    [
        ("layer_norm = lambda x, *rest: x", "got"),
        ("kept = {}\nlayer_norm = lambda *a: kept.setdefault(0, right(*a))", "after timing"),
        (
            "calls = iter(range(10**9))\nlayer_norm = lambda *a: right(*a) + (next(calls) > 2)",
            "after timing",
        ),
    ],
    ids=["wrong", "cached", "wears-out"],
)
def test_a_wrong_kernel_gets_no_time_unless_that_is_expected(cli, source, words):
    result = cli("bench", candidate(source), *QUICK_BENCH)
    assert result.code == 1
    assert words in result.text
    assert result.table("bench.csv")[["status", "median_seconds"]].to_numpy().tolist() == [
        ["wrong", ""]
    ]
    Path("known").write_text("layer_norm/*")
    assert cli("bench", "kernel.py", *QUICK_BENCH, "--expect-failures=known").code == 0
    ((status, seconds),) = result.table("bench.csv")[["status", "median_seconds"]].to_numpy()
    assert status == "expected failure"
    assert seconds > 0


def test_together_makes_one_forward_pass_for_each_backward_pass(cli):
    source = """
        from normcheck import reference
        def note(letter):
            with open("calls", "a") as file:
                file.write(letter)
        def layer_norm(*arguments):
            note("x")
        def layer_norm_vjp(x, gamma, beta, epsilon):
            def backward(dy):
                note("b")
                return [g.astype(x.dtype) for g in reference.layer_norm_grad(dy, x, gamma, epsilon)]
            note("f")
            return right(x, gamma, beta, epsilon), backward
    """
    assert cli("bench", candidate(source), *QUICK_BENCH, "-k", "together").code == 0
    assert Path("calls").read_text().replace("fb", "") == ""


@pytest.mark.parametrize("words", [["--shape", "4096"], ["--shape", "0x4"], ["--dtype", "half"]])
def test_a_bad_shape_or_dtype_exits_2(cli, words):
    result = cli("bench", candidate(), *words)
    assert result.code == 2
    assert " ".join(words) in result.text


def test_gpu_timing_flushes_l2_before_and_waits_for_the_whole_device_inside():
    calls = []

    class Driver:
        def __getattr__(self, name):
            def call(*arguments):
                calls.append(name)
                if name == "cuEventElapsedTime":
                    arguments[0].contents.value = 250.0
                return 0

            return call

    clock = GpuClock(Driver())
    calls.clear()
    assert clock.time(lambda: calls.append("work")) == 0.25
    order = "cuMemsetD8_v2 cuCtxSynchronize cuEventRecord work cuCtxSynchronize cuEventRecord"
    assert [call for call in calls if call != "cuCtxSetCurrent"][:6] == order.split()


def test_a_candidate_that_cannot_load_replaces_the_earlier_report(cli):
    assert cli("bench", candidate("layer_norm = right"), *QUICK_BENCH).code == 0
    result = cli("bench", candidate("raise OSError('no such library')"), *QUICK_BENCH)
    assert result.code == 2
    assert "no such library" in result.text
    assert result.table("bench.csv").empty
    assert "no such library" in Path("normcheck-report/summary.md").read_text()


@pytest.mark.parametrize(
    ("kernel", "flags", "status"),
    [
        ("faulty:split-row-parts-lost", ["--shape=4x262144"], "wrong"),
        (
            "faulty:mean-term-lost-in-wide-bfloat16",
            ["--shape=2x65536", "--dtype=bfloat16"],
            "wrong",
        ),
        ("sound:plain-loop", ["--shape=4x262144", "--dtype", "float32", "float16"], "timed"),
    ],
)
def test_a_wide_row_is_checked_on_data_whose_parts_differ(cli, kernel, flags, status):
    result = cli("bench", kernel, *flags, *QUICK_BENCH[2:], "-k", "not together")
    assert set(result.table("bench.csv")["status"]) == {status}


@pytest.mark.parametrize(
    ("command", "flags"),
    [
        (["bench", "kernel.py", "sound:two-pass"], QUICK_BENCH[2:]),
        (["gate", "kernel.py", "kernel.py"], QUICK[1:]),
    ],
    ids=["bench", "gate"],
)
def test_a_row_too_wide_to_be_judged_is_timed_with_a_warning(cli, command, flags):
    candidate()
    result = cli(*command, "--shape", "1x1800000", "8x16", *flags, "-k", "layer_norm/")
    assert result.code == 0
    warning = "Warning: layer_norm/forward/float32/1x1800000 is timed, but y is not judged in full"
    assert (result.text.count(warning), result.text.count("is timed, but")) == (1, 1)


@pytest.mark.parametrize("kind", ["block_until_ready = __array__", ""], ids=["async", "lazy"])
def test_a_result_that_is_finished_later_is_waited_for(cli, kind):
    source = f"""
        import functools, time
        class layer_norm:
            def __init__(self, *arguments):
                self.get = functools.cache(lambda: time.sleep(0.01) or right(*arguments))
            def __array__(self, *rest, **named):
                return self.get()
            {kind}
    """
    result = cli("bench", candidate(source), *QUICK_BENCH)
    assert result.table("bench.csv")["median_seconds"].item() > 0.01


def test_the_gradient_of_a_kernel_that_works_in_place_gets_the_original_x(cli):
    source = """
        from normcheck import reference
        OVERWRITES = ("x",)
        def layer_norm(x, *rest):
            x[...] = right(x, *rest)
            return x
        def layer_norm_grad(dy, x, *rest):
            return [g.astype(x.dtype) for g in reference.layer_norm_grad(dy, x, *rest)]
    """
    result = cli("bench", candidate(source), *QUICK_BENCH)
    assert list(result.table("bench.csv")["status"]) == ["timed"] * 3


@pytest.mark.parametrize(
    ("key", "status"),
    [
        ("writes[id(x)]", "wrong"),
        ("x.tobytes()", "wrong"),
        ("np.sort(x, None).tobytes()", "wrong"),
        ("writes.total()", "timed"),
    ],
    ids=["by version", "by content", "by content in any order", "disturbed by any write"],
)
def test_a_result_that_is_kept_until_its_input_changes_gets_no_time(cli, key, status):
    # The count of writes stands for the version counter of PyTorch.
    source = f"""
        import collections, time
        from normcheck.suites._host.layouts import Placed
        writes, kept = collections.Counter(), None
        def refill(self, *arguments, real=Placed.refill):
            writes[id(self.value)] += 1
            real(self, *arguments)
        Placed.refill = refill
        def layer_norm(x, *rest):
            global kept
            time.sleep(0.05 * ({key} != kept))
            kept = {key}
            return right(x, *rest)
    """
    result = cli("bench", candidate(source), *QUICK_BENCH)
    assert result.table("bench.csv")["status"].item() == status


def test_a_cache_that_an_earlier_case_has_filled_gets_no_time(cli):
    source = """
        import time
        from normcheck import reference
        del layer_norm
        seen = set()
        def reduce(x, name, abs):
            time.sleep(0.05 * (x.tobytes() not in seen))
            seen.add(x.tobytes())
            return reference.reduce(x, name, abs)
    """
    result = cli("bench", candidate(source), *QUICK_BENCH, "-k", "/min/ or /max/")
    assert list(result.table("bench.csv")["status"]) == ["wrong", "wrong"]
