"""What keeps large arrays on a GPU, run here on each framework's CPU arrays."""

import ml_dtypes
import numpy as np
import pytest

from normcheck.reference._foreign import to_numpy
from normcheck.suites._host.device_tiles import PlacedOnDevice, place
from normcheck.suites._host.frameworks import FRAMEWORKS
from normcheck.suites._host.layouts import Placed, same_bits
from tests.support import noise

TILES = 5


@pytest.fixture(params=["numpy", "torch", "jax", "tensorflow"])
def framework(request):
    return FRAMEWORKS[request.param]("cpu")


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16, np.float32])
@pytest.mark.parametrize("shape", [(6,), (2, 3), (1, 2, 1, 3)])
def test_an_input_is_the_one_that_the_host_would_build(framework, dtype, shape):
    block = noise(*shape, dtype=dtype)
    placed = PlacedOnDevice(framework, block, tiles=TILES)
    assert same_bits(to_numpy(placed.value), to_numpy(Placed(framework, block, tiles=TILES).value))
    assert same_bits(placed.common_block(placed.value), block)
    assert not placed.values_changed()


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16, np.float32])
@pytest.mark.parametrize("shape", [(6,), (2, 3), (1, 2, 1, 3)])
def test_marks_replace_their_elements_and_no_others(framework, dtype, shape):
    block, marks = noise(*shape, dtype=dtype), ((29, 7.0), (0, 8.0), (2, 9.0))
    wanted = np.concatenate([block] * TILES)
    wanted.flat[[29, 0, 2]] = 7, 8, 9
    placed = PlacedOnDevice(framework, block, tiles=TILES, marks=marks)
    assert same_bits(to_numpy(placed.value), wanted)
    assert not placed.values_changed()
    if framework.has_views:
        placed.refill(block, marks[:1])
        wanted.flat[[0, 2]] = block.flat[[0, 2]]
        assert same_bits(to_numpy(placed.value), wanted)


@pytest.mark.parametrize("where", [(0, 0), (4, 1), (-1, -1), ...])
@pytest.mark.parametrize("value", [7, np.nan])
def test_one_odd_element_is_never_hidden_by_the_other_tiles(framework, where, value):
    placed = PlacedOnDevice(framework, noise(2, 3), tiles=TILES)
    changed = np.array(to_numpy(placed.value))
    changed[where] = value
    placed.value = framework.upload(changed)
    assert placed.values_changed()
    is_uniform = where is ... and value == 7
    assert (placed.common_block(placed.value) is not None) == is_uniform


def test_a_result_of_another_shape_or_kind_is_left_to_the_host(framework):
    placed = PlacedOnDevice(framework, noise(2, 3), tiles=TILES)
    values = np.array(to_numpy(placed.value))
    for result in (framework.upload(values.ravel()), values.tolist(), None):
        assert placed.common_block(result) is None


@pytest.mark.parametrize("name", ["numpy", "torch"])
def test_new_values_go_into_the_same_memory_between_guards_of_nan(name):
    placed = PlacedOnDevice(FRAMEWORKS[name]("cpu"), noise(2, 3), tiles=TILES)
    value, new = placed.value, 1 + noise(2, 3)
    placed.refill(new)
    assert same_bits(to_numpy(value), np.tile(new, (TILES, 1)))
    memory = to_numpy(placed._memory)
    assert np.isnan(memory[[0, 63, -64, -1]]).all()


def test_a_donated_input_counts_as_changed():
    placed = PlacedOnDevice(FRAMEWORKS["jax"]("cpu"), noise(2, 3), tiles=TILES)
    placed.value.delete()
    assert placed.values_changed()


@pytest.mark.parametrize(
    ("name", "device", "tiles", "kind"),
    [
        ("torch", "gpu", 2**21 - 1, PlacedOnDevice),
        ("torch", "gpu", 2**21, Placed),
        ("torch", "gpu", 1, Placed),
        ("torch", "cpu", 2, Placed),
        ("numpy", "gpu", 2, Placed),
    ],
)
def test_only_tiles_that_a_gpu_can_count_stay_on_it(monkeypatch, name, device, tiles, kind):
    for each in (Placed, PlacedOnDevice):
        monkeypatch.setattr(each, "_place", lambda self: None)
    assert type(place(FRAMEWORKS[name](device), noise(1, 1024), tiles)) is kind


def test_jax_reads_a_gpus_array_again_through_a_copy_of_the_same_dtype():
    framework, wide = FRAMEWORKS["jax"]("cpu"), noise(3, dtype=np.float64)
    framework.expect([wide])
    value = framework.upload(wide)
    framework.expect([])
    framework.device = "gpu"
    again = framework.afresh(value)
    assert again.unsafe_buffer_pointer() != value.unsafe_buffer_pointer()
    assert same_bits(to_numpy(again), wide)
    assert not framework.library.config.jax_enable_x64
