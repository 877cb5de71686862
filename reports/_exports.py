"""Results for other programs: CSV for spreadsheets, and JUnit XML for CI servers."""

import re
from typing import Any
from xml.etree import ElementTree

import pandas as pd

_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff\ufffe\uffff]")


def printable(text: object) -> str:
    """Spells out the characters that a terminal would obey, or that XML forbids."""
    return _CONTROL.sub(lambda found: ascii(found[0])[1:-1], str(text))


def csv(table: pd.DataFrame) -> str:
    def cell(value: Any) -> Any:
        if not isinstance(value, str):
            return value
        # A spreadsheet would run the text as a formula.
        return "'" * value.lstrip().startswith(("=", "+", "-", "@")) + printable(value)

    cells = {name: [cell(value) for value in column] for name, column in table.items()}
    return pd.DataFrame(cells, dtype=object).to_csv(index=False, lineterminator="\n")


def junit(rows: list[dict[str, Any]], candidates: list[str], problem: str) -> str:
    root = ElementTree.Element("testsuites", name="normcheck")
    for candidate in candidates:
        own = [row for row in rows if row["candidate"] == candidate]
        if problem:
            own.append(
                {"case": "the run is complete", "op": "run", "status": "error", "message": problem}
            )
        suite = ElementTree.SubElement(
            root, "testsuite", name=printable(candidate), tests=str(len(own))
        )
        for row in own:
            names = {"classname": f"{candidate}.{row['op']}", "name": row["case"]}
            attributes = {key: printable(value) for key, value in names.items()}
            case = ElementTree.SubElement(
                suite, "testcase", attributes, time=f"{row.get('seconds', 0):.3f}"
            )
            status, message = row["status"], printable(row.get("message", ""))
            if status != "passed":
                tag = {"failed": "failure", "error": "error"}.get(status, "skipped")
                first_line = message.partition("\n")[0]
                ElementTree.SubElement(
                    case, tag, type=status, message=first_line or status
                ).text = message
        for attribute, tag in (
            ("failures", "failure"),
            ("errors", "error"),
            ("skipped", "skipped"),
        ):
            suite.set(attribute, str(len(suite.findall(f"testcase/{tag}"))))
    return ElementTree.tostring(root, encoding="unicode", xml_declaration=False)
