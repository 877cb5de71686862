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


def ours(median=1e-3, stats=None, **extra_info):
    """As `normcheck bench` saves it."""
    return run(median, stats, **{"candidate": "mine.py", "copy_gb_per_s": 50} | extra_info)


@pytest.fixture
def compared(tmp_path):
    """The verdicts and notes for two lists of runs."""

    def read(runs):
        benchmarks = [each | {"fullname": f"case{i}"} for i, each in enumerate(runs)]
        for each in benchmarks:
            each["extra_info"] = each["extra_info"] | {"case": each["fullname"]}
        (tmp_path / "saved.json").write_text(json.dumps({"benchmarks": benchmarks}))
        return Saved.read(tmp_path / "saved.json")

    def verdicts(base, head):
        rows, notes = compare(read(base), read(head), 5)
        return [row["verdict"] for row in rows], "\n".join(notes)

    return verdicts


@pytest.mark.parametrize("ratio", [0.95, 1.2])
@pytest.mark.parametrize("noisy", [0, 1], ids=["base", "head"])
@pytest.mark.parametrize("noise", [{"stats": {"iqr": 2e-4}}, {"drift": 0.1}], ids=["iqr", "drift"])
def test_many_calls_do_not_make_a_noisy_run_like_the_next(compared, ratio, noisy, noise):
    sides = [[ours(m * 1e-3, **noise if i == noisy else {})] for i, m in enumerate([1, ratio])]
    verdicts, notes = compared(*sides)
    assert verdicts == ["undecided"]
    assert "give the gate the two candidates" in notes


@pytest.mark.parametrize(("ratio", "verdict"), [(1, "fine"), (1.1, "regression")])
def test_calls_that_scatter_but_do_not_drift_are_decided(compared, ratio, verdict):
    def scattered(median, seed):
        times = median * np.random.default_rng(seed).lognormal(0, 0.15, 5000)
        return ours(median, {"iqr": median / 5}, drift=drift_of(times))

    assert compared([scattered(1e-3, 0)], [scattered(ratio * 1e-3, 1)])[0] == [verdict]


def test_drift_is_a_lasting_change_and_not_one_slow_call():
    assert drift_of([1] * 12 + [np.e] * 12) == pytest.approx((2 / 7) ** 0.5)
    assert drift_of([50] + [1] * 23) == 0
    assert drift_of([50] + [1] * 22) is None


@pytest.mark.parametrize(
    ("rounds", "verdict"), [(1, "undecided"), (2, "undecided"), (5, "regression")]
)
def test_very_few_calls_decide_nothing(compared, rounds, verdict):
    stats = {"rounds": rounds}
    assert compared([run(1e-3, stats)], [run(1.1e-3, stats)])[0] == [verdict]


def test_calls_that_all_took_the_same_time_still_leave_an_interval(compared):
    assert compared([run(1e-3, {"iqr": 0})], [run(1.051e-3, {"iqr": 0})])[0] == ["undecided"]


@pytest.mark.parametrize(("others", "verdict"), [(1e-5, "regression"), (3e-4, "undecided")])
def test_without_a_copy_the_other_benchmarks_show_the_noise(compared, others, verdict):
    rest = [run(stats={"iqr": others})] * 2
    verdicts, notes = compared([run(), *rest], [run(1.3e-3), *rest])
    assert verdicts[0] == verdict
    assert ("Warning: the two runs were not interleaved" in notes) == (verdict == "regression")
    assert "candidates" not in notes


@pytest.mark.parametrize("own", [{"drift": 0.5}, {"page_faults": 1e6}])
def test_a_users_own_extra_info_is_not_taken_for_ours(compared, own):
    assert compared([run(page_faults=0)], [run(3e-3, **own)])[0] == ["regression"]


@pytest.mark.parametrize(
    ("copies", "expected"),
    [
        ([50, 50, 50], ["regression", "fine", "fine"]),
        ([40, 50, 50], ["undecided", "fine", "fine"]),
        ([50, 46.5, 53.5], ["undecided"] * 3),
    ],
    ids=["steady", "in-that-case", "in-the-others"],
)
def test_a_machine_whose_copies_changed_speed_is_not_blamed_on_the_code(compared, copies, expected):
    head = [ours(m, copy_gb_per_s=c) for m, c in zip([1.25e-3, 1e-3, 1e-3], copies, strict=True)]
    assert compared([ours(copy_gb_per_s=50)] * 3, head)[0] == expected


@pytest.mark.parametrize(("drift", "verdict"), [(0.001, "regression"), (0.01, "undecided")])
def test_a_kernel_that_held_steady_while_the_copy_drifted_is_decided(compared, drift, verdict):
    base = ours(drift=drift, copy_drift=0.1, copy_gb_per_s=50)
    head = ours(1.25e-3, drift=drift, copy_drift=0.1, copy_gb_per_s=40)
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
    verdicts, notes = compared(*([ours(m, page_faults=faults)] for m, faults in (base, head)))
    assert verdicts == [verdict]
    assert ("undecided because of page faults" in notes) == (verdict == "undecided")


def test_a_mean_that_moved_with_the_machine_gets_no_warning(compared):
    base, head = (ours(m, {"mean": m, "stddev": m / 5}, drift=0.1) for m in (1e-3, 1.2e-3))
    assert "Warning" not in compared([base], [head])[1]


@pytest.mark.parametrize("cases", [1, 14])
def test_identical_code_rarely_fails_however_noisy_the_machine(compared, cases):
    rng = np.random.default_rng(0)

    def runs():
        return [ours(1e-3 * rng.lognormal(0, 0.3), drift=0.3) for _ in range(cases)]

    assert sum("regression" in compared(runs(), runs())[0] for _ in range(300)) <= 5


@pytest.mark.parametrize(
    "odd", [None, "x", -1, float("nan"), float("inf"), 10**400, True, [0]], ids=range(8)
)
def test_figures_that_are_unusable_count_as_absent(compared, odd):
    extras = dict.fromkeys(("drift", "copy_drift", "copy_gb_per_s", "page_faults"), odd)
    head = ours(1.1e-3, **extras)
    assert compared([ours(copy_gb_per_s=50, page_faults=0)], [head])[0] == ["regression"]


@pytest.mark.parametrize("stats", [{"iqr": -1}, {"rounds": float("inf")}, {"median": 10**400}])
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
                fresh[:: mmap.PAGESIZE] = bytes(100)
            return right(*arguments)
    """
    flags = ("--benchmark-max-time=0.02", "--benchmark-min-rounds=24", "--benchmark-json=a.json")
    assert cli("bench", candidate(source), "--shape=8x16", *flags).code == 0
    (found,) = Saved.read(Path("a.json")).runs.values()
    (benchmark,) = json.loads(Path("a.json").read_text())["benchmarks"]
    assert found.page_faults == pytest.approx(100, abs=5)
    assert found.drift == pytest.approx(drift_of(benchmark["stats"]["data"]))
    assert found.copy_speed == benchmark["extra_info"]["copy_gb_per_s"]
    assert found.copy_drift not in (None, found.drift)


def test_saved_times_keep_their_labels(cli):
    data = json.loads(Path(saved("base.json", a=1.0)).read_text())
    data["benchmarks"][0]["extra_info"] = {"emulated": True, "status": "expected failure"}
    Path("base.json").write_text(json.dumps(data))
    text = cli("gate", "base.json", saved("head.json", a=1.0), "--device=gpu").text
    assert "Warning: BASE ran in an emulator" in text
    assert "with an expected failure" in text
    assert "--device do not apply" in text
    assert "gpu;" not in Path("normcheck-report/summary.md").read_text()
