"""The options of a soak test. They stand apart so that a plain run imports no timing code."""

from dataclasses import dataclass

from graph_examples.support.options import normalize, number, option


@dataclass(frozen=True, kw_only=True)
class SoakOptions:
    """Says for how long to run, and at what pace. With either, every output is checked."""

    duration: float | None = option(
        None,
        "time runs for this long, in place of --iterations",
        "SECONDS",
        parse=number(0.01, 1e6),
    )
    rate: float | None = option(
        None, "start this many runs a second, as a camera would", "HZ", parse=number(0.001, 1e6)
    )

    def __post_init__(self) -> None:
        normalize(self, "duration", "rate")

    @property
    def asked(self) -> bool:
        return bool(self.duration or self.rate)

    def seconds(self, iterations: int) -> float:
        """How long the timed runs are meant to last, or 0 if they come as fast as they can."""
        return self.duration or (iterations / self.rate if self.rate else 0.0)
