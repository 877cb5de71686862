"""ONNX's own test cases for the two norms, as the installed onnx package generates them."""

import numpy as np
import pytest
from onnx.backend.test.case import node

import normcheck
from normcheck import impl, reference


def generated_cases():
    # Importing a module generates its cases. collect_testcases would import several hundred.
    from onnx.backend.test.case.node import layernormalization, rmsnormalization  # noqa: F401

    return [
        case
        for case in node._NodeTestCases
        if "expanded" not in case.name and "normalization" in case.name
    ]


@pytest.mark.parametrize(
    ("op", "norm"), [("LayerNormalization", "layer_norm"), ("RMSNormalization", "rms_norm")]
)
def test_our_ops_and_our_gold_agree_with_onnx(op, norm):
    cases = [case for case in generated_cases() if case.model.graph.node[0].op_type == op]
    assert len(cases) >= 19
    for case in cases:
        attributes = {
            a.name: a.f if a.name == "epsilon" else a.i for a in case.model.graph.node[0].attribute
        }
        ((arguments, (y, *_)),) = case.data_sets
        rank = arguments[0].ndim
        options = {
            "epsilon": attributes.get("epsilon", 1e-5),
            "axis": list(range(attributes.get("axis", -1) % rank, rank)),
        }
        for ours in (getattr(impl, norm), getattr(reference, norm)):
            # ONNX's float32 results have rounding errors of their own, near zero beyond its atol.
            np.testing.assert_allclose(
                ours(*arguments, **options), y, case.rtol, 1e-6, err_msg=case.name
            )
        check = getattr(normcheck, f"assert_{norm}_close")
        check(getattr(impl, norm)(*arguments, **options), *arguments, level="strict", **options)
        check(y, *arguments, **options)
