"""A large input repeats a block, and its gold must be that of the whole input."""

import tracemalloc

import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from normcheck import reference
from normcheck.suites._call import Call
from normcheck.suites._ops import OPS
from normcheck.suites._workloads import GPU_SHAPES, workloads

NAMES = reference.ALLOWED_REDUCTIONS + reference.ALLOWED_NORMS


@given(
    st.lists(st.floats(-4, 4) | st.floats(), max_size=6),
    st.integers(2, 70),
    st.sampled_from([np.float16, np.float32, np.float64]),
    st.sampled_from(["standard", "strict"]),
    st.booleans(),
)
@example(
    [-1.5, 3.0], 63, np.float32, "standard", False
)  # Only the whole product leaves the domain.
@example([1e308, -1e307], 2, np.float64, "strict", False)  # Only the whole sum overflows.
@example([-0.1, 7.0, 1.3], 69, np.float64, "strict", False)
def test_a_reduction_of_tiles_is_judged_as_their_stack(values, tiles, dtype, level, absolute):
    with np.errstate(over="ignore"):
        block = np.array([values], dtype)
    for name in NAMES:
        call = Call("reduce", block, reduction=name, abs=absolute, tiles=tiles)
        got = OPS["reduce"].expect(call, level, {"value": dtype(0)})["value"]
        whole = reference.expect_reduce(
            np.tile(block, (tiles, 1)), name, absolute, level=level, dtype=dtype
        )
        for field in ("judged", "tainted", "largest", "reason"):
            assert getattr(got, field) == getattr(whole, field)
        np.testing.assert_allclose(got.bound, whole.bound, rtol=1e-9)
        slack = 1e-6 * np.nan_to_num(whole.bound)
        np.testing.assert_allclose(got.gold, whole.gold, rtol=2**-52, atol=slack)  # A tie.


@pytest.mark.parametrize("step", ["forward", "backward", "all"])
def test_the_gold_of_a_large_workload_takes_less_memory_than_its_input(step):
    workload = next(w for w in workloads(["16384x1024"], []) if w.step == step)
    call, op = workload.call(), OPS[workload.op]
    outputs = dict.fromkeys(NAMES if call.reduction else op.outputs, np.float32(0))
    tracemalloc.start()
    try:
        op.expect(call, "standard", outputs)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < workload.input_bytes / 2


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32", "float64"])
@pytest.mark.parametrize("shape", [*GPU_SHAPES, (1025, 2**17), (2**21, 4096)])
def test_every_reduction_of_a_huge_workload_can_be_judged(dtype, shape):
    for workload in workloads([], [dtype], [shape]):
        for draw in range(2 * (workload.step in NAMES)):
            call = workload.call(draw)
            expected = OPS["reduce"].expect(call, "standard", {"value": np.float32(0)})["value"]
            assert expected.judged, f"{workload.id}: {expected.reason}"


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32", "float64"])
@pytest.mark.parametrize("shape", [(13, 33), (4096, 4096), *GPU_SHAPES])
def test_a_product_of_half_the_input_or_of_the_other_draw_is_wrong(dtype, shape):
    workload = next(w for w in workloads([], [dtype], [shape]) if w.step == "prod")
    first, second = (
        OPS["reduce"].expect(workload.call(draw), "standard", {"value": np.float32(0)})["value"]
        for draw in range(2)
    )
    for wrong in (0, np.sqrt(np.abs(second.gold)), np.abs(first.gold)):
        assert second.error_over_bound(np.float32(np.copysign(wrong, second.gold))) > 1


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32"])
@pytest.mark.parametrize("shape", [(65536, 64), GPU_SHAPES[0], (2**20, 64)])
def test_a_column_sum_that_lacks_a_quarter_of_a_tall_workload_is_wrong(dtype, shape):
    workload = next(w for w in workloads([], [dtype], [shape]) if w.step == "backward")
    expected = OPS[workload.op].expect(workload.call(1), "standard", {"dx": None})
    for name in ("dgamma", "dbeta"):
        assert np.abs(expected[name].gold).max() < expected[name].largest
        assert expected[name].error_over_bound(0.75 * expected[name].gold).min() > 1
