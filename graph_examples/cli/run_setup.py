"""Reads and checks every file of a run, so that a mistake shows before anything is compiled."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from accessors.base import unreadable
from accessors.picture_lists import LabelledImage
from graph_examples.cli.accuracy import read_validation
from graph_examples.cli.answers import AnswerPrinter, read_class_names
from graph_examples.cli.run_request import FLOAT, RunRequest
from graph_examples.graph import Shape
from graph_examples.jobs.inputs import Inputs, read_stored_inputs
from graph_examples.jobs.loading import convert, read_samples, read_stored
from graph_examples.jobs.reference import Reference, read_expected, to_reference
from graph_examples.jobs.verdict import Conversion
from graph_examples.model.description import Model
from graph_examples.model.feeding import random_inputs
from graph_examples.support.errors import InputError, TargetError
from graph_examples.support.samples import resolve

if TYPE_CHECKING:
    from graph_examples.check.layer_files import LayerDump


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
    _require_files(request)
    _require_other_target(request)
    saved_layers, wanted = _saved_layers(request), request.outputs
    options = request.model_options()
    stored = read_stored(request.source, options)
    labels = read_class_names(wanted, stored)
    validation = read_validation(request, stored, labels)
    given, reference = _packaged(request, stored) or (None, None)
    if validation:
        given = Inputs(random_inputs(stored), "random")
    given = given or read_stored_inputs(request.inputs, stored)
    inputs = given or Inputs([], "golden")  # Codes, which are read once they have a scale.
    answers = AnswerPrinter(wanted, stored, inputs, labels)
    shapes = _gathered_shapes(request, stored, inputs)
    if wanted.save_output and len(shapes) > 1 and not wanted.save_output.lower().endswith(".npz"):
        raise InputError(
            f"{stored.name} has {len(shapes)} outputs, and {wanted.save_output} can hold one. "
            "End the name in .npz."
        )
    may_be_nhwc = bool(request.legacy.expected_output_filename)
    expected = None
    if wanted.reference:
        expected = read_expected(wanted.reference, stored.graph, shapes, may_be_nhwc)
    samples = read_samples(stored, options, inputs.for_calibration)
    model = convert(stored, options.data_type, samples)
    conversion = Conversion(stored, model, samples)
    inputs = conversion.converted_inputs(given, request.inputs)
    if request.inspection.compare_with == FLOAT and not conversion.has_float_form:
        cause = "runs in F32 already" if model.data_type == "F32" else "is stored in 8 bits"
        raise InputError(
            f"--compare-with=float sets a narrow type against its float model, but {model.name} "
            f"{cause}. Give a float model with --type=F16 or an 8-bit type, or compare with ref."
        )
    if wanted.reference:
        reference = to_reference(wanted.reference, expected, model.graph)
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


def _require_files(request: RunRequest) -> None:
    """Refuse a missing file now, so that a mistyped name need not wait for a download."""
    inputs, outputs = request.inputs, request.outputs
    samples = [resolve(name) for name in (inputs.image, outputs.labels) if name]
    others = (*inputs.input, inputs.load, outputs.reference, request.accuracy.validation_file)
    for path in filter(None, (*samples, *others)):
        try:
            os.stat(path)
        except OSError as error:
            raise unreadable(path, error) from error


def _packaged(request: RunRequest, model: Model) -> tuple[Inputs, Reference] | None:
    """Read an nnpackage's own test case, unless the user brings another input."""
    if model.variant or request.inputs.given or request.accuracy.source:
        return None
    if request.model.io_type:
        return None  # Its tensors are for the ends that it is stored with.
    from graph_examples.formats import read_goldens

    path = str(request.source)
    goldens = read_goldens(path)
    if goldens is None:
        return None
    name = f"{path.rstrip('/')}/metadata/tc/expected.h5"
    reference = Reference(name, goldens.outputs, packaged=not request.model.data_type)
    return Inputs(list(goldens.inputs), "golden"), reference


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
