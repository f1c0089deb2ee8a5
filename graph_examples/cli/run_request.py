"""Everything that a `run` command line can ask for."""

from dataclasses import dataclass
from glob import escape
from pathlib import Path

from graph_examples.cli.shared_options import ModelRequest, TargetOptions
from graph_examples.jobs.accuracy import AccuracyOptions
from graph_examples.jobs.inputs import InputOptions
from graph_examples.jobs.options import target_name
from graph_examples.measure.timing import SoakOptions
from graph_examples.support.options import (
    Files,
    group,
    number,
    option,
    output_file,
    output_file_option,
    output_folder,
    reads,
    whole_number,
    writes,
)

FLOAT = "float"
_LAYER_FILES = ("layers.json", "[0-9][0-9][0-9][0-9]*_*.npy")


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


def _compared_files(path: str, options: "InspectionOptions") -> Files | None:
    return Files(path, Path(path), _LAYER_FILES) if isinstance(options.compare_with, Path) else None


def _older_flag(flag: str) -> str | None:
    return option(None, None, flags=(flag,), files=reads())


@dataclass(frozen=True, kw_only=True)
class OutputOptions:
    """Says how the outputs are checked and saved."""

    reference: str | None = option(
        None, "compare with a .npy, .npz or expected.h5", "FILE", files=reads()
    )
    atol: float | None = option(
        None, "absolute tolerance, replacing the default", "X", parse=number(0)
    )
    rtol: float | None = option(None, "relative tolerance, likewise", "X", parse=number(0))
    min_score: float | None = option(
        None, "of a box to show (0.25 for a model file)", "X", parse=number(0, 1)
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


@dataclass(frozen=True, kw_only=True)
class InspectionOptions:
    """Says what to measure inside a run."""

    iterations: int = option(0, "timed runs", "N", parse=whole_number(1))
    warmup: int = option(0, "untimed runs before them", "N", parse=whole_number(0))
    csv: str | None = output_file_option("write the phases, in ONE's columns", "phases csv")
    profile: bool = option(False, "time, GFLOP/s and kernel of each layer")
    trace: str | None = output_file_option("also write the profile as a Chrome trace", "trace")
    compare_with: str | Path | None = option(
        None,
        "find the first layer that goes wrong",
        "TARGET|float|DIR",
        parse=_other_side,
        files=_compared_files,
    )
    dump_layers: str | None = option(
        None, "save every layer as .npy", "DIR", parse=output_folder, files=writes("layers")
    )

    @property
    def other_target(self) -> str | None:
        """The target to compare with, if it is one that was named."""
        other = self.compare_with
        return other if isinstance(other, str) and other not in ("", FLOAT) else None


@dataclass(frozen=True, kw_only=True)
class GateOptions:
    """Says what accuracy a run must reach."""

    min_accuracy: float | None = option(
        None, "exit 1 below this top-1", "FRACTION", parse=number(0, 1)
    )


@dataclass(frozen=True, kw_only=True)
class LegacyOptions:
    """The flags that single examples of Compute Library have. The help leaves them out."""

    expected_output_filename: str | None = _older_flag("--expected-output-filename")
    detection_boxes: str | None = _older_flag("--detection_boxes_opt")
    detection_classes: str | None = _older_flag("--detection_classes_opt")
    detection_scores: str | None = _older_flag("--detection_scores_opt")
    num_detections: str | None = _older_flag("--num_detections_opt")


@dataclass(frozen=True, kw_only=True)
class RunRequest(ModelRequest):
    inputs: InputOptions = group(InputOptions(), "input (seeded random unless given)")
    outputs: OutputOptions = group(OutputOptions(), "output")
    where: TargetOptions = group(TargetOptions(), "target")
    inspection: InspectionOptions = group(InspectionOptions(), "timing and layers")
    soak: SoakOptions = group(SoakOptions(), "soak test")
    accuracy: AccuracyOptions = group(AccuracyOptions(), "accuracy")
    gate: GateOptions = group(GateOptions(), "accuracy")
    legacy: LegacyOptions = group(LegacyOptions(), "output")
