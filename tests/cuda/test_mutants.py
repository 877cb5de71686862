"""A fault planted in the real kernels does not survive emulation."""

import shutil

import pytest

from normcheck import reference
from normcheck.impl import _cuda_build
from normcheck.impl._cuda_emulator import EmulatedLaunchers
from normcheck.impl._cuda_launchers import LaunchError
from normcheck.impl._recipe import KERNELS
from normcheck.impl._toolchain import find_compiler
from tests.cuda.support import misaligned, noise, worst


@pytest.fixture
def mutant(own_cache, tmp_path):
    def build(source, file, old, new):
        root = shutil.copytree(KERNELS, tmp_path / "kernels")
        # Only float32 is launched here, and the other dtypes are most of the compile time.
        edits = [
            ("launch.h", f"body({t}())", "nullptr") for t in ("__half", "__nv_bfloat16", "double")
        ]
        for name, before, after in [*edits, (file, old, new)]:
            path = root / "cuda" / name
            assert path.read_text().count(before) == 1
            path.write_text(path.read_text().replace(before, after))
        recipe = _cuda_build.for_emulation(find_compiler(), root, [root / "cuda" / source])
        return EmulatedLaunchers(recipe.library())

    return build


def forward_error(launchers, x):
    expected = reference.expect_layer_norm(x, level="strict")
    return worst(expected, launchers.layer_norm(x, None, None, 1e-5))


def backward_error(launchers, x):
    dy = noise(x.shape, seed=1)
    expected = reference.expect_layer_norm_grad(dy, x, level="strict")
    return worst(expected, launchers.layer_norm_grad(dy, x, None, 1e-5))


def test_a_removed_barrier_makes_the_threads_disagree(emulated, mutant):
    x, store = noise((2, 4096)), "Store(total);"
    assert forward_error(emulated, x) <= 1
    faulty = mutant("norm_forward.cu", "team.h", f"{store}\n      __syncthreads();", store)
    with pytest.raises(LaunchError, match="that not all its threads reach"):
        forward_error(faulty, x)


def test_a_barrier_removed_from_a_merge_gives_a_wrong_result(emulated, mutant):
    x, store = noise(40001), "Store(value);"
    expected = reference.expect_reduce(x, "sum", level="strict", dtype=x.dtype)
    assert worst(expected, emulated.reduce(x, "sum", False)) <= 1
    faulty = mutant("summary.cu", "team.h", f"{store}\n    __syncthreads();", store)
    assert worst(expected, faulty.reduce(x, "sum", False)) > 1


def test_shared_memory_reused_too_early_gives_a_wrong_result(emulated, mutant):
    x = noise((2, 4096)) + 9  # The offset brings a second reduction.
    assert forward_error(emulated, x) <= 1
    assert forward_error(mutant("norm_forward.cu", "team.h", "turn_ ^= 1;", ""), x) > 1


@pytest.mark.parametrize(
    "old",
    ["__syncthreads();", "sums_of(threadIdx.x, slot.index, p).Store({})"],
    ids=["the last barrier", "clearing shared memory"],
)
def test_a_step_removed_from_backward_gives_a_wrong_result(emulated, mutant, old):
    x = noise((64, 1024))
    assert backward_error(emulated, x) <= 1
    assert backward_error(mutant("norm_backward.cu", "backward_kernels.h", old, ""), x) > 1


@pytest.mark.parametrize(
    ("file", "old", "new", "x", "message"),
    [
        (
            "rows.h",
            "column < static_cast",
            "column <= static_cast",
            noise((3, 40)),
            "outside every",
        ),
        ("norm_forward.cu", "row >= job", "row > job", noise((3, 5)), "outside every"),
        (
            "rows.h",
            "(start).HoldsVectors()",
            "(0).HoldsVectors()",
            misaligned(noise((3, 40))),
            "misaligned read",
        ),
    ],
    ids=["a column too many", "a row too many", "alignment assumed"],
)
def test_a_bad_access_is_a_fault(emulated, mutant, file, old, new, x, message):
    assert forward_error(emulated, x) <= 1
    with pytest.raises(LaunchError, match=message):
        forward_error(mutant("norm_forward.cu", file, old, new), x)
