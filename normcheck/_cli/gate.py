"""normcheck gate"""

import argparse
import sys
import tempfile
from pathlib import Path
from typing import Any

from normcheck._cli import refuse
from normcheck.reports import _folder, _saved_benchmarks
from normcheck.reports._exports import printable
from normcheck.reports._files import check_writable
from normcheck.reports._gate import GateResult
from normcheck.reports._record import RecordError
from normcheck.suites import _expected_failures, _gate_provenance, _machine
from normcheck.suites._contestant import Contestant
from normcheck.suites._gate import Gate
from normcheck.suites._gate_sides import loading_alike, side_for
from normcheck.suites._host.candidate import CandidateError
from normcheck.suites._process import Launch
from normcheck.suites._selection import note_on, selector
from normcheck.suites._settings import InputError
from normcheck.suites._workloads import GPU_SHAPES, Workload, workloads

_SHAPES = {"cpu": [(4096, 768), (65536, 64), (512, 8192)], "gpu": GPU_SHAPES}


def main(arguments: argparse.Namespace) -> int:
    saved = [side.lower().endswith(".json") for side in (arguments.base, arguments.head)]
    if saved[0] != saved[1]:
        return refuse("give two saved JSON files, or two candidates, but not one of each")
    if problem := check_writable(arguments.out):
        return refuse(problem)
    fields = {
        "hardware": _machine.hardware(),
        "problem": "",
        "notes": [],
        "rows": [],
        "sources": [],
    }
    try:
        fields |= _compare_saved(arguments) if saved[0] else _compare_live(arguments)
    except (InputError, RecordError, CandidateError) as error:
        fields["problem"] = str(error)
    result = GateResult.new(
        base=arguments.base,
        head=arguments.head,
        threshold=arguments.threshold,
        device=arguments.device,
        **fields,
    )
    # Published even then, so that an earlier gate's report does not stand for this one.
    summary = _folder.publish(result, arguments.out)
    if result.problem and not result.rows:
        return refuse(printable(result.problem))
    print(summary)
    return result.exit_code


def _compare_saved(arguments: argparse.Namespace) -> dict[str, Any]:
    base, head = (
        _saved_benchmarks.Saved.read(Path(side)) for side in (arguments.base, arguments.head)
    )
    rows, notes = _saved_benchmarks.compare(base, head, arguments.threshold)
    if arguments.select or arguments.shape or arguments.dtype:
        notes.append("Warning: -k, --shape and --dtype do not apply to saved files")
    if arguments.expect_failures or arguments.device != "cpu":
        notes.append("Warning: --expect-failures and --device do not apply to saved files")
    return {"rows": rows, "notes": notes, "hardware": head.hardware}


def _compare_live(arguments: argparse.Namespace) -> dict[str, Any]:
    is_selected = selector(arguments.select or "")
    together = "together" in (arguments.select or "").lower()
    cases = list(workloads(arguments.shape, arguments.dtype, _SHAPES[arguments.device]))
    entries = _expected_failures.read_entries(arguments.expect_failures)
    gpu = next(iter(_machine.gpus_for(arguments.device)), None)
    common = Launch("", arguments.device, arguments.timeout, gpu)

    def is_expected(side: Contestant, workload: Workload) -> bool:
        spec, culprits = side.process.launch.spec, side.verdict.culprits
        return workload.is_excused(culprits, lambda c: any(e.matches(spec, c) for e in entries))

    warnings: list[str] = []
    with tempfile.TemporaryDirectory(prefix="normcheck-") as folder:
        scratch, began = Path(folder), Path(folder).stat().st_mtime
        sides = [
            side_for(text, python, common, scratch / name, warnings.append)
            for name, text, python in (
                ("base", arguments.base, arguments.base_python),
                ("head", arguments.head, arguments.head_python),
            )
        ]
        base, head = loading_alike(*(side.launch for side in sides))
        gate = Gate(base, head, cases, arguments.threshold, is_expected, is_selected, together)
        problem = ""
        try:
            gate.run(arguments.budget, _say)
        except KeyboardInterrupt:
            problem = "interrupted"
        except MemoryError:
            problem = "normcheck itself ran out of memory"
        except CandidateError as error:
            if not gate.has_results:
                raise CandidateError("\n".join([str(error), *warnings])) from None
            problem = str(error)
        old, new = map(_gate_provenance.Loaded, sides, map(list, gate.sources), gate.sought)
        for why in _gate_provenance.refusals(old, new, began):
            raise InputError("\n".join([why, *warnings]))
    warnings += _gate_provenance.warnings(old, new)
    rows = gate.rows()
    seen = [{"candidate": head.spec, "case": row["case"], "status": ""} for row in rows]
    seen += [
        {"candidate": side.process.launch.spec, "case": case, "status": "expected failure"}
        for side, case in gate.expected_failures
    ]
    notes = (
        note_on(arguments.select)
        + warnings
        + _expected_failures.notes_on(entries, seen)
        + gate.notes
    )
    return {"rows": rows, "sources": gate.sources, "problem": problem, "notes": notes}


def _say(line: str) -> None:
    print(f"normcheck: {line}", file=sys.stderr, flush=True)
