"""Faults that show only in how a model uses autodiff, and sound kernels that must pass there."""

import textwrap
from pathlib import Path

import pytest

FUNCTION = """
import torch
FRAMEWORK = "torch"

def supports(case):
    return case.dtype == "float32" and case.scale

class Sound(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, gamma, epsilon):
        r = torch.rsqrt(x.square().mean(-1, keepdim=True) + epsilon)
        ctx.save_for_backward(x, gamma, r)
        return x * r * gamma

    @staticmethod
    def backward(ctx, dy):
        x, gamma, r = ctx.saved_tensors
        h, w = x * r, dy * gamma
        return r * (w - h * (w * h).mean(-1, keepdim=True)), (dy * h).sum(0), None

class Mine(Sound):
{}

def rms_norm(x, gamma, epsilon):
    return {}
"""
APPLY = "Mine.apply(x, gamma, epsilon)"

FROZEN_GAMMA_IS_ABSENT = """
    @staticmethod
    def backward(ctx, dy):
        return Sound.backward(ctx, dy if ctx.needs_input_grad[1] else dy / ctx.saved_tensors[1])
"""
SUM_IS_CLEARED_IN_FORWARD = """
    @staticmethod
    def backward(ctx, dy):
        dx, dgamma, _ = Sound.backward(ctx, dy)
        ctx.total = getattr(ctx, "total", 0) + dgamma
        return dx, ctx.total, None
"""
KEEPS_Y = """
    @staticmethod
    def forward(ctx, x, gamma, epsilon):
        y = Sound.forward(ctx, x, gamma, epsilon)
        ctx.y, ctx.sum = y.detach(), y.sum()
        return y

    @staticmethod
    def backward(ctx, dy):
        {}
        return Sound.backward(ctx, dy + (ctx.y.sum() - ctx.sum))
"""
NO_DGAMMA = """
    @staticmethod
    def backward(ctx, dy):
        return Sound.backward(ctx, dy)[0], None, None
"""
BESIDE_A_GRADIENT_FUNCTION = """
    pass

class Needs(torch.autograd.Function):
    forward = staticmethod(lambda ctx, gamma: torch.tensor(1.0) * ctx.needs_input_grad[0])

OVERWRITES, KEPT, rms_norm_grad = "x", torch.empty(13, 33), print
"""


def run(cli, methods="    pass", result=APPLY, select="autodiff/ and 16x128", *flags):
    Path("mine.py").write_text(FUNCTION.format(methods, result))
    return cli.run("mine.py", "-k", select, *flags)


@pytest.fixture
def unexplained(cli):
    """A flag. An expected failure is not shrunk, which would load the framework several times."""
    Path("all").write_text("*")
    return "--expect-failures=all"


@pytest.mark.parametrize(
    ("methods", "result", "usage"),
    [
        (FROZEN_GAMMA_IS_ABSENT, APPLY, "frozen-parameters"),
        ("    pass", f"{APPLY} if x.requires_grad else {APPLY}.detach()", "frozen-x"),
        (SUM_IS_CLEARED_IN_FORWARD, APPLY, "backward-twice"),
        (KEEPS_Y.format(""), APPLY, "y-changed"),
    ],
    ids=["frozen gamma", "frozen x", "twice", "y changed"],
)
def test_a_fault_of_one_usage_fails_there_alone(cli, unexplained, methods, result, usage):
    found = run(cli, methods, result, "autodiff/ and 16x128", unexplained)
    assert found.cases("expected failure") == [f"rms_norm_grad/autodiff/float32/16x128/{usage}"]


@pytest.mark.parametrize(
    ("wrong_if", "words"), [("not", "it runs under"), ("", "the forward pass")]
)
def test_each_forward_case_runs_with_and_without_no_grad(cli, wrong_if, words):
    result = f"{APPLY} + ({wrong_if} torch.is_grad_enabled())"
    found = run(cli, result=result, select="rms_norm/values/float32/13x33/noise")
    assert (found.code, len(found.cases("failed"))) == (1, 1)
    assert f"it is right, unless {words}" in found.text


def test_a_frozen_x_may_be_overwritten_by_a_function_with_two_results(cli):
    methods = """
    @staticmethod
    def forward(ctx, x, gamma, epsilon):
        ctx.mark_dirty(x.copy_(Sound.forward(ctx, x.clone(), gamma, epsilon)))
        return x, torch.zeros(1)

    backward = staticmethod(lambda ctx, dy, _: Sound.backward(ctx, dy))

OVERWRITES = "x"
"""
    found = run(cli, methods, f"{APPLY}[0]")
    assert (found.code, found.cases("failed")) == (0, [])


def test_a_kernel_may_refuse_a_changed_y(cli):
    found = run(cli, KEEPS_Y.format("assert not ctx.y._version"))
    assert found.code == 0
    assert "rms_norm_grad/autodiff/float32/16x128/y-changed" in found.cases("declined")


def test_a_gradient_of_none_is_named(cli):
    assert "cause: dgamma is None" in run(cli, NO_DGAMMA, select="values/float32/13x33").text


def test_jax_is_asked_for_some_gradients_alone(cli, unexplained):
    cli("init", "mine.py", "--framework=jax")
    fault = """
        sound = layer_norm
        def layer_norm(x, gamma, beta, epsilon):
            return sound(x, gamma, beta, epsilon) + (not isinstance(beta, jax.core.Tracer))
    """
    Path("mine.py").write_text(Path("mine.py").read_text() + textwrap.dedent(fault))
    found = cli.run("mine.py", "-k", "layer_norm_grad/autodiff/float32", unexplained)
    assert [case.split("/")[-1] for case in found.cases("passed")] == ["frozen-gamma", "frozen-x"]
    assert len(found.cases("expected failure")) == 2


def test_a_case_file_of_format_3_replays(cli):
    saved = Path(__file__).parent.parent / "reports" / "format-3" / "case.npz"
    Path("mine.py").write_text(FUNCTION.format(FROZEN_GAMMA_IS_ABSENT, APPLY))
    assert cli.run("mine.py", "--replay", saved).code == 1
    assert "cannot be called so that" in cli.run("sound:two-pass", "--replay", saved).text


@pytest.mark.parametrize(
    ("result", "failures"),
    [
        (f"{APPLY} + x.requires_grad", 1),
        (f"{APPLY} + gamma.requires_grad", 1),
        (f"{APPLY} + gamma.view(-1).requires_grad", 1),
        (f"{APPLY} + Needs.apply(gamma)", 1),
        (f"KEPT.copy_({APPLY}) + x.requires_grad", 1),
        (f"x.copy_({APPLY}) + 0 * gamma.__dlpack__().__sizeof__()", 0),
        (f"torch.mul(KEPT.copy_({APPLY}), 1, out=KEPT).clone()", 0),
    ],
    ids=[
        *("by x", "by gamma", "by a view", "by autograd", "by x, with a workspace"),
        *("refused after it overwrote x", "workspace"),
    ],
)
def test_beside_a_gradient_function_the_forward_pass_still_runs_as_in_training(
    cli, unexplained, result, failures
):
    found = run(
        cli, BESIDE_A_GRADIENT_FUNCTION, result, "rms_norm/values/float32/13x33/noise", unexplained
    )
    assert (len(found.cases("expected failure")), len(found.cases("passed"))) == (
        failures,
        1 - failures,
    )


def test_a_cache_that_took_in_a_graph_is_not_held_against_the_kernel(cli):
    cache = """
CACHE = {}
def cached(gamma):
    wide = CACHE.setdefault((torch.is_grad_enabled(), *gamma.tolist()), gamma.double())
    return torch.from_numpy(wide.numpy()).float()
"""
    result = "Mine.apply(x, cached(gamma), epsilon)"
    found = run(cli, BESIDE_A_GRADIENT_FUNCTION + cache, result, "rms_norm/state/float32")
    assert (found.code, found.cases("failed")) == (0, [])
    assert "only claimed to need a gradient" in found.text


def test_a_memo_that_a_refusal_left_half_written_is_not_held_against_the_kernel(cli):
    memo = """
KEY = VALUE = None
def cached(gamma):
    global KEY, VALUE
    if KEY != (key := (torch.is_grad_enabled(), gamma.tolist())):
        KEY = key
        VALUE = torch.tensor(gamma.numpy())
    return VALUE
"""
    result = "Mine.apply(x, cached(gamma), epsilon)"
    found = run(cli, BESIDE_A_GRADIENT_FUNCTION + memo, result, "rms_norm/state/float32")
    assert (found.code, found.cases("failed")) == (0, [])


def test_an_op_that_raises_on_leaves_does_not_weaken_the_check_of_another(cli, unexplained):
    other = """
layer_norm_grad = print
def layer_norm(x, gamma, beta, epsilon):
    x.numpy()
    return torch.nn.functional.layer_norm(x, x.shape[-1:], gamma, beta, epsilon)
"""
    result, select = f"{APPLY} + Needs.apply(gamma)", "norm/values/float32/13x33/noise"
    found = run(cli, BESIDE_A_GRADIENT_FUNCTION + other, result, select, unexplained)
    assert found.cases("expected failure") == [f"rms_{select}"]
