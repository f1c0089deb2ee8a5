"""What an evaluation found."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, field
from typing import TYPE_CHECKING, Any

from graph_examples.graph import Array
from graph_examples.measure.phases import Costs
from graph_examples.model.description import Model
from graph_examples.runtime import LayerTime, Session
from graph_examples.support.errors import Fault

if TYPE_CHECKING:
    from accessors.detections import Detection
    from accessors.masks import Segment
    from accessors.top import Prediction
    from graph_examples.check import Verdict
    from graph_examples.check.layers import LayerComparison
    from graph_examples.jobs.accuracy import Accuracy
    from graph_examples.jobs.box_accuracy import BoxAccuracy
    from graph_examples.measure.timing import Timing
    from graph_examples.model.answers import Answer
    from graph_examples.quantize.comparison import FloatComparison


@dataclass(kw_only=True, eq=False, repr=False)
class Result:
    """A run's answers, its times and the outcome of each check. None means that it was not made.

    `passed` says that no check failed, and `checked` that one was made which could have.
    `session` is closed, but still says what ran where.
    """

    model: Model
    session: Session
    input_source: str
    outputs: list[Array] = field(default_factory=list)  # Of the first batch.
    answers: "list[Answer]" = field(default_factory=list)  # One for each picture or row.
    match: "Verdict | None" = None  # Against the reference.
    check: "Verdict | None" = None  # Against an independent target.
    earlier_check: dict[str, Any] | None = None  # The JSON of a pass that is remembered.
    layers: "LayerComparison | None" = None
    against_float: "FloatComparison | None" = None  # On this input and this target.
    quantization: "FloatComparison | None" = None  # On the calibration samples.
    accuracy: "Accuracy | BoxAccuracy | None" = None
    min_accuracy: float | None = None
    fault: Fault | None = None
    timing: "Timing | None" = None
    costs: Costs | None = None
    profile: Sequence[LayerTime] | None = None
    compiled: bool = False  # Whether preparing had to fill the cache.
    finished: bool = False

    def __repr__(self) -> str:
        verdict = self.failure or ("passed" if self.checked else "not checked")
        return f"<Result of {self.model.name} on {self.session.target}: {verdict}>"

    @property
    def passed(self) -> bool:
        return self.failure is None

    @property
    def failure(self) -> str | None:
        """Why the run did not pass, in a sentence or two."""
        return next(filter(None, self._failures()), None)

    @property
    def checked(self) -> bool:
        checks = (self.match, self.check, self.layers)
        is_gated = bool(self.accuracy and self.min_accuracy)
        return is_gated or bool(self.earlier_check) or any(c and not c.weak for c in checks)

    @property
    def top(self) -> "Sequence[Prediction] | None":
        """The first picture's best classes."""
        return self.answers[0].top if self.answers else None

    @property
    def detections(self) -> "Sequence[Detection] | None":
        """The first picture's boxes."""
        return self.answers[0].detections if self.answers else None

    @property
    def segments(self) -> "Sequence[Segment] | None":
        """Each class's share of the first picture."""
        return self.answers[0].segments if self.answers else None

    @property
    def missed_accuracy(self) -> str | None:
        """Say so, if the accuracy is under its limit."""
        if not (self.accuracy and (limit := self.min_accuracy)):
            return None
        name, value = self.accuracy.headline
        return (
            f"The {name} is {value:.5g}, under the limit of {limit:g}." if value < limit else None
        )

    def json(self) -> dict[str, Any]:
        """Give what `run --json` writes."""
        from graph_examples.measure.profile import profile_json

        rows = [row for answer in self.answers if len(row := answer.json()) > 1]
        first, timing, costs = rows[0] if rows else {}, self.timing, self.costs
        check = self.check.json() if self.check else self.earlier_check
        return {
            **model_json(self.model),
            **session_json(self.session),
            "passed": self.passed,
            "checked": self.checked,
            "input": self.input_source,
            **{key: first.get(key) for key in ("top", "detections", "segments")},
            "rows": rows if len(rows) > 1 else None,
            "match": self.match and self.match.json(),
            "check": check and check | {"remembered": self.check is None},
            "accuracy": self.accuracy and asdict(self.accuracy),
            "fault": self.fault and asdict(self.fault),
            "layers": self.layers and self.layers.json(),
            "against_float": self.against_float and self.against_float.layers_json(),
            "profile": self.profile and profile_json(self.profile),
            "quantization": self.quantization and self.quantization.json(),
            "machine": timing and timing.machine,
            "soak": timing and timing.soak and asdict(timing.soak),
            "timing_ms": costs and costs.timing_ms,
            "frame_ms": costs and costs.frame_ms,
            "memory_mb": costs and costs.memory_mb,
            "peak_rss_mb": costs and costs.peak_rss_mb,
        }

    def _failures(self) -> Iterator[str | None]:
        yield self.fault.message if self.fault else None
        yield self.timing.soak.fault if self.timing and self.timing.soak else None
        yield from (verdict.reason for verdict in (self.match, self.check) if verdict)
        if self.layers and not self.layers.passed:
            bad = self.layers.first_bad
            yield f"Layer '{bad}' is out of tolerance." if bad else "No output was compared."
        yield self.missed_accuracy
        yield None if self.finished else "The run was stopped before its end."


def model_json(model: Model) -> dict[str, object]:
    """Say which model a result is of."""
    return {
        "model": model.name,
        "variant": model.variant,
        "weights": vars(model.weights),
        "type": model.data_type,
    }


def session_json(session: Session) -> dict[str, object]:
    """Say what was asked for, and what ran."""
    return {
        "target_requested": session.target_requested,
        "target": session.target,
        "device": session.device.name,
        "device_type": session.device.kind,
        "threads": session.device.threads,
        "cores": session.options.cores,
        "fallback_nodes": session.fallback_nodes,
        "fallback_operators": session.fallback_operators,
        "passed_over": session.passed_over,
    }
