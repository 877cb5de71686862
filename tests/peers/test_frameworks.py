"""Candidates in each framework, run for real. tox installs them all; a missing one is an error."""

from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

import normcheck
from normcheck import reference
from tests.support import QUICK_BENCH, ROOT, noise

SOME = (
    "-k",
    "bfloat16/2x3x4 or float64/2x3x4 or float32/0x8 or interleaved/float32",
)


@pytest.mark.parametrize("framework", ["torch", "jax", "tensorflow"])
def test_the_template_conforms_and_its_gradients_come_from_autodiff(cli, framework):
    cli("init", "mine.py", "--framework", framework)
    result = cli.run("mine.py", *SOME)
    assert result.code == 0, result.text
    assert "layer_norm_grad/shapes/bfloat16/2x3x4/noise" in result.cases("passed")


def test_jax_has_float64_only_for_float64_input(cli):
    cli("init", "mine.py", "--framework=jax")
    with Path("mine.py").open("a") as file:
        file.write("sound = rms_norm\nrms_norm = lambda x, *rest: sound(x, *rest) * jnp.ones(1)\n")
    assert cli.run("mine.py", "-k", "rms_norm/shapes and 2x3x4 and not float16").code == 0


def test_the_examples_conform(cli):
    result = cli.run(
        ROOT / "examples/torch_kernel.py", "-k", "layouts/ or shapes/ or state or short-"
    )
    assert result.code == 0, result.text
    assert "rms_norm_grad/layouts/bfloat16/2x3x4/both-permuted" in result.cases("passed")
    assert cli.run(ROOT / "examples/c_kernel.py", "--level=strict", "-k", "/float32/").code == 0


@pytest.mark.parametrize(
    ("body", "code", "status"),
    [
        ("F.layer_norm(x, x.shape[-1:], gamma, beta, epsilon).detach()", 0, "not provided"),
        ("F.layer_norm(x.detach(), x.shape[-1:], gamma, beta, epsilon)", 1, "failed"),
    ],
    ids=["for-inference", "dx-cut-off"],
)
def test_a_kernel_without_a_backward_pass_is_told_from_one_with_a_broken_one(
    cli, body, code, status
):
    source = "import torch.nn.functional as F\nFRAMEWORK = 'torch'\n"
    source += f"layer_norm = lambda x, gamma, beta, epsilon: {body}"
    Path("mine.py").write_text(source)
    result = cli.run("mine.py", "-k", "shapes/float32/2x3x4")
    assert result.code == code
    assert any(case.startswith("layer_norm_grad") for case in result.cases(status))


def test_a_missing_extra_names_its_install_command(cli, monkeypatch, tmp_path):
    Path("onnxruntime.py").write_text("raise ModuleNotFoundError(name='onnxruntime')")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    result = cli.run("onnxruntime")
    assert result.code == 2
    assert "pip install '.[onnxruntime]'" in result.text


@pytest.mark.parametrize("framework", ["torch", "jax", "tensorflow"])
def test_the_assertions_take_bfloat16_arrays_of_any_framework(framework):
    library = __import__(framework)
    convert = {
        "torch": lambda a: library.tensor(a.astype(np.float32), requires_grad=True).bfloat16(),
        "jax": lambda a: library.numpy.asarray(a),
        "tensorflow": lambda a: library.Variable(a),
    }[framework]
    x = noise(4, 8, dtype=ml_dtypes.bfloat16)
    y = reference.layer_norm(x).astype(x.dtype)
    normcheck.assert_layer_norm_close(convert(y), convert(x))
    with pytest.raises(AssertionError, match="wanted"):
        normcheck.assert_layer_norm_close(convert(-y), convert(x))
    if framework == "torch":
        with pytest.warns(RuntimeWarning, match="works in place"):
            normcheck.assert_layer_norm_close(*[convert(0 * x)] * 2)


def test_a_compiled_kernel_that_needs_the_value_of_epsilon_has_its_backward_pass_timed(cli):
    cli("init", "mine.py", "--framework=jax")
    source = Path("mine.py").read_text().replace("@jax.jit\n", "")
    Path("mine.py").write_text(
        source.replace("+ epsilon", "+ float(epsilon)") + "\nCOMPILE = jax.jit"
    )
    result = cli("bench", "mine.py", *QUICK_BENCH, "-k", "rms_norm_grad/backward")
    assert list(result.table("bench.csv")["status"]) == ["timed"]


def test_under_autograd_a_kernel_that_works_in_place_gets_its_input_and_no_copy(cli):
    Path("mine.py").write_text(
        "import torch.nn.functional as F\nFRAMEWORK, OVERWRITES = 'torch', 'x'\n"
        "def layer_norm(x, *rest):\n"
        "    assert x.storage_offset() > 0\n"  # It lies between its guards.
        "    return x.copy_(F.layer_norm(x.clone(), x.shape[-1:], *rest))"
    )
    result = cli.run("mine.py", "-k", "layer_norm_grad/layouts/float32 or interleaved/float32")
    assert (result.code, bool(result.cases("passed"))) == (0, True), result.text


@pytest.mark.parametrize("gradient", ["", "rms_norm_grad = lambda dy, x, gamma, e: (0 * x, gamma)"])
def test_every_step_can_be_compiled_as_one_graph_by_pytorch(cli, gradient):
    Path("known").write_text("*" * bool(gradient))
    Path("mine.py").write_text(
        "import torch\nfrom normcheck.suites.candidates.torch import FRAMEWORK, rms_norm\n"
        f"COMPILE = torch.compile(fullgraph=True, backend='eager')\n{gradient}"
    )
    result = cli("bench", "mine.py", *QUICK_BENCH, "--expect-failures=known")
    assert [bool(seconds) for seconds in result.table("bench.csv")["median_seconds"]] == [True] * 3
