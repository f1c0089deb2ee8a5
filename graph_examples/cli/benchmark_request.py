"""Everything that a `benchmark` command line, or a suite, can ask for."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from graph_examples.cli.shared_options import MODEL_HELP, TargetOptions
from graph_examples.jobs.accuracy import AccuracyOptions
from graph_examples.jobs.inputs import InputOptions
from graph_examples.jobs.options import ModelOptions, SessionOptions, model_files
from graph_examples.jobs.planning import SweepEntry, SweepOptions
from graph_examples.measure.limits import LimitOptions
from graph_examples.measure.timing import SoakOptions
from graph_examples.support.options import group, option, output_file_option, reads


@dataclass(frozen=True, kw_only=True)
class CellOptions:
    """The options that each model of a suite may set for itself."""

    sweep: SweepOptions = group(SweepOptions(), "sweep")
    soak: SoakOptions = group(SoakOptions(), "soak test")
    limits: LimitOptions = group(LimitOptions(), "limits (a miss exits 1)")
    accuracy: AccuracyOptions = group(AccuracyOptions(), "accuracy")
    # The sweep has lists in the place of the type, the target and the threads.
    model: ModelOptions = group(ModelOptions(weights=""), "model", without=["data_type"])
    inputs: InputOptions = group(InputOptions(), "input (seeded random unless given)")
    session: SessionOptions = group(SessionOptions(), "target", without=["threads"])
    where: TargetOptions = group(TargetOptions(), "target", only=["mlgo_file"])

    def entry(self, source: str, name: str | None = None) -> SweepEntry:
        """Apply the options to one model. Seeded weights serve unless real ones are needed."""
        needs_real = self.model.data or self.accuracy.source
        weights = self.model.weights or ("auto" if needs_real else "random")
        return SweepEntry(
            source=source,
            name=name,
            model=replace(self.model, weights=weights),
            inputs=self.inputs,
            session=self.session,
            sweep=self.sweep,
            soak=self.soak,
            accuracy=self.accuracy,
            limits=self.limits,
        )


@dataclass(frozen=True, kw_only=True)
class BenchmarkRequest:
    sources: Sequence[str] = option(
        (), MODEL_HELP, "MODEL", positional=True, collect=tuple, files=model_files
    )
    all: bool = option(False, "every network of the zoo")
    suite: str | None = option(
        None, "models, each with its own flags and limits", "FILE.toml", files=reads()
    )
    board: str | None = option(None, "the board's name, for the title", "NAME")
    csv: str | None = output_file_option("write a row for each cell", "sweep csv")
    html: str | None = output_file_option("write a report that opens with the verdict", "html")
    junit: str | None = output_file_option("write a test case for each cell, for CI", "junit")
    baseline: str | None = option(
        None, "an earlier --json; a slowdown exits 1", "FILE", files=reads()
    )
    cells: CellOptions = group(CellOptions(), "sweep")
