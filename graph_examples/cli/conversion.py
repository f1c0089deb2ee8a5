"""Reads a model in the type that was asked for, with inputs that suit that type's ends."""

from argparse import Namespace
from dataclasses import replace

from accessors import AccessorError
from graph_examples import api
from graph_examples.cli.input_flags import Inputs, read_inputs
from graph_examples.cli.model_flags import read_model, read_samples
from graph_examples.cli.verdict import Conversion
from graph_examples.support.errors import InputError
from graph_examples.zoo.feeding import random_inputs, retyped_inputs
from graph_examples.zoo.model import Model


def read_conversion(args: Namespace) -> tuple[Conversion, Inputs]:
    """For the commands that do not calibrate on their input."""
    stored = read_model(args)
    inputs = read_stored_inputs(args, stored)
    samples = read_samples(args, stored)
    conversion = Conversion(stored, api.convert(stored, args.type, samples), samples)
    return conversion, converted_inputs(args, conversion, inputs)


def read_stored_inputs(args: Namespace, stored: Model) -> Inputs | None:
    """None for tensor files that may hold the codes of --io-type, which have no meaning yet."""
    try:
        return read_inputs(args, stored)
    except (AccessorError, InputError):
        takes_codes = stored.precision.io_type not in (None, "F32") and stored.data_type == "F32"
        if takes_codes and (args.input or args.load):
            return None
        raise


def converted_inputs(args: Namespace, conversion: Conversion, inputs: Inputs | None) -> Inputs:
    """What `read_stored_inputs` gave, as the converted model takes it."""
    stored, model = conversion.stored, conversion.model
    if inputs is None:
        return read_inputs(args, model)
    if inputs.source == "random" and model.graph.inputs != stored.graph.inputs:
        return replace(inputs, arrays=random_inputs(model))
    return replace(inputs, arrays=retyped_inputs(inputs.arrays, stored.graph, model.graph))
