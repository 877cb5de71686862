"""What the conformance suite cannot ask of the CUDA kernels: it does not know their device."""

import numpy as np
import pytest

from normcheck import reference
from normcheck.impl._cuda_emulator import EmulatedLaunchers
from tests.cuda.support import launches_in, misaligned, noise, python, worst

FLOATS = ["float16", "bfloat16", "float32", "float64"]

ON_A_SMALL_DEVICE = """
import numpy as np
from normcheck.impl._cuda_emulator import EmulatedLaunchers

launchers = EmulatedLaunchers()
launchers.configure(shared_kib=48)
for width in (4096, 4099, 16384):
    x = np.ones((1, width), np.float32)
    launchers.layer_norm_grad(x, x, None, 1e-5)
"""


class InPlace(EmulatedLaunchers):
    """Writes y over x and dx over dy, as TensorFlow does with an input that it no longer needs."""

    target = None

    def _empty(self, shape, dtype, beside):
        return self.target if len(shape) == 2 else super()._empty(shape, dtype, beside)


class MisalignedOutput(EmulatedLaunchers):
    """Starts the output of that position one element past a 16-byte boundary."""

    def __init__(self, position):
        super().__init__()
        self._before = position

    def _empty(self, shape, dtype, beside):
        array, self._before = super()._empty(shape, dtype, beside), self._before - 1
        return misaligned(array) if self._before == -1 else array


def problem(rows, width, dtype="float32"):
    x = noise((rows, width), "float64")
    x[::2] += 100
    return noise(x.shape, dtype, seed=1), x.astype(dtype), noise(width, dtype, seed=2)


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("width", [8, 200, 2304, 4096, 8704])
def test_held_ragged_and_streamed_rows_have_the_same_bits(emulated, dtype, width):
    def outputs(dy, x, gamma):
        found = [emulated.layer_norm(x, gamma, gamma, 1e-5), emulated.rms_norm(x, gamma, 1e-5)]
        for gradient in (emulated.layer_norm_grad, emulated.rms_norm_grad):
            found.append(gradient(dy, x, gamma, 1e-5)[0])
        return [array.tobytes() for array in found]

    arrays = problem(3, width, dtype)
    aligned = outputs(*arrays)
    for k, by in [(0, 1), (1, 1), (2, 1), (0, 2), (1, 2)]:
        assert outputs(*arrays[:k], misaligned(arrays[k], by), *arrays[k + 1 :]) == aligned
    emulated.configure(shared_kib=48)  # Too little for the sums of the wider rows.
    assert outputs(*arrays) == aligned


def test_little_shared_memory_streams_rows_with_teams_of_any_number_of_warps(tmp_path):
    done = python("-c", ON_A_SMALL_DEVICE, NORMCHECK_EMULATOR_LOG=tmp_path / "log")
    assert done.returncode == 0, done.stderr
    sizes = {size for name, size in launches_in(tmp_path / "log") if "MeasureRowsKernel" in name}
    assert sizes == {128, 160, 512}


@pytest.mark.parametrize("dtype", ["bfloat16", "float32"])
@pytest.mark.parametrize("width", [24, 1001, 4096, 20000])
def test_any_output_may_be_misaligned(emulated, dtype, width):
    dy, x, gamma = problem(3, width, dtype)
    y = MisalignedOutput(0).layer_norm(x, gamma, gamma, 1e-5)
    assert np.array_equal(y, emulated.layer_norm(x, gamma, gamma, 1e-5))
    expected = reference.expect_layer_norm_grad(dy, x, gamma, level="strict")
    for position in range(3):
        got = MisalignedOutput(position).layer_norm_grad(dy, x, gamma, 1e-5)
        assert got[position].ctypes.data % 16
        assert worst(expected, got) <= 1


@pytest.mark.parametrize("dtype", ["bfloat16", "float32"])
@pytest.mark.parametrize("width", [24, 1001, 4096, 20000])
def test_an_output_may_take_the_place_of_its_input(emulated, dtype, width):
    dy, x, gamma = problem(9, width, dtype)
    in_place = InPlace()
    in_place.target = x.copy()
    in_place.layer_norm(in_place.target, gamma, None, 1e-5)
    assert (in_place.target == emulated.layer_norm(x, gamma, None, 1e-5)).all()

    in_place.target = dy.copy()
    got = in_place.layer_norm_grad(in_place.target, x, gamma, 1e-5)
    assert got[0] is in_place.target
    assert all(map(np.array_equal, got, emulated.layer_norm_grad(dy, x, gamma, 1e-5)))


@pytest.mark.parametrize(
    ("multiprocessors", "shared_kib"), [(1, 48), (40, 64), (128, 99), (108, 163), (132, 227)]
)
@pytest.mark.parametrize(
    "shape", [(3000, 16), (280, 1024), (150, 2304), (9, 4099), (3, 16384), (9000, 3)]
)
def test_backward_fits_itself_to_the_device(emulated, multiprocessors, shared_kib, shape):
    emulated.configure(multiprocessors, shared_kib)
    dy, x, gamma = problem(*shape)
    expected = reference.expect_layer_norm_grad(dy, x, gamma, level="strict")
    assert worst(expected, emulated.layer_norm_grad(dy, x, gamma, 1e-5)) <= 1


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("op", ["layer_norm_grad", "rms_norm_grad"])
@pytest.mark.parametrize("shape", [(90, 515), (20, 4095), (12, 4097), (5, 16383)])
def test_a_team_takes_one_ragged_row_after_another(emulated, dtype, op, shape):
    emulated.configure(multiprocessors=1)
    dy, x, gamma = problem(*shape, dtype)
    dy[0, -1], dy[1, 0] = np.nan, np.inf  # These must reach no other row, and no other column.
    expected = getattr(reference, f"expect_{op}")(dy, x, gamma, 1e-5, level="strict")
    assert worst(expected, getattr(emulated, op)(dy, x, gamma, 1e-5)) <= 1


def test_no_team_adds_up_so_many_rows_that_its_short_corrections_drift(emulated):
    emulated.configure(multiprocessors=1)
    dy = np.full((40000, 515), np.finfo(np.float32).eps * 0.0019, np.float32)
    dy[:16] = 1
    dbeta = emulated.layer_norm_grad(dy, np.zeros_like(dy), None, 1e-5)[2]
    column = dy[:, :1]
    assert (
        worst(reference.expect_layer_norm_grad(column, column, level="strict")[2], dbeta[-1:]) <= 1
    )


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("shape", [(5000, 128), (300, 4096), (1024, 1023), (48, 16385)])
def test_rows_too_small_to_change_a_plain_sum_still_count(emulated, dtype, shape):
    emulated.configure(multiprocessors=1)
    dy = np.full(shape, np.finfo(dtype).eps * 0.49, dtype)
    dy[0] = 1
    dbeta = emulated.layer_norm_grad(dy, np.zeros_like(dy), None, 1e-5)[2]
    column = dy[:, :1]
    expected = reference.expect_layer_norm_grad(column, column, level="strict")[2]
    assert (
        max(worst(expected, dbeta.min(keepdims=True)), worst(expected, dbeta.max(keepdims=True)))
        <= 1
    )


def test_no_bit_depends_on_the_order_of_threads_and_blocks(emulated):
    dy, x, gamma = problem(70, 2304)

    def bits(seed):
        emulated.configure(seed=seed)
        found = (
            *emulated.layer_norm_grad(dy, x, gamma, 1e-5),
            *emulated.summarize(x, False).values(),
        )
        return [array.tobytes() for array in found]

    assert bits(1) == bits(2) == bits(3)


@pytest.mark.parametrize("dtype", FLOATS)
def test_a_summary_counts_each_nan_and_infinity(emulated, dtype):
    x = noise(40001, dtype)
    x[[0, 5, 6, 40000]], x[[1, 20000]], x[39999] = np.nan, np.inf, -np.inf
    summary = emulated.summarize(x, False)
    assert (summary["nan_count"], summary["inf_count"]) == (4, 3)


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("odd_one", [3, np.inf, -np.inf, np.nan])
@pytest.mark.parametrize("place", [0, 777, -1])
def test_a_reduction_alone_has_the_bits_that_it_has_in_a_summary(emulated, dtype, odd_one, place):
    x = (1 + noise(1001) / 100).astype(dtype)
    x[place] = odd_one
    for name, value in emulated.summarize(x, False).items():
        np.testing.assert_array_equal(emulated.summarize(x, False, [name])[name], value, name)


@pytest.mark.parametrize("dtype", ["float32", "float64", "int64"])
@pytest.mark.parametrize("first", [0, 2**23 + 1])
def test_a_summary_does_not_depend_on_a_typical_first_element(emulated, dtype, first):
    x = (2**23 + np.arange(300_000) % 3).astype(dtype)
    x[0] = first
    summary = emulated.summarize(x, False)
    for name in reference.ALLOWED_REDUCTIONS + reference.ALLOWED_NORMS:
        expected = reference.expect_reduce(x, name, level="strict", dtype=summary[name].dtype)
        assert worst(expected, summary[name]) <= 1, name


X = np.ones((2, 6), np.float32)


@pytest.mark.parametrize(
    ("function", "arguments", "error", "message"),
    [
        ("rms_norm", (X, X[0, :2], 0.0), ValueError, r"gamma has shape \[2\].* has 6 elements"),
        ("layer_norm", (X, None, X, 0.0), ValueError, r"beta has shape \[2, 6\]"),
        ("rms_norm", (X, None, -1.0), ValueError, "epsilon must be finite and not negative"),
        ("rms_norm", (X.astype("int32"), None, 0.0), TypeError, "x has dtype int32"),
        ("rms_norm", (np.array(1.0), None, 0.0), ValueError, "x is a scalar"),
        ("rms_norm_grad", (X[:1], X, None, 0.0), ValueError, r"dy has shape \[1, 6\]"),
        ("reduce", (X, "median", False), ValueError, "Invalid reduction type"),
        ("reduce", (X.astype("complex64"), "sum", False), TypeError, "x has dtype complex64"),
    ],
)
def test_bad_arguments_never_reach_a_kernel(emulated, function, arguments, error, message):
    with pytest.raises(error, match=message):
        getattr(emulated, function)(*arguments)
