import csv
import json
import math
from html.parser import HTMLParser
from pathlib import Path
from xml.etree import ElementTree

import pytest
from markdown_it import MarkdownIt

from normcheck.reports import _folder
from normcheck.reports._conformance import Run
from normcheck.reports._gate import GateResult

NAME = "=cmd|<script>$x$ [a](b) *c*"
MESSAGE = "@SUM(1)\n```\n<img src=x>\x1b[2J\x00"
STORED = Path(__file__).parent / "format-1"


@pytest.fixture
def folder(tmp_path):
    row = {
        "candidate": NAME,
        "case": "a/b",
        "op": "layer_norm",
        "check": "values",
        "dtype": "float32",
        "width": 3,
    }
    rows = [
        row
        | {"status": "failed", "symptom": NAME, "message": MESSAGE, "error_over_bound": math.inf}
    ]
    run = Run.new(
        level="strict",
        profile="quick",
        device="cpu",
        seed=0,
        hardware="",
        problem="",
        notes=[],
        rows=rows,
        candidates={NAME: {"emulated": True}},
    )
    assert "\x1b" not in _folder.publish(run, tmp_path)
    return tmp_path


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.sources, self.text = set(), [], ""
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.sources += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.text += data


@pytest.mark.parametrize("name", ["report.html", "summary.md"])
def test_a_candidates_words_stay_text_in_a_browser(folder, name):
    source = (folder / name).read_text()
    page = Page(
        source if name.endswith("html") else MarkdownIt("commonmark").enable("table").render(source)
    )
    assert not page.tags & {"script", "a", "em"}
    assert all(source.startswith("data:") for source in page.sources)
    assert f"{NAME} (emulated)" in page.text
    assert "<img src=x>" in page.text


def test_a_candidates_words_stay_text_in_a_spreadsheet_and_in_xml(folder):
    with (folder / "results.csv").open(newline="") as file:
        (row,) = csv.DictReader(file)
    assert (row["candidate"], row["message"][:8], row["error_over_bound"]) == (
        f"'{NAME}",
        "'@SUM(1)",
        "inf",
    )
    assert "<img src=x>" in ElementTree.parse(folder / "junit.xml").find(".//failure").text


def test_report_draws_the_same_files_again(folder, cli):
    names = ["results.csv", "junit.xml", "summary.md"]
    before = [(folder / name).read_text() for name in names]
    for name in [*names, "report.html"]:
        (folder / name).unlink()
    assert cli("report", folder).code == 0
    assert [(folder / name).read_text() for name in names] == before
    assert (folder / "report.html").exists()


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (None, "holds none of"),
        ("{", "damaged"),
        (json.dumps({"format_version": 2}), "Upgrade normcheck"),
    ],
)
def test_report_refuses_what_it_cannot_read(cli, content, words):
    if content:
        Path("run.json").write_text(content)
    result = cli("report", ".")
    assert result.code == 2
    assert words in result.text


def test_files_of_format_version_1_still_open(cli):
    for path in STORED.iterdir():
        Path(path.name).write_bytes(path.read_bytes())
    assert cli("report", ".").code == 0
    summary = Path("summary.md").read_text()
    assert all(f"## {title}: " in summary for title in ("Conformance", "Benchmarks", "Gate"))
    assert cli("run", "faulty:alignment-assumed", "--replay", "case.npz").code == 1


def test_a_case_file_of_format_2_replays(cli):
    saved = Path(__file__).parent / "format-2" / "case.npz"
    assert cli("run", "faulty:vector-partials-lost", "--replay", saved).code == 1
    assert cli("run", "sound:pairwise-reduction", "--replay", saved).code == 0


def test_a_cause_that_another_case_showed_is_not_given_as_the_examples(tmp_path):
    row = {"candidate": "k", "op": "reduce", "check": "values", "status": "failed"}
    row |= {"symptom": "wrong value", "smallest": "x", "replay": "r"}
    rows = [
        row | {"case": "empty", "smallest_size": 0, "cause": ""},
        row | {"case": "with-nan", "smallest_size": 1, "cause": "NaN is skipped"},
    ]
    fields = {"level": "strict", "profile": "quick", "device": "cpu", "seed": 0, "hardware": ""}
    run = Run.new(**fields, problem="", notes=[], rows=rows, candidates={"k": {}})
    assert "likely cause: in with-nan, NaN is skipped" in _folder.publish(run, tmp_path)


@pytest.mark.parametrize(
    ("name", "field", "value"),
    [("bench", "candidates", []), ("bench", "median_seconds", 0), ("run", "seconds", None)],
)
def test_a_damaged_record_is_refused_and_left_out_of_another_report(cli, name, field, value):
    data = json.loads((STORED / f"{name}.json").read_text())
    for each in [data] if field in data else data["rows"]:
        each[field] = value
    Path(f"{name}.json").write_text(json.dumps(data))
    assert "damaged" in cli("report", ".").text
    _folder.publish(GateResult.read(STORED / "gate.json"), Path())
    assert f"Left out of the report: {name}.json is damaged" in Path("summary.md").read_text()


def test_the_plot_shows_a_failure_in_16_bits_and_one_without_a_value():
    rows = [
        {"dtype": dtype, "status": "passed", "error_over_bound": 0.5}
        for dtype in ("float32", "float64", "bfloat16", "float16")
    ]
    rows[-1] = {"dtype": "float16", "status": "failed"}
    rows = [
        row | {"candidate": "k", "op": "rms_norm", "check": "values", "width": 8} for row in rows
    ]
    rows = [row | {"case": row["dtype"], "symptom": "crash", "message": ""} for row in rows]
    fields = {"level": "strict", "profile": "quick", "device": "cpu", "seed": 0, "hardware": ""}
    run = Run.new(**fields, problem="", notes=[], rows=rows, candidates={"k": {}})
    (figure,) = run.section().figures
    image = figure.draw().decode()
    assert "<!-- float16 -->" in image
    assert "bfloat16" not in image
    assert "10^{6}" in image
