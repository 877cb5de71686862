"""Parts of the harness that no catalogue kernel exercises."""

import tracemalloc
import weakref
from contextlib import closing

import ml_dtypes
import numpy as np
import pytest

from normcheck.reference._foreign import to_numpy
from normcheck.suites import _known_faults, _norm_grid, _path_grid, _reduction_grid
from normcheck.suites._call import Call
from normcheck.suites._deaths import Deaths
from normcheck.suites._host import layouts
from normcheck.suites._host.frameworks import Framework, TensorFlow
from normcheck.suites._process import Launch
from normcheck.suites._settings import Recipe, Settings
from normcheck.suites._subject import Subject
from normcheck.suites.catalogue import KERNELS
from tests.support import candidate, noise


@pytest.mark.parametrize("layout", ["", *layouts.LAYOUTS])
@pytest.mark.parametrize("shape", [(8,), (3, 8), (2, 3, 5)])
def test_a_layout_is_what_the_candidate_is_told_it_is(layout, shape):
    distinct = {"broadcast": shape[-1:], "expanded": (1,)}.get(layout, shape)
    values = np.broadcast_to(noise(*distinct), shape)
    view = layouts.Placed(Framework("cpu"), values, layout).value
    assert (view == values).all()
    assert layouts.is_contiguous(shape, layout) == view.flags.c_contiguous
    if layouts.is_aligned(values, layout):
        assert view.ctypes.data % 16 == 0


def test_the_quick_profile_keeps_to_a_small_pool_of_shapes():
    grids = [
        _norm_grid.values,
        _norm_grid.column_sums,
        _norm_grid.ranks,
        _norm_grid.layouts,
        _norm_grid.huge,
        _norm_grid.all_paths,
    ]
    grids += [_path_grid.workspaces, _path_grid.usages]
    grids += [_path_grid.paths, _known_faults.recipes, _norm_grid.offsets]
    grids += [getattr(_reduction_grid, name) for name in ("values", "paths", "layouts", "huge")]
    assert len({recipe.shape for grid in grids for recipe in grid(Settings("strict"))}) <= 75


def test_the_full_profile_goes_past_2_to_the_31_elements():
    assert (
        max(np.prod(recipe.shape) for recipe in _norm_grid.huge(Settings(profile="full"))) > 2**31
    )


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16, np.float32, np.float64])
def test_a_tensorflow_tensor_is_read_without_a_copy(dtype):
    values = noise(3, 8).astype(dtype)
    tensor = TensorFlow("cpu").upload(values)
    assert np.shares_memory(to_numpy(tensor), to_numpy(tensor))
    for part in (..., (0, 0), slice(0)):
        assert layouts.same_bits(to_numpy(tensor[part]), np.asarray(values[part]))


def test_an_upload_to_tensorflow_leaves_no_copy_waiting_to_be_freed():
    framework, values = TensorFlow("cpu"), np.ones(2**24, np.float32)
    tracemalloc.start()
    try:
        tensor, other = framework.upload(values), framework.library.constant([1.0])
        held = tracemalloc.get_traced_memory()[0]
        del other
        released = held - tracemalloc.get_traced_memory()[0]
    finally:
        tracemalloc.stop()
    assert released < values.nbytes / 2
    assert layouts.same_bits(to_numpy(tensor), values)


def test_the_catalogue_has_enough_of_each_kind():
    def count(is_sound, is_reduction):
        return sum(
            (k.is_sound, k.functions == ("reduce",)) == (is_sound, is_reduction)
            for k in KERNELS.values()
        )

    assert count(False, False) >= 40
    assert count(True, False) >= 8
    assert count(False, True) >= 12
    assert count(True, True) >= 3


def test_only_cases_like_the_fatal_ones_are_skipped_and_only_once_time_is_lost():
    def recipe(dtype, width):
        return Recipe("layer_norm", dtype, (1, width), "")

    deaths = Deaths(timeout=1)
    deaths.record(recipe("float32", 9), "values", False, 0.1)
    for width in (1, 2, 3):
        assert not deaths.reason_to_skip(recipe("float16", width), "values")
        deaths.record(recipe("float16", width), "values", True, 6)
    assert "same dtype" in deaths.reason_to_skip(recipe("float16", 4), "values")
    assert not deaths.reason_to_skip(recipe("float32", 4), "values")


def test_bits_that_follow_the_thread_count_fail_at_strict_alone(cli, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    source = """
        import os
        def layer_norm(x, *rest):
            y = right(x, *rest)
            return np.nextafter(y, 0 * y) if os.environ["OMP_NUM_THREADS"] == "3" else y
    """
    select = ("-k", "float32/13x33 and (threads/ or repeats/)")
    assert cli.run(candidate(source), *select).code == 0
    result = cli.run("kernel.py", "--level=strict", *select)
    assert result.code == 1
    assert "bits change with the thread count" in result.text


def test_a_gradient_function_and_a_vjp_are_both_judged(cli):
    source = """
        from normcheck.suites.catalogue._norm import Norm
        layer_norm_grad = Norm().layer_norm_grad
        def layer_norm_vjp(x, gamma, beta, epsilon):
            y = right(x, gamma, beta, epsilon)
            return y, lambda dy: layer_norm_grad(-dy, x, gamma, epsilon)
    """
    result = cli.run(candidate(source), "-k", "shapes/float32/2x3x4")
    assert result.code == 1
    assert "layer_norm_vjp: dx[" in result.text


def test_a_partial_is_a_function_and_a_long_double_is_a_result(cli):
    source = """
        import functools
        layer_norm = functools.partial(lambda *arguments, sign: sign * right(*arguments), sign=-1)
        reduce = lambda x, name, abs: x.sum(dtype=np.longdouble)
    """
    result = cli.run(candidate(source), "-k", "float32/2x3x4/noise or values/float32/2x3x4/sum-")
    assert result.cases("failed") == ["layer_norm/shapes/float32/2x3x4/noise"]
    assert result.cases("passed") == ["reduce/values/float32/2x3x4/sum-noise"]


def test_empty_input_alone_earns_no_verdict(cli):
    kernel = candidate("supports = lambda case: 0 in case.shape")
    assert cli.run(kernel, "-k", "shapes/float32").code == 2


def test_the_history_of_calls_keeps_no_gold_alive():
    with closing(Subject(Launch("sound:two-pass"))) as subject:
        call = Call("rms_norm", noise(2, 8), epsilon=1e-5)
        gold = weakref.ref(call.memo("gold", lambda: np.ones(1)))
        subject.call(call, "rms_norm")
        del call
        assert (len(subject.history), gold()) == (1, None)
