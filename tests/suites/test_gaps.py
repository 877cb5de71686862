"""What a command did not check is plain to see, and is never taken for a pass."""

from pathlib import Path
from xml.etree import ElementTree

import pytest

from normcheck.suites import _examiner
from normcheck.suites._host.misspellings import misspellings
from tests.support import QUICK, QUICK_BENCH, candidate

NEEDS_TOO_MUCH = """
    def layer_norm(x, *rest):
        if x.size > 2**20:
            raise MemoryError
        return right(x, *rest)
"""
RMS = "from normcheck.suites.catalogue._norm import Norm\nrms_norm = Norm().rms_norm\n"
ZEROS = "layer_norm = lambda x, *rest: 0 * x"
WIDE = "--threshold=100000"


@pytest.mark.parametrize(("most", "code", "errors"), [(2**30, 2, "1"), (2**21, 0, "0")])
def test_only_a_vast_case_may_lack_memory_in_a_complete_run(cli, monkeypatch, most, code, errors):
    monkeypatch.setattr(_examiner, "_MOST_ELEMENTS_BESIDE_OTHERS", most)
    result = cli.run(candidate(NEEDS_TOO_MUCH), "-k", "huge/ or shapes/float32")
    assert result.code == code
    assert (
        "Not run for kernel.py: not enough memory (1 case, such as layer_norm/huge" in result.text
    )
    assert ElementTree.parse("normcheck-report/junit.xml").getroot()[0].get("errors") == errors


def test_a_run_in_which_no_value_is_right_says_so(cli):
    Path("known").write_text("layer_norm/*")
    result = cli.run(candidate(ZEROS), "-k", "shapes/float32", "--expect-failures=known")
    assert result.code == 0
    assert "Warning: kernel.py has passed no case that has values" in result.text


@pytest.mark.parametrize(
    ("command", "good", "bad"),
    [
        ("run", ["--jobs=1", "-k", "shapes/float32"], "--inputs=none.npz"),
        ("bench", QUICK_BENCH, "--shape=0xq"),
    ],
)
def test_a_refusal_replaces_the_report_and_keeps_its_data(cli, command, good, bad):
    summary = Path("normcheck-report/summary.md")
    assert cli(command, candidate(), *good).code == 0
    earlier = summary.read_text()
    assert cli(command, "kernel.py", bad).code == 2
    assert "incomplete" in summary.read_text().splitlines()[0]
    assert bad.partition("=")[2] in summary.read_text()
    assert cli("report", "normcheck-report").code == 0
    assert summary.read_text() == earlier


@pytest.mark.parametrize(
    ("select", "wanted"),
    [
        ("rms_norm and shapes/float32", {"rms_norm/shapes"}),
        ("not rms_norm and shapes/float32", {"layer_norm/shapes"}),
        ("layer_norm and float32/2x3x4 and not shapes", {"layer_norm/layouts"}),
        ("my_rms and rms_norm/shapes/float32", {"rms_norm/shapes"}),
        ("rms_norm/ and float32/2x3x4 and any_rank", {"rms_norm/shapes"}),
    ],
)
def test_k_selects_by_the_case_id_whatever_the_candidate_is_called(cli, select, wanted):
    result = cli.run(candidate(RMS, "my_rms_norm.py"), "-k", select)
    assert {"/".join(case.split("/")[:2]) for case in result.cases("passed")} == wanted


@pytest.mark.parametrize(
    ("command", "flags"), [("bench", QUICK_BENCH), ("gate", ["rms_norm.py", *QUICK, WIDE])]
)
def test_a_timing_names_its_selection_and_a_misspelling(cli, command, flags):
    kernel = candidate(RMS + "EMULATE = True", "rms_norm.py")
    result = cli(command, kernel, *flags, "-k", "not rms_norm")
    assert list(result.table(f"{command}.csv")["op"]) == ["layer_norm"]
    assert "Only the cases that match -k 'not rms_norm' were run" in result.text
    assert "defines EMULATE, which normcheck does not use. Is EMULATED meant?" in result.text


def test_a_run_warns_of_a_misspelt_function(cli):
    result = cli.run(candidate("layer_norm_vpj = right"), "-k", "shapes/float32")
    assert "Is layer_norm_vjp meant?" in result.text


def test_a_misspelling_is_one_slip_away_from_a_name_that_is_absent():
    slips = {"rmsnorm": "rms_norm", "reduceall": "reduce_all", "framework": "FRAMEWORK"}
    slips |= {"support": "supports", "layer_norm_grads": "layer_norm_grad"}
    others = ["layer_norm", "layer_norm2", "layer_norm_fwd", "rms_norm_op", "RMSNorm", "_rms_norm"]
    assert misspellings([*slips, *others, "compiled", "DEVICE"]) == slips


def test_a_lead_over_a_peer_says_which_of_them_is_wrong(cli):
    Path("known").write_text("zeros.py: *")
    sides = candidate(ZEROS, "zeros.py"), candidate("EMULATED = True")
    result = cli("bench", *sides, *QUICK_BENCH, "--expect-failures=known")
    assert "zeros.py is wrong, kernel.py is emulated" in result.text


def test_the_gate_says_why_a_case_is_new_and_what_both_sides_lack(cli):
    result = cli("gate", candidate(ZEROS, "base.py"), candidate(), *QUICK, "-k", "forward")
    assert "1 new case, such as layer_norm/forward/float32/8x16. BASE: failed. y[" in result.text
    assert "Neither side has provided rms_norm" in result.text
