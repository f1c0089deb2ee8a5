"""Compares a sweep with an earlier one, from this board or another."""

from collections.abc import Mapping, Sequence

from graph_examples.measure.cell import Cell, Change
from graph_examples.measure.sweep import Sweep
from graph_examples.support.errors import InputError
from graph_examples.support.tables import format_ms

LEAST_NOISE = 0.05  # Two quiet runs of one program differ by about this much.
MOST_NOISE = 0.1  # More than this could hide a change that matters.


class Baseline:
    """The cells of an earlier sweep that have a time. `path` names it in messages."""

    def __init__(self, sweep: Sweep, path: str = "The baseline") -> None:
        self.sweep, self.path = sweep, path
        self._cells = [cell for cell in sweep.cells if cell.measured]

    def require_comparable(self, cells: Sequence[Cell]) -> None:
        """Refuse, before anything is timed, a sweep that says nothing against this baseline."""
        cells = [cell for cell in cells if cell.status != "skipped"]
        for new in cells:
            name = new.workload.model
            olds = [cell.workload for cell in self._cells if cell.workload.model == name]
            differences = [old.difference(new.workload) for old in olds]
            if differences and all(differences):
                raise InputError(
                    f"{self.path} timed {name} with {differences[0]}, so the times cannot be "
                    "compared. Give the model and flags that it was made with."
                )
        if not any(map(self._counterpart, cells)):
            raise InputError(
                f"{self.path} has no time for any of these models, targets, types and threads. "
                "Give the flags that it was made with."
            )

    def compare(self, cell: Cell) -> Change:
        old, new = self._counterpart(cell), cell.measured
        if old is None or old.measured is None:
            return Change(cell.title, "no baseline", new_ms=cell.median_ms)
        if new is None:
            ran = cell.status != "not run"
            return Change(cell.title, "now fails" if ran else "not run", old.median_ms)
        if old.workload.difference(cell.workload):
            return Change(cell.title, "unlike", old.median_ms, cell.median_ms)
        ratio = new.timing_ms["median"] / old.measured.timing_ms["median"]
        noise = max(LEAST_NOISE, _half_spread(old.measured.timing_ms) + _half_spread(new.timing_ms))
        figures = old.median_ms, cell.median_ms, ratio, noise
        if max(ratio, 1 / ratio) <= 1 + noise:
            return Change(cell.title, "same" if noise <= MOST_NOISE else "inconclusive", *figures)
        return Change(cell.title, "slower" if ratio > 1 else "faster", *figures)

    def left_out(self, cells: Sequence[Cell]) -> list[Change]:
        """List the baseline's timed cells that a sweep of `cells` lacks."""
        matched = {id(self._counterpart(cell)) for cell in cells}
        lacking = (old for old in self._cells if id(old) not in matched)
        return [Change(old.title, "left out", old.median_ms) for old in lacking]

    def _counterpart(self, cell: Cell) -> Cell | None:
        """Find the old cell on as many threads or, between two boards, on each one's default."""
        key = cell.workload.model, cell.target, cell.type
        alike = [old for old in self._cells if (old.workload.model, old.target, old.type) == key]
        defaults = [old for old in alike if old.default_threads and cell.default_threads]
        return next(iter([old for old in alike if old.threads == cell.threads] or defaults), None)


def changes_table(
    changes: Sequence[Change], old: str = "Baseline", new: str = "Now"
) -> tuple[list[str], list[list[str]], str]:
    """Tabulate the changes, as headers, rows and alignment."""
    rows = [
        [
            change.cell,
            *("-" if ms is None else format_ms(ms) for ms in (change.old_ms, change.new_ms)),
            "-" if change.ratio is None else f"{change.ratio - 1:+.1%}",
            "-" if change.noise is None else f"{change.noise:.1%}",
            change.verdict,
        ]
        for change in changes
    ]
    return ["Cell", f"{old} ms", f"{new} ms", "Change", "Noise", "Verdict"], rows, "<>>>><"


def _half_spread(timing: Mapping[str, float]) -> float:
    return (timing["p90"] - timing["min"]) / timing["median"] / 2
