"""Everything that can be asked of one run. Each field is a flag, and a keyword of `evaluate`."""

from dataclasses import dataclass
from glob import escape
from pathlib import Path

from graph_examples.backends import TARGETS
from graph_examples.jobs.accuracy import AccuracyOptions
from graph_examples.jobs.inputs import InputOptions
from graph_examples.jobs.loading import load_model, load_with_inputs
from graph_examples.jobs.options import (
    ModelOptions,
    SessionOptions,
    Source,
    model_files,
    target_name,
)
from graph_examples.measure.timing import SoakOptions
from graph_examples.model.description import Model
from graph_examples.support.notices import warn
from graph_examples.support.options import (
    Files,
    group,
    number,
    option,
    option_name,
    output_file,
    output_file_option,
    output_folder,
    reads,
    whole_number,
    writes,
)

FLOAT = "float"
MODEL_HELP = "a network's name or .py file, an .onnx or .tflite file, or an nnpackage"


def _saved_pictures(path: str, _: object) -> Files:
    file = Path(path)
    numbered = f"{escape(file.stem)}-[0-9]*{escape(file.suffix)}"
    return Files(path, file.parent, [numbered], written=True, kind="picture")


def _other_side(text: str) -> str | Path:
    """Parse `float`, a target's name, or else a folder's."""
    if text.lower() == FLOAT or not text:
        return text.lower()
    try:
        return target_name(text)
    except ValueError:
        return Path(text)


def _compared_files(path: str, options: "CheckOptions") -> Files | None:
    from graph_examples.support.output_kinds import FOLDER_KINDS

    is_folder = isinstance(options.compare_with, Path)
    return Files(path, Path(path), FOLDER_KINDS["layers"].patterns) if is_folder else None


@dataclass(frozen=True, kw_only=True)
class ModelRequest:
    """Names a model. The request of every job that takes one begins with this."""

    source: Source = option("", MODEL_HELP, "MODEL", positional=True, files=model_files)
    model: ModelOptions = group(ModelOptions(), "model")
    inputs: InputOptions = group(InputOptions(), "input (a default one unless given)")
    force: bool = False  # Whether its outputs may replace what is edited, or not ours.

    def load(self) -> Model:
        """Load the model that a run with these options would have, calibrated alike."""
        if self.inputs.given:
            return load_with_inputs(self.source, self.model, self.inputs)[0]
        return load_model(self.source, self.model)


@dataclass(frozen=True, kw_only=True)
class TargetOptions:
    """Says where a model runs."""

    target: str = option("neon", ", ".join(TARGETS), parse=target_name)
    session: SessionOptions = group(SessionOptions(), "target")
    mlgo_file: str | None = option(None, "ignored, with a warning", "FILE", files=reads())

    def warn_of_ignored(self, *other_targets: str | None) -> None:
        """Warn of each flag that none of the targets in use will read."""
        if self.mlgo_file:
            warn(f"Ignoring {self.mlgo_file}: its heuristics are for Compute Library's kernels.")
        targets = {self.target, *self.session.pinned_targets, *other_targets}
        readers = {"tuner_file": {"cl"}, "cl_tiles": {"cl"}, "device": {"cl", "armnn"}}
        for name, wanted in readers.items():
            if (value := getattr(self.session, name)) and targets.isdisjoint(wanted):
                warn(f"Ignoring {value}: {option_name(name)} is for {option_name('target', 'cl')}.")


@dataclass(frozen=True, kw_only=True)
class CheckOptions:
    """Says what a run is judged against."""

    check: bool = option(True, "with nothing to compare with, check a first run against ref")
    reference: str | None = option(
        None, "compare with a .npy, .npz or expected.h5", "FILE", files=reads()
    )
    compare_with: str | Path | None = option(
        None,
        "find the first layer that goes wrong",
        "TARGET|float|DIR",
        parse=_other_side,
        files=_compared_files,
    )
    atol: float | None = option(
        None, "absolute tolerance, replacing the default", "X", parse=number(0)
    )
    rtol: float | None = option(None, "relative tolerance, likewise", "X", parse=number(0))
    min_accuracy: float | None = option(
        None, "exit 1 below this top-1, or a detector's mAP", "FRACTION", parse=number(0, 1)
    )
    trusts_earlier: bool = True  # Whether a pass that is remembered will do.
    reference_may_be_nhwc: bool = False

    @property
    def other_target(self) -> str | None:
        """The target to compare with, if it is one that was named."""
        other = self.compare_with
        return other if isinstance(other, str) and other not in ("", FLOAT) else None


@dataclass(frozen=True, kw_only=True)
class OutputOptions:
    """Says which answers are shown, and what is saved."""

    min_score: float | None = option(
        None,
        "of a box to show (the head's usual one) or to score (0.001)",
        "X",
        parse=number(0, 1),
    )
    save_output: str | None = output_file_option(".npy, or .npz for several outputs", "numpy")
    save_image: str | None = option(
        None,
        "the boxes, the mask or the output picture",
        "FILE",
        parse=output_file,
        files=_saved_pictures,
    )
    dump: str | None = output_file_option("the outputs, in Samsung ONE's form", "dump", "FILE.h5")
    dump_layers: str | None = option(
        None, "save every layer as .npy", "DIR", parse=output_folder, files=writes("layers")
    )


@dataclass(frozen=True, kw_only=True)
class TimingOptions:
    """Says how often to run, and what to time."""

    iterations: int = option(0, "timed runs", "N", parse=whole_number(1))
    warmup: int = option(0, "untimed runs before them", "N", parse=whole_number(0))
    csv: str | None = output_file_option("write the phases, in ONE's columns", "phases csv")
    profile: bool = option(False, "time, GFLOP/s and kernel of each layer")
    trace: str | None = output_file_option("also write the profile as a Chrome trace", "trace")
    records_machine: bool = True  # A plain run that nobody keeps need not look at it.


@dataclass(frozen=True, kw_only=True)
class Request(ModelRequest):
    """Asks for one model to be run, checked and timed on one target."""

    where: TargetOptions = group(TargetOptions(), "target")
    checks: CheckOptions = group(CheckOptions(), "checks")
    outputs: OutputOptions = group(OutputOptions(), "output")
    timing: TimingOptions = group(TimingOptions(), "timing")
    soak: SoakOptions = group(SoakOptions(), "soak test")
    accuracy: AccuracyOptions = group(AccuracyOptions(), "accuracy")
