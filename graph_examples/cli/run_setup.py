"""Reads and checks every file of a run, so that a mistake shows before anything is compiled."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from accessors.picture_lists import LabelledImage
from graph_examples.cli.accuracy import read_validation
from graph_examples.cli.run_request import FLOAT, OutputOptions, RunRequest
from graph_examples.graph import Array, Shape
from graph_examples.jobs.inputs import InputOptions, Inputs, require_files
from graph_examples.jobs.loading import load_with_inputs
from graph_examples.jobs.reference import Reference, read_expected, to_reference
from graph_examples.jobs.verdict import Conversion
from graph_examples.model.answers import read_answers
from graph_examples.model.description import Model
from graph_examples.report.answers import (
    format_answers,
    format_outputs,
    require_drawable,
    save_drawings,
)
from graph_examples.support.errors import InputError, TargetError

if TYPE_CHECKING:
    from graph_examples.check.layer_files import LayerDump


class AnswerPrinter:
    """Prints and draws each batch's answers, and keeps them in `rows`."""

    def __init__(self, options: OutputOptions, inputs: Inputs) -> None:
        self.rows: list[dict[str, object]] = []
        self._options, self._inputs, self._shown = options, inputs, 0

    def show(self, model: Model, outputs: Sequence[Array], pictures: Sequence[str]) -> None:
        if model.download_failed:
            return
        rows, least, several = self._inputs.rows, self._options.min_score, self._inputs.pictures[1:]
        answers = read_answers(model, outputs, pictures, rows=rows, min_score=least)
        if text := format_answers(model, answers, bool(several)):
            print(f"\n{text}" if self.rows and model.task != "detect" else text)
            self.rows += [answer.json() for answer in answers]
        else:
            print(format_outputs(model, outputs))
        if path := self._options.save_image:
            print(*save_drawings(model, answers, path, self._shown, bool(several)), sep="\n")
        self._shown += len(answers)


@dataclass(frozen=True)
class RunSetup:
    """All that a run has read before it compiles."""

    conversion: Conversion
    inputs: Inputs
    answers: AnswerPrinter
    reference: Reference | None
    validation: list[LabelledImage] | None
    saved_layers: "LayerDump | None"

    @property
    def model(self) -> Model:
        """The model in the type that was asked for."""
        return self.conversion.model


def set_up(request: RunRequest) -> RunSetup:
    """Read the request's files, the quick ones first, and convert the model."""
    wanted, source = request.outputs, request.accuracy.source
    require_files(wanted.reference, request.accuracy.validation_file)
    _require_other_target(request)
    saved_layers, expected = _saved_layers(request), None
    validation: list[LabelledImage] | None = None

    def check(stored: Model, inputs: Inputs) -> None:
        nonlocal expected, validation
        validation = read_validation(request, stored, stored.labels)
        if wanted.save_image:
            require_drawable(stored, bool(inputs.pictures), wanted.save_image)
        shapes = _gathered_shapes(request, stored, inputs)
        saved = wanted.save_output
        if saved and len(shapes) > 1 and not saved.lower().endswith(".npz"):
            raise InputError(
                f"{stored.name} has {len(shapes)} outputs, and {saved} can hold one. "
                "End the name in .npz."
            )
        may_be_nhwc = bool(request.legacy.expected_output_filename)
        if wanted.reference:
            expected = read_expected(wanted.reference, stored.graph, shapes, may_be_nhwc)

    model, inputs = load_with_inputs(
        request.source,
        request.model,
        InputOptions() if source else request.inputs,
        allow_seeded=not (source or wanted.reference or wanted.save_output or wanted.dump),
        check=check,
    )
    conversion = Conversion(model.original or model, model, model.calibration)
    if request.inspection.compare_with == FLOAT and not conversion.has_float_form:
        cause = "runs in F32 already" if model.data_type == "F32" else "is stored in 8 bits"
        raise InputError(
            f"--compare-with=float sets a narrow type against its float model, but {model.name} "
            f"{cause}. Give a float model with --type=F16 or an 8-bit type, or compare with ref."
        )
    reference = None
    if wanted.reference:
        reference = to_reference(wanted.reference, expected, model.graph)
    elif inputs.expected_file and inputs.expected and not source:
        packaged = not request.model.data_type
        reference = Reference(inputs.expected_file, inputs.expected, packaged=packaged)
    answers = AnswerPrinter(wanted, inputs)
    return RunSetup(conversion, inputs, answers, reference, validation, saved_layers)


def _saved_layers(request: RunRequest) -> "LayerDump | None":
    if not isinstance(folder := request.inspection.compare_with, Path):
        return None
    from graph_examples.check.layer_files import read_layers

    return read_layers(folder)


def _require_other_target(request: RunRequest) -> None:
    """Refuse now a target to compare with that cannot start, and not after the first run."""
    target = request.inspection.other_target
    if target in (None, "ref"):  # It needs nothing, so it always starts.
        return
    from graph_examples.measure.checkup import why_unavailable

    if failure := why_unavailable(str(target), request.where.session):
        raise TargetError(f"Cannot compare with {target}. {failure.reason}")


def _gathered_shapes(request: RunRequest, model: Model, inputs: Inputs) -> list[Shape]:
    shapes = [tensor.shape for tensor in model.graph.outputs]
    if len(inputs.pictures) <= 1:
        return shapes
    batch, wanted = len(inputs.arrays[0]), request.outputs
    if wanted.dump and len(inputs.pictures) > batch:
        raise InputError(
            f"--dump holds one run, and {request.inputs.image} takes several. "
            "Use --save-output instead."
        )
    if (wanted.save_output or wanted.reference) and any(shape[:1] != (batch,) for shape in shapes):
        raise InputError(
            f"The outputs of {model.name} have no row for each picture, so those of a folder "
            "cannot be gathered. Give --image one picture."
        )
    return [(len(inputs.pictures), *shape[1:]) for shape in shapes]
