"""scripts/gpu-check, rehearsed on the emulator with stand-ins for compute-sanitizer."""

import csv
import json
import sys
import time

import pytest

from normcheck.impl import _cuda_build
from normcheck.impl._toolchain import find_compiler
from scripts.gpu_check import outcomes
from scripts.gpu_check.outcomes import FAILED, FINISHED, GOAL_MISSED, NOT_RUN, PASSED, Finished
from scripts.gpu_check.steps import Steps
from tests.cuda.support import hiding, kernels_in, launches_in, python, script

CLEAN = "========= ERROR SUMMARY: 0 errors"
REFUSAL = "========= Error: Device not supported. Please refer to the documentation"

# Under memcheck it runs the workload and logs its launches. For racecheck it refuses the device.
SANITIZER = f"""
[ "$2" = racecheck ] && {{ echo "{REFUSAL}"; exit 1; }}
while [ "$1" != "{sys.executable}" ]; do shift; done
NORMCHECK_EMULATOR_LOG="$0.log" "$@" && echo "{CLEAN}"
"""


@pytest.fixture
def device():
    pytest.importorskip("torch")
    from scripts.gpu_check.device import Device

    return Device(emulated=True)


@pytest.mark.usefixtures("device")
def test_a_rehearsal_runs_every_step_without_tensorflow_and_passes_none(tmp_path):
    sanitizer, out = script(tmp_path / "sanitizer", SANITIZER), tmp_path / "out"
    options = ["--emulated", "--out", out, "--sanitizer", sanitizer, "-k", "empty"]
    done = python("scripts/gpu-check", *options, PYTHONPATH=hiding(tmp_path, "tensorflow"))
    assert done.returncode == 3, done.stdout + done.stderr

    steps = json.loads((out / "results.json").read_text())["steps"]
    assert {name: step["status"] for name, step in steps.items()} == {
        "conformance": "not run",
        "memcheck": "emulated",
        "racecheck": "not run",
        "large input": "emulated",
        "forward speed": "not run",
        "backward speed": "not run",
    }
    assert done.stdout.endswith((out / "summary.txt").read_text())
    assert (out / "conformance/results.csv").is_file()
    timings = list(csv.DictReader((out / "timing.csv").read_text().splitlines()))
    assert len({row["op"] for row in timings}) == 4
    assert {row["device"] for row in timings} == {"emulated"}

    watched = {name for name, _ in launches_in(tmp_path / "sanitizer.log")}
    assert watched == kernels_in(_cuda_build.for_emulation(find_compiler()).library())


def test_without_a_gpu_nothing_is_run(tmp_path):
    done = python("scripts/gpu-check", "--out", tmp_path / "out", CUDA_VISIBLE_DEVICES="")
    assert done.returncode == 2
    assert "no GPU" in done.stderr
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("step", ["workload", "huge", "timing"])
def test_each_step_notices_a_wrong_result(device, monkeypatch, step):
    from scripts.gpu_check import huge, judge, timing, workload

    right = device.launchers.layer_norm

    def wrong_in_a_large_batch(x, *arguments):
        y = right(x, *arguments)
        y[-1, -1] += len(x) != 7
        return y

    monkeypatch.setattr(device.launchers, "layer_norm", wrong_in_a_large_batch)
    run = {
        "workload": lambda: workload.run(device),
        "huge": lambda: huge.run(device, 2**14),
        "timing": lambda: next(timing.measure(device)),
    }
    with pytest.raises(judge.WrongResultError):
        run[step]()


def test_a_step_that_the_gpu_is_too_small_for_is_not_run():
    outcome = outcomes.of_command(Finished(0, f"{outcomes.DECLINED}no memory\n"), FINISHED)
    assert (outcome.status, outcome.detail) == (NOT_RUN, "no memory")


def test_a_step_that_hangs_is_stopped_and_fails(tmp_path):
    hangs = script(tmp_path / "sanitizer", "sleep 1000")
    outcome = Steps(tmp_path, True, deadline=time.monotonic()).sanitizer("memcheck", hangs)
    assert (outcome.status, outcome.detail) == (FAILED, "stopped at its time limit")


@pytest.mark.parametrize(
    ("code", "lines", "status"),
    [
        (0, [FINISHED, CLEAN], PASSED),
        (0, [FINISHED, "========= RACECHECK SUMMARY: 0 hazards displayed (0 errors)"], PASSED),
        (0, [FINISHED, "========= RACECHECK SUMMARY: 1 hazard displayed (0 errors)"], FAILED),
        (1, [FINISHED, "========= ERROR SUMMARY: 10 errors"], FAILED),
        (1, ["WrongResultError", CLEAN], FAILED),
        (0, [CLEAN], FAILED),
        (0, [FINISHED], FAILED),
        (255, ["========= Error: Target application terminated before first API call"], FAILED),
        (1, [REFUSAL, "========= ERROR SUMMARY: 2 errors"], NOT_RUN),
        (0, [REFUSAL, FINISHED, CLEAN], NOT_RUN),
    ],
)
def test_a_sanitizer_passes_only_if_it_watched_the_whole_workload(code, lines, status):
    assert outcomes.of_sanitizer(Finished(code, "\n".join(lines))).status == status


@pytest.mark.parametrize(
    ("op", "ours", "torch", "status"),
    [
        ("rms_norm", 91, 80, PASSED),
        ("rms_norm", 89, 80, GOAL_MISSED),
        ("rms_norm", 91, 92, GOAL_MISSED),
        ("rms_norm_grad", 81, 60, PASSED),
        ("rms_norm_grad", 79, 60, GOAL_MISSED),
    ],
)
def test_the_slowest_shape_decides_the_speed_goal(op, ours, torch, status):
    about = {"device": "a GPU", "op": op, "dtype": "float32", "width": 8, "copy_gb_per_s": 100}
    rows = [about | {"normcheck_gb_per_s": a, "torch_gb_per_s": torch} for a in (99, ours)]
    this, other = ("backward", "forward") if "grad" in op else ("forward", "backward")
    assert outcomes.of_speed(rows, this).status == status
    assert outcomes.of_speed(rows, other).status == FAILED


@pytest.mark.parametrize(
    ("statuses", "code"),
    [([PASSED], 0), ([PASSED, NOT_RUN], 3), ([PASSED, GOAL_MISSED], 3), ([NOT_RUN, FAILED], 1)],
)
def test_the_exit_code_is_zero_only_if_every_step_passed(statuses, code):
    assert outcomes.exit_code({s: outcomes.Outcome(s) for s in statuses}) == code
