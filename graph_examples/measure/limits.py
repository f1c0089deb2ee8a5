"""The limits that a cell must keep to pass."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace

from graph_examples.backends import TARGETS
from graph_examples.measure.cell import Cell
from graph_examples.support.options import choice, number, option

Limit = Mapping[str | None, float]  # By target. The key None is for all the others.

_PER_TARGET = "X|TARGET=X,..."
_UNITS = {"max_ms": "ms", "max_p99_ms": "ms at p99", "min_fps": "fps", "min_accuracy": "top-1"}


def _by_target(parse: Callable[[str], float]) -> Callable[[str], Limit]:
    def parse_all(text: str) -> Limit:
        if "=" not in text:
            return {None: parse(text)}
        pairs = (part.rpartition("=") for part in text.split(","))
        return {choice(TARGETS)(target): parse(value) for target, _, value in pairs}

    return parse_all


def _limit(help: str, highest: float) -> Limit | None:
    return option(None, help, _PER_TARGET, parse=_by_target(number(0, highest)))


@dataclass(frozen=True, kw_only=True)
class LimitOptions:
    """Each limit is one number, or one for each of some targets."""

    max_ms: Limit | None = _limit("the longest median time", 1e9)
    max_p99_ms: Limit | None = _limit("the longest 99th percentile", 1e9)
    min_fps: Limit | None = _limit("the fewest frames a second", 1e9)
    min_accuracy: Limit | None = _limit("the lowest top-1 accuracy, as a fraction", 1)

    def for_target(self, target: str) -> dict[str, float]:
        given = {name: limit for name, limit in vars(self).items() if limit}
        values = {name: limit.get(target, limit.get(None)) for name, limit in given.items()}
        return {name: value for name, value in values.items() if value is not None}

    def name(self, target: str) -> bool:
        """Whether a limit is for this very target, which must then be there to keep it."""
        return any(target in limit for limit in vars(self).values() if limit)


def describe_limits(limits: Mapping[str, float]) -> str:
    return ", ".join(f"{value:g} {_UNITS.get(name, name)}" for name, value in limits.items())


def held_to_limits(cell: Cell) -> Cell:
    """Return the cell, with the status "missed" if a figure is beyond its limit."""
    measured = cell.measured
    if measured is None:
        return cell
    top1 = measured.accuracy.top1 if measured.accuracy else 0.0
    figures = {
        "max_ms": ("The median", measured.timing_ms["median"], " ms"),
        "max_p99_ms": ("The 99th percentile", measured.timing_ms["p99"], " ms"),
        "min_fps": ("The rate", cell.fps or 0.0, " frames a second"),
        "min_accuracy": ("The top-1 accuracy", top1, ""),
    }
    misses = []
    for name, limit in cell.limits.items():
        title, value, unit = figures[name]
        is_ceiling = name.startswith("max")
        if value > limit if is_ceiling else value < limit:
            side = "over" if is_ceiling else "under"
            misses.append(f"{title} is {value:.5g}{unit}, {side} the limit of {limit:g}{unit}.")
    return replace(cell, status="missed", reason=" ".join(misses)) if misses else cell
