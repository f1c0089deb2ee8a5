"""One cell of a benchmark sweep: a model, in a type, on a target, and how it fared."""

from dataclasses import asdict, dataclass, field, fields
from typing import Any, Literal

from graph_examples.measure.machine import Record
from graph_examples.measure.profile import gflops
from graph_examples.measure.soak import Soak
from graph_examples.runtime import LayerTime
from graph_examples.support.tables import counted, format_ms

Status = Literal[
    "ok", "wrong", "missed", "error", "crashed", "timeout", "unavailable", "skipped", "not run"
]
# "fail" is a wrong output, a missed limit or a slowdown. "error" is a cell that gave no answer.
Outcome = Literal["pass", "fail", "error", "skip"]


@dataclass(frozen=True)
class Workload:
    """What a model is, as far as that decides whether two of its times can be compared."""

    model: str
    variant: str | None
    weights: dict[str, str | None]
    input_shapes: list[list[int]]
    flops: int

    @property
    def frames(self) -> int:
        """The pictures in one run. A run of anything but pictures counts as one frame."""
        first = self.input_shapes[0] if self.input_shapes else []
        return first[0] if len(first) == 4 else 1

    def difference(self, other: "Workload") -> str | None:
        """Say what makes this workload's times unlike those of `other`."""
        if self.variant != other.variant:
            return f"the variant '{self.variant}' and not '{other.variant}'"
        if self.input_shapes != other.input_shapes:
            return f"inputs of shape {self.input_shapes} and not {other.input_shapes}"
        if self.flops != other.flops:
            return f"another topology, of {self.flops} operations and not {other.flops}"
        return None


@dataclass(frozen=True)
class Score:
    """A classifier's or a detector's accuracy on `images` labelled pictures, as fractions."""

    top1: float | None
    top5: float | None
    images: int
    map: float | None = None
    map50: float | None = None

    def __str__(self) -> str:
        pictures = counted(self.images, "picture")
        if self.map is None:
            return f"top-1 {self.top1 or 0:.1%} of {pictures}"
        return f"mAP {self.map:.3f}, mAP50 {self.map50 or 0:.3f} on {pictures}"

    def json(self) -> dict[str, float]:
        """Give the figures of its own kind of model."""
        return {name: value for name, value in vars(self).items() if value is not None}


@dataclass(frozen=True)
class Measurement:
    """What a cell has once its output has passed the check.

    A cold prepare had to fill the cache, and a warm one found all that it needed there.
    """

    checked_against: str | None
    relative_l2: float | None
    fallback_nodes: list[str]
    timing_ms: dict[str, float]
    samples_ms: list[float]
    memory_mb: dict[str, dict[str, float]]
    peak_rss_mb: float
    machine: Record
    layers: list[LayerTime]
    cold_prepare_ms: float | None = None
    warm_prepare_ms: float | None = None
    accuracy: Score | None = None
    soak: Soak | None = None


@dataclass(frozen=True)
class Rejection:
    """What is kept of a cell that ran but does not count: its error, and its driver."""

    checked_against: str | None
    relative_l2: float | None
    machine: Record
    soak: Soak | None = None


@dataclass(frozen=True)
class Change:
    """How a cell's time has changed.

    `ratio` is new over old. A change within `noise`, a fraction, cannot be seen.
    """

    cell: str
    verdict: Literal[
        "faster", "same", "slower", "inconclusive", "now fails", "no baseline", "unlike",
        "not run", "left out",
    ]  # fmt: skip
    old_ms: float | None = None
    new_ms: float | None = None
    ratio: float | None = None
    noise: float | None = None

    @property
    def regressed(self) -> bool:
        return self.verdict in ("slower", "now fails")


@dataclass(frozen=True, kw_only=True)
class Cell:
    """One model on one target. It has times if `status` is "ok" or "missed", and else a `reason`.

    `required` says that the target was asked for by name, so that its absence is an error.
    """

    workload: Workload
    target: str
    type: str
    threads: int
    default_threads: bool = False
    required: bool = False
    named_by_limit: bool = False
    device_requested: str | None = None
    limits: dict[str, float] = field(default_factory=dict)
    status: Status = "ok"
    reason: str | None = None
    warnings: list[str] = field(default_factory=list)
    measured: Measurement | None = None
    rejected: Rejection | None = None
    change: Change | None = None  # Against the sweep's baseline.

    @property
    def setting(self) -> str:
        return ", ".join(filter(None, (self.target, self.type, counted(self.threads, "thread"))))

    @property
    def title(self) -> str:
        return f"{self.workload.model} on {self.setting}"

    @property
    def checked(self) -> Measurement | Rejection | None:
        """What is known of a cell that gave an output, right or wrong."""
        return self.measured or self.rejected

    @property
    def median_ms(self) -> float | None:
        return self.measured.timing_ms["median"] if self.measured else None

    @property
    def gflops(self) -> float | None:
        return gflops(self.workload.flops, self.median_ms) if self.median_ms else None

    @property
    def fps(self) -> float | None:
        return 1e3 * self.workload.frames / self.median_ms if self.median_ms else None

    @property
    def outcome(self) -> Outcome:
        if self.status in ("wrong", "missed") or (self.change and self.change.regressed):
            return "fail"
        if self.status == "skipped" or (self.status == "unavailable" and not self.required):
            return "skip"
        if self.is_unchecked:
            return "skip"
        return "pass" if self.status == "ok" else "error"

    @property
    def is_unchecked(self) -> bool:
        """Whether it has a time, but no check that could have failed."""
        return self.status == "ok" and bool(self.measured and not self.measured.checked_against)

    @property
    def result(self) -> str:
        """The status, unless the cell is slower than the baseline, or could not be checked."""
        if self.status == "ok" and self.outcome == "fail":
            return "slower"
        return "unchecked" if self.is_unchecked else self.status

    @property
    def explanation(self) -> str:
        """Why the cell did not pass."""
        change = self.change
        if change and change.regressed and change.old_ms:
            slower = f"It is {change.ratio - 1:.0%} slower. " if change.ratio else ""
            was = f"{slower}The baseline took {format_ms(change.old_ms)} ms."
            return f"{self.reason} {was}" if self.reason else was
        return self.reason or ""

    @property
    def notes(self) -> list[str]:
        """What a reader must know beside the time."""
        checked, measured = self.checked, self.measured
        notes = []
        if checked and self.target == "cl" and checked.machine["device_type"] != "gpu":
            notes.append("not a GPU")
        if measured and measured.fallback_nodes:
            notes.append(f"{counted(len(measured.fallback_nodes), 'layer')} fell back")
        if measured and measured.accuracy:
            notes.append(str(measured.accuracy))
        if measured and measured.soak and "p99" in measured.timing_ms:
            p99 = format_ms(measured.timing_ms["p99"])
            notes.append(f"p99 {p99} ms over {counted(measured.soak.runs, 'run')}")
        return notes

    def json(self) -> dict[str, Any]:
        """One flat object, whose keys are the same for every status."""
        nested = ("workload", "measured", "rejected", "change")
        own = {key: value for key, value in vars(self).items() if key not in nested}
        found = dict.fromkeys(member.name for member in fields(Measurement))
        found |= asdict(self.checked) if self.checked else {}
        found["accuracy"] = (
            self.measured and self.measured.accuracy and self.measured.accuracy.json()
        )
        return {**asdict(self.workload), **own, "gflops": self.gflops, "fps": self.fps, **found}
