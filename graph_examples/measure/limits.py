"""The limits that a cell must keep to pass."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace

from graph_examples.backends import TARGETS
from graph_examples.measure.cell import Cell, Rejection, Score
from graph_examples.measure.machine import Record
from graph_examples.support.options import choice, number, option, option_name

Limit = Mapping[str | None, float]  # By target. The key None is for all the others.

_PER_TARGET = "X|TARGET=X,..."
_UNITS = {"max_ms": "ms", "max_p99_ms": "ms at p99", "min_fps": "fps", "min_accuracy": "accuracy"}


def _limit(help: str, highest: float, stricter: Callable[[float, float], float]) -> Limit | None:
    """Declare a limit whose repeats add up. A target that is given two must keep both."""
    parse_number = number(0, highest)

    def joined(limits: Iterable[Limit]) -> Limit:
        whole: dict[str | None, float] = {}
        for target, value in (pair for limit in limits for pair in limit.items()):
            whole[target] = stricter(value, whole.get(target, value))
        return whole

    def parse(text: str) -> Limit:
        if "=" not in text:
            return {None: parse_number(text)}
        pairs = (part.rpartition("=") for part in text.split(","))
        return joined({choice(TARGETS)(target): parse_number(value)} for target, _, value in pairs)

    return option(None, help, _PER_TARGET, parse=parse, collect=joined)


@dataclass(frozen=True, kw_only=True)
class LimitOptions:
    """Each limit is one number, or one for each of some targets."""

    max_ms: Limit | None = _limit("the longest median time", 1e9, min)
    max_p99_ms: Limit | None = _limit("the longest 99th percentile", 1e9, min)
    min_fps: Limit | None = _limit("the fewest frames a second", 1e9, max)
    min_accuracy: Limit | None = _limit("the lowest top-1 or mAP, as a fraction", 1, max)

    def for_target(self, target: str) -> dict[str, float]:
        given = {name: limit for name, limit in vars(self).items() if limit}
        values = {name: limit.get(target, limit.get(None)) for name, limit in given.items()}
        return {name: value for name, value in values.items() if value is not None}

    def name(self, target: str) -> bool:
        """Whether a limit is for this very target, which must then be there to keep it."""
        return any(target in limit for limit in vars(self).values() if limit)

    def over(self, general: "LimitOptions") -> "LimitOptions":
        """Keep the `general` limits of the targets for which these have none."""
        limits = {}
        for name, own in vars(self).items():
            inherited = getattr(general, name) or {}
            limits[name] = own if own and None in own else {**inherited, **(own or {})} or None
        return LimitOptions(**limits)

    def without(self, targets: Iterable[str]) -> "LimitOptions":
        """Drop the limits that name one of these targets."""
        dropped = set(targets)
        limits = {
            name: {target: value for target, value in limit.items() if target not in dropped}
            or None
            for name, limit in vars(self).items()
            if limit
        }
        return LimitOptions(**limits)


def describe_limits(limits: Mapping[str, float]) -> str:
    return ", ".join(f"{value:g} {_UNITS.get(name, name)}" for name, value in limits.items())


def held_to_limits(cell: Cell) -> Cell:
    """Return the cell, with the status "missed" if a figure is beyond its limit.

    It is "unavailable" if a processor has stood in for the GPU that the cell is to sign off.
    """
    measured = cell.measured
    if measured is None:
        return cell
    if why := _why_a_gpu_is_missed(cell, measured.machine):
        reason = (
            f"OpenCL ran on {measured.machine['device']}, which is no GPU, though {why}. "
            f"See `doctor`, or accept the processor with {option_name('device', 'cpu')}."
        )
        ran = Rejection(measured.checked_against, measured.relative_l2, measured.machine)
        return replace(
            cell, status="unavailable", required=True, reason=reason, measured=None, rejected=ran
        )
    score = measured.accuracy or Score(0, 0, 0)
    accuracy = (
        ("The top-1 accuracy", score.top1 or 0) if score.map is None else ("The mAP", score.map)
    )
    figures = {
        "max_ms": ("The median", measured.timing_ms["median"], " ms"),
        "max_p99_ms": ("The 99th percentile", measured.timing_ms["p99"], " ms"),
        "min_fps": ("The rate", cell.fps or 0.0, " frames a second"),
        "min_accuracy": (*accuracy, ""),
    }
    misses = []
    for name, limit in cell.limits.items():
        title, value, unit = figures[name]
        is_ceiling = name.startswith("max")
        if value > limit if is_ceiling else value < limit:
            side = "over" if is_ceiling else "under"
            misses.append(f"{title} is {value:.5g}{unit}, {side} the limit of {limit:g}{unit}.")
    return replace(cell, status="missed", reason=" ".join(misses)) if misses else cell


def _why_a_gpu_is_missed(cell: Cell, machine: Record) -> str | None:
    accepts_cpu = (cell.device_requested or "").strip().lower() == "cpu"
    if cell.target != "cl" or machine["device_type"] != "cpu" or accepts_cpu:
        return None
    if cell.named_by_limit:
        return "a limit names cl"
    return "the board has a Mali" if machine.get("mali") else None
