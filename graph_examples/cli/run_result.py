"""What a run found, and its forms as text and as JSON."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING

from graph_examples.jobs.accuracy import Accuracy
from graph_examples.jobs.reference import Match, format_matches, matches_json
from graph_examples.runtime import LayerTime
from graph_examples.support.errors import Fault
from graph_examples.support.tables import printable

if TYPE_CHECKING:
    from graph_examples.check.layers import LayerComparison
    from graph_examples.measure.machine import Record
    from graph_examples.measure.soak import Soak
    from graph_examples.quantize.comparison import FloatComparison


@dataclass(frozen=True, kw_only=True)
class RunResult:
    """A run's answers, and the outcome of each check. None means that it was not asked for."""

    input_source: str
    answers: Sequence[dict[str, object]]  # One for each picture or row.
    machine: "Record | None"
    soak: "Soak | None" = None
    quantization: "FloatComparison | None" = None
    accuracy: Accuracy | None = None
    min_accuracy: float | None = None
    reference: str | None
    matches: Sequence[Match] | None
    profile: Sequence[LayerTime] | None
    layers: "LayerComparison | None" = None
    against_float: "FloatComparison | None" = None
    fault: Fault | None

    @property
    def missed_accuracy(self) -> bool:
        return self.accuracy is not None and self.accuracy.top1 < (self.min_accuracy or 0)

    @property
    def passed(self) -> bool:
        matched = all(match.result.passed for match in self.matches or ())
        is_sound = not self.fault and not (self.soak and self.soak.fault)
        is_sound = is_sound and not self.missed_accuracy
        return matched and (not self.layers or self.layers.passed) and is_sound

    def sections(self) -> Iterator[str]:
        """Yield the paragraphs that follow the answers."""
        if self.matches is not None:
            yield format_matches(self.matches, str(self.reference))
        if self.profile is not None:
            from graph_examples.measure.profile import format_profile

            yield format_profile(self.profile)
        if self.layers:
            yield self.layers.format()
        if self.against_float:
            yield self.against_float.format()
        if self.soak:
            yield self.soak.format()
        if self.accuracy and self.missed_accuracy:
            top1 = self.accuracy.top1
            yield f"The top-1 accuracy is {top1:.5g}, under the limit of {self.min_accuracy:g}."
        if self.fault:
            yield printable(self.fault.message)

    def json(self) -> dict[str, object]:
        from graph_examples.measure.profile import profile_json

        first = self.answers[0] if self.answers else {}
        return {
            "passed": self.passed,
            "input": self.input_source,
            "top": first.get("top"),
            "detections": first.get("detections"),
            "segments": first.get("segments"),
            "rows": self.answers if len(self.answers) > 1 else None,
            "match": matches_json(self.matches) if self.matches else None,
            "accuracy": self.accuracy and asdict(self.accuracy),
            "fault": self.fault and asdict(self.fault),
            "layers": self.layers and self.layers.json(),
            "against_float": self.against_float and self.against_float.layers_json(),
            "profile": self.profile and profile_json(self.profile),
            "quantization": self.quantization and self.quantization.json(),
            "machine": self.machine,
            "soak": self.soak and asdict(self.soak),
        }
