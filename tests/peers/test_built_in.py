"""The built-in peers run for real, and what docs/findings.md says of them is true."""

import re

import pytest

from tests.support import ROOT, python

PLAIN = "layer_norm/shapes/float32/2x3x4/noise"


@pytest.mark.parametrize(
    ("name", "faults"),
    [
        ("keras", set()),
        ("keras-xla", {"max-skips-nan"}),
        ("torch", {"16-bit-statistics"}),
        ("jax", {"one-pass-variance"}),
        ("onnxruntime", set()),
    ],
)
def test_a_peer_has_its_known_faults_and_no_others(cli, name, faults):
    result = cli.run(name, "-k", "known-faults/ or shapes/float32/2x3x4 or shapes/float64/10/")
    assert {case.rpartition("/")[2] for case in result.cases("failed")} == faults
    assert result.code == bool(faults)
    assert PLAIN in result.cases("passed")


def test_the_findings_hold_without_normcheck():
    snippets = re.findall(
        r"```python\n(.*?)```", (ROOT / "docs/findings.md").read_text(), re.DOTALL
    )
    assert snippets
    assert not any("normcheck" in snippet for snippet in snippets)
    python("\n".join(snippets))
