"""The matrix of networks and targets: each cell's verdict, error, time and standing."""

from collections.abc import Iterator, Mapping
from itertools import chain

from graph_examples.measure.baseline import Baseline
from graph_examples.measure.cell import Cell, Change
from graph_examples.measure.limits import describe_limits
from graph_examples.measure.sweep import BASELINE_TARGETS, Sweep
from graph_examples.report.html.markup import block, text
from graph_examples.support.tables import counted, format_error, format_ms, format_rate

_Placed = tuple[str, Cell]  # A cell, after the letter of its sweep.
_BADGES = {"ok": "✓ Pass", "wrong": "✗ Wrong", "missed": "✗ Missed limit", "slower": "✗ Slower"}


def matrix(sides: Mapping[str, Sweep]) -> str:
    """Draw a column for each target, and a row for each model, type, sweep and thread count."""
    groups: dict[tuple[str, str], list[_Placed]] = {}
    for side, sweep in sides.items():
        for cell in sweep.cells:
            groups.setdefault((cell.workload.model, cell.type), []).append((side, cell))
    used = dict.fromkeys(cell.target for _, cell in chain(*groups.values()))
    targets = sorted(used, key=lambda target: target in BASELINE_TARGETS)
    heads = (
        block(
            "th", [text("b", name), text("small", " baseline" if name in BASELINE_TARGETS else "")]
        )
        for name in targets
    )
    head = block("tr", [text("th", "Network", "network"), *heads])
    bodies = (block("tbody", _rows(sides, group, targets)) for group in groups.values())
    return block("table", [head, *bodies], "matrix")


def _rows(sides: Mapping[str, Sweep], group: list[_Placed], targets: list[str]) -> Iterator[str]:
    rows: dict[tuple[str, int, bool], dict[str, Cell]] = {}
    for side, cell in group:
        rows.setdefault((side, cell.threads, cell.default_threads), {})[cell.target] = cell
    longest = max(cell.median_ms or 0.0 for _, cell in group)
    for (side, *_), cells in rows.items():
        boxes = (
            _box(sides, side, cells[target], longest) if target in cells else text("td", "")
            for target in targets
        )
        yield block("tr", [_heading(side, next(iter(cells.values()))), *boxes])


def _heading(side: str, cell: Cell) -> str:
    workload = cell.workload
    shapes = ", ".join("×".join(map(str, shape)) for shape in workload.input_shapes)
    weights = "seeded weights" if workload.weights.get("source") == "synthetic" else ""
    lines = (cell.type, counted(cell.threads, "thread")), (shapes, weights)
    details = (text("small", " · ".join(filter(None, parts))) for parts in lines)
    letter = text("span", side, "side") if side else ""
    return block("th", [letter, text("b", workload.model), *details])


def _box(sides: Mapping[str, Sweep], side: str, cell: Cell, longest: float) -> str:
    top = [text("span", _BADGES.get(cell.result, cell.result.capitalize()), "badge")]
    if cell.checked:
        top.append(text("small", f"error {format_error(cell.checked.relative_l2)}"))
    parts = [block("div", top, "spread")]
    if cell.median_ms and cell.fps:
        speed = (
            text("b", f"{format_ms(cell.median_ms)} ms"),
            text("span", f"{format_rate(cell.fps)} fps"),
        )
        bar = f'<div class="bar" style="width:{100 * cell.median_ms / longest:.1f}%"></div>'
        parts += [block("div", speed, "spread speed"), bar]
    remarks = [_standing(sides[side], cell), *cell.notes]
    if cell.measured and cell.limits:
        remarks.append(f"limit {describe_limits(cell.limits)}")
    first, earlier = next(iter(sides.items()))
    if side != first:
        remarks.insert(0, _against(Baseline(earlier).compare(cell), first))
    if cell.outcome == "skip":
        remarks.append((cell.reason or "").partition(". ")[0])
    parts.append(text("small", " · ".join(filter(None, remarks))))
    return block("td", parts, cell.outcome)


def _standing(sweep: Sweep, cell: Cell) -> str:
    rival = sweep.fastest_baseline(cell)
    if not (rival and rival.median_ms and cell.median_ms):
        return ""
    if rival is cell:
        return "fastest baseline"
    return f"{rival.median_ms / cell.median_ms:.2f}× the speed of {rival.target}"


def _against(change: Change, side: str) -> str:
    if change.ratio is None:
        return f"not the same work as {side}" if change.verdict == "unlike" else ""
    caveat = " (within the noise)" if change.verdict in ("same", "inconclusive") else ""
    return f"{1 / change.ratio:.2f}× the speed of {side}{caveat}"
