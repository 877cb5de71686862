"""A kernel that declines most cases is still put through every check that it can take."""

import math
from pathlib import Path
from types import SimpleNamespace

import pytest

from normcheck.suites import _norm_grid, _path_grid, _reduction_grid, _stand_ins
from normcheck.suites._host.candidate import Candidate
from normcheck.suites._host.scope import scopes
from normcheck.suites._ops import OPS
from normcheck.suites._settings import Settings
from tests.support import candidate, restricted

ONE_WIDTH = "case.dtype == 'bfloat16' and case.shape[-1] == 2560"
NARROW = {
    "one width": ONE_WIDTH,
    "whole vectors": "case.dtype == 'float16' and case.shape[-1] % 128 == 0",
    "whole tiles": "len(case.shape) == 2 and case.shape[0] % 32 == case.shape[1] % 16 == 0",
    "three axes": "len(case.shape) == 3",
    "whole sequences": "len(case.shape) == 3 and case.shape[1] % 16 == 0",
    "many rows": "case.shape[0] >= 256",
    "batch of one": "len(case.shape) == 3 and case.shape[0] == 1",
    "float32 parameters": "case.dtype == 'bfloat16' and case.param_dtype == 'float32'",
    "no float32 parameters": "case.dtype == case.param_dtype == 'bfloat16'",
    "no beta": "case.scale and not case.center",
    "no parameters": "not case.scale and not case.center",
    "one epsilon": "case.epsilon == 1e-6",
}
NORM_GRIDS = ["values", "column_sums", "offsets", "sequences", "all_paths", "small", "huge"]


def failures(cli, kernel, selection, *flags):
    Path("all.txt").write_text("*")  # An expected failure is not shrunk, which takes seconds.
    result = cli.run(kernel, "--expect-failures=all.txt", "-k", selection, *flags)
    return result.cases("expected failure")


def with_stand_ins(condition, op, grid):
    """The candidate, and the recipes of a grid that it gets."""
    subject = Candidate("sound:two-pass", "cpu")
    subject.module = SimpleNamespace(supports=eval(f"lambda case: {condition}"))
    stand_ins = _stand_ins.StandIns(scopes(subject, **_stand_ins.question([op], Settings())))
    own = [recipe for recipe in grid(Settings()) if recipe.op == op]
    return subject, own, list(stand_ins.beside(own))


@pytest.mark.parametrize(
    ("fault", "condition", "check"),
    [
        ("statistics-saved-globally", ONE_WIDTH, "interleaved"),
        ("nan-scrubbed", NARROW["one epsilon"], "non-finite"),
        ("output-buffers-recycled", NARROW["no parameters"], "outputs-kept"),
        ("leading-axes-mishandled", NARROW["whole vectors"], "shapes"),
        ("row-index-wraps", NARROW["whole vectors"], "huge"),
        ("offset-wraps", "case.shape[0] % 32 == case.shape[-1] % 128 == 0", "huge"),
        ("persistent-path-keeps-statistics", ONE_WIDTH, "paths/ and tiled"),
        ("tall-path-has-one-affine-flag", "case.dtype == 'float32'", "paths/ and only-gamma"),
        ("cache-key-lacks-beta", NARROW["float32 parameters"], "state"),
        ("last-rows-lost", f"{NARROW['three axes']} and case.dtype == 'float16'", "last-rows"),
        ("max-skips-nan", "len(case.shape) == 1 and case.dtype == 'float64'", "/max-noise"),
    ],
)
def test_a_fault_is_found_within_what_the_kernel_accepts(cli, fault, condition, check):
    assert failures(cli, restricted(f"faulty:{fault}", condition), check)


def test_workers_get_the_stand_ins_and_a_sound_kernel_passes_them(cli):
    condition = f"{ONE_WIDTH} and case.epsilon == 1e-6 and case.param_dtype == 'float32'"
    kernel = restricted("sound:plain-loop", f"case.op == 'rms_norm' and {condition}")
    result = cli("run", kernel, "--jobs=2", "-k", "rms_norm/ and bfloat16")
    assert result.code == 0
    assert "rms_norm/state/bfloat16/16x2560/float32-parameters-epsilon-1e-06" in result.cases(
        "passed"
    )
    assert "rms_norm/state/bfloat16/16x128" in result.cases("declined")


@pytest.mark.parametrize("condition", NARROW.values(), ids=list(NARROW))
@pytest.mark.parametrize("grid", [*(getattr(_norm_grid, g) for g in NORM_GRIDS), _path_grid.paths])
def test_a_norms_stand_in_is_accepted_and_is_what_its_id_says(condition, grid):
    subject, own, more = with_stand_ins(condition, "layer_norm_grad", grid)
    smallest = sorted(more, key=lambda recipe: math.prod(recipe.shape))[:6]
    for recipe in smallest:
        call = recipe.call()
        assert subject.supports(call)
        assert (call.shape, call.x.dtype.name) == (recipe.shape, recipe.dtype)
    assert more or any(subject.supports(recipe.call()) for recipe in own)
    assert len({recipe.case_id("") for recipe in own + more}) == len(own + more)


@pytest.mark.parametrize("grid", ["values", "integers", "sequences", "layouts"])
def test_a_reduction_of_whole_vectors_gets_every_check(grid):
    condition = (
        "case.dtype in ('float16', 'int8') and case.shape[1:] == () and sum(case.shape) % 64 == 0"
    )
    subject, _, more = with_stand_ins(condition, "reduce", getattr(_reduction_grid, grid))
    assert {recipe.options["name"] for recipe in more} == set(_reduction_grid.NAMES)
    assert all(subject.supports(recipe.call()) for recipe in more)


@pytest.mark.parametrize("op", OPS)
def test_a_kernel_that_accepts_everything_gets_no_stand_in(op):
    grid = _reduction_grid.values if op == "reduce" else _norm_grid.values
    assert with_stand_ins("True", op, grid)[2] == []


@pytest.mark.parametrize(
    "condition",
    [NARROW["batch of one"], "case.shape[0] % 1024 == 0"],
)
def test_a_kernel_with_a_limit_on_its_rows_gets_a_large_wide_input(condition):
    subject, _, more = with_stand_ins(condition, "rms_norm", _path_grid.paths)
    large = [r for r in more if r.shape[-1] == 8192 and math.prod(r.shape) > 2**22]
    assert large
    assert subject.supports(large[0].call())


def test_a_large_case_that_is_accepted_gets_no_stand_in_for_its_block():
    _, _, more = with_stand_ins(NARROW["many rows"], "rms_norm", _path_grid.paths)
    assert not [recipe for recipe in more if "tiles" in recipe.options]


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_a_kernel_for_one_dtype_gets_a_large_input_with_either_dtype_of_gamma(dtype):
    _, own, more = with_stand_ins(f"case.dtype == {dtype!r}", "rms_norm", _path_grid.paths)
    large = [r for r in own + more if (r.dtype, r.shape) == (dtype, (527, 8192))]
    of_noise = [recipe for recipe in large if "data" not in recipe.options]
    assert sorted(recipe.call().param_dtype for recipe in of_noise) == [dtype, "float32"]


def test_a_case_about_a_parameter_has_no_stand_in_without_it():
    _, _, more = with_stand_ins(NARROW["no beta"], "layer_norm", _norm_grid.layouts)
    variants = {recipe.variant for recipe in more}
    assert "gamma-stepped-no-beta" in variants
    assert not [variant for variant in variants if variant.startswith("beta-")]


def test_a_smaller_call_follows_a_larger_one_within_whole_vectors(cli):
    source = """
        supports = lambda case: case.shape[-1] % 8 == 0
        widest = 0
        def layer_norm(x, *rest):
            global widest
            widest = max(widest, x.shape[-1])
            return right(x, *rest) + np.float32(x.shape[-1] < widest)
    """
    assert failures(cli, candidate(source), "workspace/float32/16x128")


def test_a_check_that_is_declined_whole_is_named(cli):
    kernel = candidate("supports = lambda case: case.contiguous and case.aligned")
    result = cli.run(kernel, "-k", "shapes/float32 or layouts/float32")
    assert "kernel.py declines whole checks of layer_norm: layouts\n" in result.text


@pytest.mark.parametrize("misstep", ["1 / 0", "os._exit(3)"])
def test_a_supports_that_fails_does_so_in_its_case_alone(cli, misstep):
    kernel = candidate(f"import os\nsupports = lambda case: case.shape != (10,) or {misstep}")
    result = cli.run(kernel, "-k", "shapes/float32")
    assert result.cases("failed") == ["layer_norm/shapes/float32/10/noise"]


def test_a_kernel_for_inference_with_one_epsilon_is_not_asked_for_gradients(cli):
    source = """
        import tensorflow as tf
        FRAMEWORK = "tensorflow"
        supports = lambda case: case.epsilon == 1e-6
        def layer_norm(*arguments):
            return tf.constant(right(*(a.numpy() if tf.is_tensor(a) else a for a in arguments)))
    """
    result = cli.run(candidate(source), "-k", "epsilon/float32")
    assert result.code == 0
    assert "layer_norm_grad" in result.cases("not provided")


def test_a_supports_that_dies_before_any_case_is_mentioned(cli):
    kernel = candidate("import os\nsupports = lambda case: case.shape != (10,) or os._exit(3)")
    result = cli.run(kernel, "-k", "shapes/float32/2x3x4")
    assert "kernel.py has no stand-ins for declined cases" in result.text


def test_rms_norm_has_stand_ins_for_the_cases_that_layer_norm_gives_a_beta():
    _, _, more = with_stand_ins(ONE_WIDTH, "rms_norm", _norm_grid.parameters)
    assert "gamma-nearly-ones-beta-zeros" in {recipe.variant for recipe in more}


def test_rows_that_are_rounded_up_make_no_case_much_larger():
    _, _, more = with_stand_ins("case.shape[0] % 128 == 0", "layer_norm", _norm_grid.values)
    assert 2**21 < max(math.prod(recipe.shape) for recipe in more) <= 2**22


def test_no_stand_in_passes_for_a_layout_that_its_shape_does_not_have():
    _, _, more = with_stand_ins("len(case.shape) == 1", "reduce", _reduction_grid.layouts)
    assert {recipe.layout for recipe in more} == {"misaligned", "stepped", "reversed"}


@pytest.mark.parametrize("shape", ["16x768", "8x4097"])
def test_the_batch_changes_within_whole_tiles(cli, shape):
    source = """
        supports = lambda case: case.shape[0] % 8 == 0
        def layer_norm(x, *rest):
            y = right(x, *rest)
            return np.nextafter(y, 0 * y) if len(x) == 8 else y
    """
    assert failures(cli, candidate(source), f"batches/float32/{shape}", "--level=strict")


def test_a_declined_case_stays_declined_and_drawn_ones_are_accepted(cli):
    kernel = candidate(
        f"supports = lambda case: {ONE_WIDTH} and case.epsilon == 0.001 and case.center"
    )
    result = cli.run(kernel, "-k", "bfloat16 and (workspace or any-)")
    assert result.cases("declined") == [
        f"layer_norm/workspace/bfloat16/{shape}" for shape in ("16x128", "523x512")
    ]
    assert len(result.cases("passed")) == 5
