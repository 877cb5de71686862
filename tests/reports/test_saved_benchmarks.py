"""The gate on two files that pytest-benchmark saved."""

import json
from pathlib import Path

import numpy as np
import pytest

from normcheck.reports._saved_benchmarks import Saved, compare
from normcheck.reports._saved_statistics import drift_of
from tests.support import candidate


def saved(name, cpu="one", iqr=0.01, **medians):
    benchmarks = [
        {"fullname": case, "stats": {"median": m, "iqr": iqr, "rounds": 50}}
        for case, m in medians.items()
    ]
    Path(name).write_text(
        json.dumps({"machine_info": {"cpu": {"brand_raw": cpu}}, "benchmarks": benchmarks})
    )
    return name


@pytest.mark.parametrize(
    ("head", "code", "words"),
    [
        ({"a": 1.0, "b": 2.0, "c": 1.0}, 0, "1 new"),
        ({"a": 1.1, "b": 2.0}, 1, "1 regression"),
        ({"a": 1.05, "b": 2.0}, 3, "1 undecided"),
        ({"a": 1.0}, 1, "1 missing"),
        ({"a": 1.0, "b": 2.0, "cpu": "two"}, 0, "the hardware differs"),
        ({"c": 1.0}, 2, "no benchmark in common"),
        ({"a": 0.0}, 2, "not a file that pytest-benchmark saved"),
    ],
)
def test_saved_files_are_compared(cli, head, code, words):
    result = cli("gate", saved("base.json", a=1.0, b=2.0), saved("head.json", **head))
    assert result.code == code
    assert words in result.text


@pytest.mark.parametrize("flags", [[], ["-k", "a"], ["--shape=8x16"], ["--dtype=float16"]])
def test_saved_files_are_compared_whole_and_say_so_if_cases_were_selected(cli, flags):
    result = cli("gate", saved("base.json", a=1.0, b=2.0), saved("head.json", a=1.0, b=3.0), *flags)
    assert result.code == 1
    assert ("Warning: -k, --shape and --dtype do not apply" in result.text) == bool(flags)


@pytest.mark.parametrize(
    ("mean", "stddev", "warns"),
    [(2.0, 1.0, True), (2.0, 7.0, False), (1.0, 0.01, False), (0, 0, False), (None, "x", False)],
)
def test_a_saved_head_whose_mean_alone_is_slower_passes_with_a_warning(cli, mean, stddev, warns):
    for name, more in (("base.json", (1.0, 0.01)), ("head.json", (mean, stddev))):
        data = json.loads(Path(saved(name, a=1.0)).read_text())
        data["benchmarks"][0]["stats"].update(zip(("mean", "stddev"), more, strict=True))
        Path(name).write_text(json.dumps(data))
    result = cli("gate", "base.json", "head.json")
    assert result.code == 0
    assert ("Warning: by the mean call, HEAD/BASE is 2.000 for a" in result.text) == warns


def run(median=1e-3, stats=None, **extra_info):
    usual = {"median": median, "iqr": median / 200, "rounds": 5000}
    return {"stats": usual | (stats or {}), "extra_info": extra_info}


@pytest.fixture
def compared(tmp_path):
    """The verdicts and notes for two lists of runs."""

    def read(runs):
        benchmarks = [each | {"fullname": f"case{i}"} for i, each in enumerate(runs)]
        (tmp_path / "saved.json").write_text(json.dumps({"benchmarks": benchmarks}))
        return Saved.read(tmp_path / "saved.json")

    def verdicts(base, head):
        rows, notes = compare(read(base), read(head), 5)
        return [row["verdict"] for row in rows], "\n".join(notes)

    return verdicts


@pytest.mark.parametrize("ratio", [0.9, 1.2])
@pytest.mark.parametrize("noise", [{"stats": {"iqr": 2e-4}}, {"drift": 0.1}], ids=["iqr", "drift"])
def test_many_calls_do_not_make_a_noisy_run_like_the_next(compared, ratio, noise):
    verdicts, notes = compared([run(**noise)], [run(ratio * 1e-3, **noise)])
    assert verdicts == ["undecided"]
    assert "give the gate the two candidates" in notes


@pytest.mark.parametrize(("ratio", "verdict"), [(1, "fine"), (1.1, "regression")])
@pytest.mark.parametrize("source", ["data", "drift"])
def test_calls_that_scatter_but_do_not_drift_are_decided(compared, source, ratio, verdict):
    def scattered(median, seed):
        times = median * np.random.default_rng(seed).lognormal(0, 0.15, 5000)
        if source == "drift":
            return run(median, {"iqr": median / 5}, drift=drift_of(times))
        return run(median, {"iqr": median / 5, "data": times.tolist()})

    assert compared([scattered(1e-3, 0)], [scattered(ratio * 1e-3, 1)])[0] == [verdict]


def test_drift_is_seen_in_the_order_of_the_saved_calls(compared):
    base = run(stats={"data": [1e-3] * 4000 + [1.5e-3] * 1000})
    assert compared([base], [run(1.2e-3)])[0] == ["undecided"]


@pytest.mark.parametrize(
    ("copies", "expected"),
    [
        ([50, 50, 50], ["regression", "fine", "fine"]),
        ([40, 50, 50], ["undecided", "fine", "fine"]),
        ([50, 40, 60], ["undecided"] * 3),
    ],
    ids=["steady", "in-that-case", "in-the-others"],
)
def test_a_machine_whose_copies_changed_speed_is_not_blamed_on_the_code(compared, copies, expected):
    head = [run(m, copy_gb_per_s=c) for m, c in zip([1.25e-3, 1e-3, 1e-3], copies, strict=True)]
    assert compared([run(copy_gb_per_s=50)] * 3, head)[0] == expected


@pytest.mark.parametrize(("drift", "verdict"), [(0.001, "regression"), (0.03, "undecided")])
def test_a_kernel_that_held_steady_while_the_copy_drifted_is_decided(compared, drift, verdict):
    base = run(drift=drift, copy_drift=0.1, copy_gb_per_s=50)
    head = run(1.25e-3, drift=drift, copy_drift=0.1, copy_gb_per_s=40)
    verdicts, notes = compared([base], [head])
    assert verdicts == [verdict]
    assert "differs between them by 25.0%" in notes


@pytest.mark.parametrize(
    ("base", "head", "verdict"),
    [
        ((2e-3, 0), (11e-3, 3072), "undecided"),
        ((11e-3, 3072), (2.2e-3, 0), "undecided"),
        ((11e-3, 3072), (13e-3, 3072), "regression"),
        ((2e-3, 0), (30e-3, 3072), "regression"),
        ((30e-3, 3072), (2e-3, 0), "fine"),
    ],
)
def test_a_difference_that_page_faults_can_explain_is_undecided(compared, base, head, verdict):
    verdicts, notes = compared(*([run(m, page_faults=faults)] for m, faults in (base, head)))
    assert verdicts == [verdict]
    assert ("undecided because of page faults" in notes) == (verdict == "undecided")


def test_a_mean_that_moved_with_the_machine_gets_no_warning(compared):
    base, head = (run(m, {"mean": m, "stddev": m / 5}, drift=0.1) for m in (1e-3, 1.2e-3))
    assert "Warning" not in compared([base], [head])[1]


@pytest.mark.parametrize("cases", [1, 14])
def test_identical_code_rarely_fails_however_noisy_the_machine(compared, cases):
    rng = np.random.default_rng(0)

    def runs():
        return [run(1e-3 * rng.lognormal(0, 0.3), drift=0.3) for _ in range(cases)]

    assert sum("regression" in compared(runs(), runs())[0] for _ in range(300)) <= 5


@pytest.mark.parametrize("odd", [None, "x", -1, float("nan"), float("inf"), [0], [], {}])
def test_figures_that_are_unusable_count_as_absent(compared, odd):
    extras = dict.fromkeys(("drift", "copy_drift", "copy_gb_per_s", "page_faults"), odd)
    head = run(1.1e-3, {"data": odd}, **extras)
    assert compared([run(copy_gb_per_s=50, page_faults=0)], [head])[0] == ["regression"]


@pytest.mark.parametrize("stats", [{"iqr": -1e-4}, {"rounds": float("inf")}, {"median": 10**400}])
def test_statistics_that_no_run_can_have_are_refused(cli, stats):
    Path("odd.json").write_text(json.dumps({"benchmarks": [run(stats=stats) | {"fullname": "a"}]}))
    result = cli("gate", "odd.json", "odd.json")
    assert result.code == 2
    assert "not a file that pytest-benchmark saved" in result.text


def test_bench_saves_what_the_gate_needs_to_judge_the_noise(cli):
    source = """
        import mmap
        def layer_norm(*arguments):
            with mmap.mmap(-1, 100 * mmap.PAGESIZE) as fresh:
                fresh[: {pages} * mmap.PAGESIZE : mmap.PAGESIZE] = bytes({pages})
            return right(*arguments)
    """
    for name, pages in (("base", 0), ("head", 100)):
        side = candidate(source.format(pages=pages), f"{name}.py")
        cli("bench", side, "--shape=8x16", "--benchmark-max-time=0.1", f"--benchmark-save={name}")
    (base,), (head,) = (
        Saved.read(path).runs.values() for path in sorted(Path(".benchmarks").glob("*/*.json"))
    )
    assert head.page_faults - base.page_faults == pytest.approx(100, abs=5)
    assert min(head.copy_speed, head.copy_drift, head.drift) > 0
    extra_info = json.loads(next(Path(".benchmarks").glob("*/*_head.json")).read_text())
    assert head.drift == extra_info["benchmarks"][0]["extra_info"]["drift"]
