"""The page. It opens with the verdict, the board and the matrix, and the details follow."""

import os
from collections.abc import Mapping, Sequence
from html import escape
from pathlib import Path

from graph_examples.measure.baseline import changes_table
from graph_examples.measure.sweep import Sweep, lettered
from graph_examples.report.html import details
from graph_examples.report.html.markup import block, card, section, table, text
from graph_examples.report.html.matrix import matrix
from graph_examples.support.files import write_bytes
from graph_examples.support.tables import counted

_FAILURES_SHOWN = 4
_VERDICT_STYLES = ("pass", "fail", "error")  # By exit status.
_PAGE = """<!DOCTYPE html>
<html lang="en"><head><meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>{title}</title>
<style>{style}</style></head>
<body><main>
{body}
</main></body></html>
"""
_HOW_TO_READ = (
    "A cell passes if its output agrees with the reference and it keeps its limits. The error is "
    "the relative L2 distance between the two outputs. Times are medians, and a shorter bar is "
    "faster. The baselines are other runtimes on the same board."
)


def write_report(path: str | os.PathLike[str], sweeps: Sequence[Sweep]) -> None:
    """Write the page of one sweep, or of several side by side."""
    sides = lettered(sweeps) if len(sweeps) > 1 else {"": sweeps[0]}
    heads = (_head(side, sweep) for side, sweep in sides.items())
    sections = [
        block("div", heads, "pair" if len(sides) > 1 else ""),
        card([matrix(sides), text("small", _HOW_TO_READ)]),
        _changes(sides),
        details.soaks(sides),
        details.layers(sides),
        details.timings(sides),
        details.remarks(sides),
        block("footer", (_versions(side, sweep) for side, sweep in sides.items())),
    ]
    title = " | ".join(f"{sweep.verdict}: {sweep.name}" for sweep in sweeps)
    write_bytes(path, _page(title, sections))


def unfinished_page(command: str, reason: str) -> bytes:
    """Make a page that holds only the error that a command ended with."""
    banner = block("div", [text("strong", "INCOMPLETE"), text("p", reason)], "verdict")
    return _page(f"INCOMPLETE: {command}", [block("header", [banner], "card head error")])


def _page(title: str, sections: Sequence[str]) -> bytes:
    style = Path(__file__).with_suffix(".css").read_text()
    page = _PAGE.format(title=escape(title), style=style, body="\n".join(sections))
    return page.encode(errors="replace")


def _head(side: str, sweep: Sweep) -> str:
    letter = text("span", side, "side") if side else ""
    summary = f"{sweep.created}. {sweep.tally()}."
    if doubted := sum(bool(cell.warnings) for cell in sweep.cells):
        summary += f" Warnings on {counted(doubted, 'cell')} are listed at the end."
    title = block("div", [block("h1", [letter, text("span", sweep.name)]), text("p", summary)])
    banner = block("div", [text("strong", sweep.verdict), title], "verdict")
    style = f"card head {_VERDICT_STYLES[sweep.exit_status]}"
    return block("header", [banner, _failures(sweep), _board(sweep)], style)


def _failures(sweep: Sweep) -> str:
    """List the first few, which the matrix of a large sweep may hold far down."""
    cells = [
        cell for outcome in ("fail", "error") for cell in sweep.cells if cell.outcome == outcome
    ]
    cells = [cell for cell in cells if cell.status != "not run"]
    items = [
        block("li", [text("b", cell.title), text("span", f": {cell.explanation}")], cell.outcome)
        for cell in cells[:_FAILURES_SHOWN]
    ]
    if more := cells[_FAILURES_SHOWN:]:
        items.append(text("li", f"The matrix has {len(more)} more."))
    return block("ul", items, "failures") if items else ""


def _board(sweep: Sweep) -> str:
    machine = sweep.machine
    checked = [cell.checked for cell in sweep.cells if cell.checked]
    heats = [record["temperature_c"] for record in (machine, *(one.machine for one in checked))]
    heats += [span.temperature_c for one in checked if one.soak for span in one.soak.timeline]
    hottest = max(filter(None, heats), default=None)
    board = [
        sweep.board and machine["board"],
        f"{machine['cpu']} ({machine['architecture']})",
        machine["governor"] and f"governor {machine['governor']}",
        machine["max_clock_mhz"] and f"up to {machine['max_clock_mhz']:.0f} MHz",
        hottest and f"{hottest:.0f} °C at its hottest",
    ]
    facts = {"Machine": ", ".join(filter(None, board))}
    facts |= {f"Target {target}": driver for target, driver in sweep.drivers().items()}
    return block("dl", (text("dt", name) + text("dd", value) for name, value in facts.items()))


def _changes(sides: Mapping[str, Sweep]) -> str:
    cards = []
    for side, sweep in sides.items():
        if changes := sweep.changes:
            styles = ["fail" if change.regressed else "" for change in changes]
            cards.append(card(table(*changes_table(changes, "Earlier", side or "Now"), styles)))
    note = "A change counts once it exceeds the noise of the two runs."
    return section("Against the earlier sweep", note, "".join(cards))


def _versions(side: str, sweep: Sweep) -> str:
    records = [sweep.machine, *(cell.checked.machine for cell in sweep.cells if cell.checked)]
    versions = {name: number for record in records for name, number in record["versions"].items()}
    listed = ", ".join(f"{name} {number}" for name, number in versions.items())
    title = f"Versions of {side}" if side else "Versions"
    return text("p", f"{title}: {listed}", "note")
