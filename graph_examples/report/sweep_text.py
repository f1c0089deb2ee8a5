"""A sweep on the terminal, a row at a time."""

from collections.abc import Sequence

from graph_examples.measure.cell import Cell
from graph_examples.measure.machine import format_record
from graph_examples.measure.sweep import Sweep
from graph_examples.support.tables import (
    Columns,
    counted,
    format_error,
    format_ms,
    format_rate,
    paragraph,
)

# The figures are still to come when the columns are laid out, so these stand for the widest.
_FIGURES = {"Time ms": "99999.9", "FPS": "0.0999", "Error": "9.9e-09", "Result": "unavailable"}


class SweepTable:
    """The table of a sweep. It has a column of threads only if they vary."""

    def __init__(self, sweep: Sweep) -> None:
        self._sweep = sweep
        self._threads = {cell.threads for cell in sweep.cells}
        names = self._shown(["Model", "Target", "Type", "Threads"])
        self._headers = [*names, *_FIGURES]
        samples = ([*self._names(cell), *_FIGURES.values()] for cell in sweep.cells)
        self._columns = Columns([self._headers, *samples], f"{'<<<>'[: len(names)]}>>><")

    def head(self) -> str:
        lines = [f"Board: {self._sweep.board}"] if self._sweep.board else []
        lines.append(format_record(self._sweep.machine))
        if len(self._threads) == 1:
            lines.append(f"Every cell has {counted(min(self._threads), 'thread')}.")
        return "\n".join([*map(paragraph, lines), "", self._columns.format(self._headers)])

    def row(self, cell: Cell) -> str:
        """The cell's figures, and under them its notes and the reason why it did not pass."""
        figures = [
            format_ms(cell.median_ms) if cell.median_ms else "-",
            format_rate(cell.fps) if cell.fps else "-",
            format_error(cell.checked.relative_l2 if cell.checked else None),
            cell.result,
        ]
        remarks = filter(None, (", ".join(cell.notes), cell.explanation))
        line = self._columns.format([*self._names(cell), *figures])
        return "\n".join([line, *(paragraph(remark, "    ") for remark in remarks)])

    def _names(self, cell: Cell) -> Sequence[str]:
        return self._shown([cell.workload.model, cell.target, cell.type or "-", str(cell.threads)])

    def _shown(self, names: Sequence[str]) -> Sequence[str]:
        return names if len(self._threads) > 1 else names[:-1]


def format_drivers(sweep: Sweep) -> str:
    return "\n".join(paragraph(f"Target {name}: {text}") for name, text in sweep.drivers().items())


def format_verdict(sweep: Sweep) -> str:
    return paragraph(f"{sweep.verdict}. {sweep.tally()}.")
