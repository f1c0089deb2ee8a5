"""Reads and checks every file of a run, so that a mistake shows before anything is compiled."""

import os
from argparse import Namespace
from dataclasses import dataclass
from typing import TYPE_CHECKING

from accessors import ValidationInputAccessor
from accessors.base import unreadable
from graph_examples import api
from graph_examples.cli.accuracy import read_validation
from graph_examples.cli.answers import Answers
from graph_examples.cli.conversion import converted_inputs, read_stored_inputs
from graph_examples.cli.input_flags import Inputs
from graph_examples.cli.inspection import FLOAT, read_other_side
from graph_examples.cli.model_flags import read_model, read_samples
from graph_examples.cli.reference import Reference, read_expected, to_reference
from graph_examples.cli.verdict import Conversion
from graph_examples.graph import Shape
from graph_examples.support.errors import InputError
from graph_examples.support.samples import resolve
from graph_examples.zoo.feeding import image_format, random_inputs
from graph_examples.zoo.model import Model

if TYPE_CHECKING:
    from graph_examples.measure.layer_files import LayerDump


@dataclass(frozen=True)
class Plan:
    stored: Model
    model: Model  # In the type that was asked for.
    samples: api.Samples
    inputs: Inputs
    answers: Answers
    reference: Reference | None
    validation: ValidationInputAccessor | None
    other_side: "str | LayerDump | None"

    @property
    def conversion(self) -> Conversion:
        return Conversion(self.stored, self.model, self.samples)


def make_plan(args: Namespace) -> Plan:
    _require_files(args)
    other_side = read_other_side(args)
    stored = read_model(args)
    validation = read_validation(args, stored)
    given, reference = _packaged(args, stored) or (None, None)
    if validation:
        given = Inputs(random_inputs(stored), "random")
    given = given or read_stored_inputs(args, stored)
    inputs = given or Inputs([], "golden")  # Codes, which are read once they have a scale.
    answers = Answers(args, stored, inputs)
    shapes = _gathered_shapes(args, stored, inputs)
    if args.save_output and len(shapes) > 1 and not args.save_output.lower().endswith(".npz"):
        raise InputError(
            f"{stored.name} has {len(shapes)} outputs, and {args.save_output} can hold one. "
            "End the name in .npz."
        )
    expected = read_expected(args, shapes) if args.reference else None
    samples = read_samples(args, stored, inputs.for_calibration)
    model = api.convert(stored, args.type, samples)
    conversion = Conversion(stored, model, samples)
    inputs = converted_inputs(args, conversion, given)
    if validation and model.preprocessing != stored.preprocessing:
        validation = ValidationInputAccessor(validation.images, image_format(model))
    if other_side == FLOAT and not conversion.has_float_form:
        cause = "runs in F32 already" if model.data_type == "F32" else "is stored in 8 bits"
        raise InputError(
            f"--compare-with=float sets a narrow type against its float model, but {model.name} "
            f"{cause}. Give a float model with --type=F16 or an 8-bit type, or compare with ref."
        )
    if args.reference:
        reference = to_reference(args.reference, expected, model.graph)
    return Plan(stored, model, samples, inputs, answers, reference, validation, other_side)


def _require_files(args: Namespace) -> None:
    """A mistyped name should not have to wait for the weights to download."""
    samples = [resolve(name) for name in (args.image, args.labels) if name]
    others = (*(args.input or ()), args.load, args.reference, args.validation_file)
    for path in filter(None, (*samples, *others)):
        try:
            os.stat(path)
        except OSError as error:
            raise unreadable(path, error) from error


def _packaged(args: Namespace, model: Model) -> tuple[Inputs, Reference] | None:
    """An nnpackage's own test case, unless the user brings another input."""
    if model.variant or args.image or args.input or args.load or args.validation_file:
        return None
    if args.io_type:
        return None  # Its tensors are for the ends that it is stored with.
    from graph_examples.formats import read_goldens

    goldens = read_goldens(args.model)
    if goldens is None:
        return None
    name = f"{args.model.rstrip('/')}/metadata/tc/expected.h5"
    return Inputs(list(goldens.inputs), "golden"), Reference(name, goldens.outputs, not args.type)


def _gathered_shapes(args: Namespace, model: Model, inputs: Inputs) -> list[Shape]:
    shapes = [tensor.shape for tensor in model.graph.outputs]
    if len(inputs.pictures) <= 1:
        return shapes
    batch = len(inputs.arrays[0])
    if args.dump and len(inputs.pictures) > batch:
        raise InputError(
            f"--dump holds one run, and {args.image} takes several. Use --save-output instead."
        )
    if (args.save_output or args.reference) and any(shape[:1] != (batch,) for shape in shapes):
        raise InputError(
            f"The outputs of {model.name} have no row for each picture, so those of a folder "
            "cannot be gathered. Give --image one picture."
        )
    return [(len(inputs.pictures), *shape[1:]) for shape in shapes]
