"""Sweeps as JUnit XML, which CI systems show: a test suite for each, and a test case for a cell."""

import os
from collections import Counter
from collections.abc import Mapping, Sequence
from xml.etree import ElementTree

from graph_examples.measure.cell import Cell
from graph_examples.measure.sweep import Sweep
from graph_examples.support.files import write_bytes
from graph_examples.support.tables import printable

_NAME = "graph_examples benchmark"
_TAGS = {"fail": "failure", "error": "error", "skip": "skipped"}


def write_junit(path: str | os.PathLike[str], sweeps: Sequence[Sweep]) -> None:
    every_cell = [cell for sweep in sweeps for cell in sweep.cells]
    root = ElementTree.Element("testsuites", _counts(every_cell), name=_NAME)
    for sweep in sweeps:
        suite = _add(root, "testsuite", name=sweep.name, **_counts(sweep.cells))
        drivers = {f"target.{target}": text for target, text in sweep.drivers().items()}
        left_out = "; ".join(change.cell for change in sweep.left_out) or None
        facts = {"created": sweep.created, "cpu": sweep.machine["cpu"], "left_out": left_out}
        _add_properties(suite, facts | drivers)
        for cell in sweep.cells:
            _add_case(suite, cell)
    write_bytes(path, _document(root))


def unfinished_junit(command: str, reason: str) -> bytes:
    """Make a file whose only test case is the error that a command ended with."""
    counts = {"tests": "1", "failures": "0", "errors": "1", "skipped": "0"}
    root = ElementTree.Element("testsuites", counts, name=_NAME)
    case = _add(_add(root, "testsuite", name=command, **counts), "testcase", name=command)
    _add(case, "error", message=reason, type="error").text = printable(reason)
    return _document(root)


def _document(root: ElementTree.Element) -> bytes:
    ElementTree.indent(root)
    text: bytes = ElementTree.tostring(root, "utf-8", xml_declaration=True)
    return text + b"\n"


def _add_case(suite: ElementTree.Element, cell: Cell) -> None:
    # A case's time is the median, since that is what a CI system plots from build to build.
    seconds = f"{(cell.median_ms or 0) / 1e3:.6f}"
    case = _add(suite, "testcase", classname=cell.workload.model, name=cell.setting, time=seconds)
    measured = cell.measured
    figures = {
        "median_ms": cell.median_ms,
        "p99_ms": measured and measured.timing_ms.get("p99"),
        "fps": cell.fps,
        "relative_l2": cell.checked and cell.checked.relative_l2,
        **(measured.accuracy.json() if measured and measured.accuracy else {}),
    }
    _add_properties(case, figures | cell.limits)
    if tag := _TAGS.get(cell.outcome):
        kind = {} if tag == "skipped" else {"type": cell.result}
        _add(case, tag, message=cell.explanation, **kind).text = printable(cell.explanation)
    if remarks := [*cell.notes, *cell.warnings]:
        _add(case, "system-out").text = "\n".join(map(printable, remarks))


def _counts(cells: Sequence[Cell]) -> dict[str, str]:
    outcomes = Counter(cell.outcome for cell in cells)
    counts = {
        "failures": outcomes["fail"],
        "errors": outcomes["error"],
        "skipped": outcomes["skip"],
    }
    return {name: str(count) for name, count in {"tests": len(cells), **counts}.items()}


def _add_properties(parent: ElementTree.Element, values: Mapping[str, object]) -> None:
    if known := {name: value for name, value in values.items() if value is not None}:
        properties = _add(parent, "properties")
        for name, value in known.items():
            _add(properties, "property", name=name, value=str(value))


def _add(parent: ElementTree.Element, tag: str, **attributes: str) -> ElementTree.Element:
    """Add an element. XML has no way to hold a control character, so each becomes "?"."""
    return ElementTree.SubElement(parent, tag, {k: printable(v) for k, v in attributes.items()})
