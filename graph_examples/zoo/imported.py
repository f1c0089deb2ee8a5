"""Gives a graph from a model file what the zoo's networks come with."""

from dataclasses import replace

import numpy as np

from graph_examples.graph import Graph, Tensor
from graph_examples.support.errors import InputError
from graph_examples.zoo.feeding import picture_layout
from graph_examples.zoo.model import DataType, Model, Preprocessing, Task, WeightsInfo


def imported_model(
    graph: Graph, name: str, origin: str = "", preprocessing: Preprocessing | None = None
) -> Model:
    """Make a `Model` of a graph. Without `preprocessing`, the pixels themselves are its input."""
    takes_pictures = picture_layout(graph) is not None
    if preprocessing and not takes_pictures:
        raise InputError(f"{name} takes no picture, so it has no use for a mean or a deviation.")
    return Model(
        name=name,
        graph=graph,
        weights=WeightsInfo("file", graph.fingerprint(), origin),
        task=_task(graph),
        preprocessing=_as_codes(graph.inputs[0], preprocessing) if takes_pictures else None,
        data_type=_data_type(graph),
    )


def _as_codes(tensor: Tensor, given: Preprocessing | None) -> Preprocessing:
    """Folds the input's quantisation into the mean and the deviation."""
    given = given or Preprocessing()
    if (given.mean, given.deviation) == (Preprocessing.mean, Preprocessing.deviation):
        return replace(given, mean=(128.0,)) if tensor.dtype == np.int8 else given
    if not tensor.is_float and not tensor.quantization:
        raise InputError(
            f"Input '{tensor.name}' takes plain {tensor.dtype} values, which cannot hold "
            "normalised pixels. Leave out the mean and the deviation."
        )
    if not tensor.quantization or len({len(given.mean), len(given.deviation)} - {1}) > 1:
        return given
    step = np.multiply(given.deviation, tensor.scale)
    mean = np.subtract(given.mean, tensor.zero_point * step)
    return replace(given, mean=tuple(mean.tolist()), deviation=tuple(step.tolist()))


def _task(graph: Graph) -> Task:
    if len(graph.outputs) != 1:
        return "features"
    (output,) = graph.outputs
    is_row = len(output.shape) > 1 and sum(size > 1 for size in output.shape[1:]) == 1
    has_scores = output.size and (output.is_float or output.quantization)
    return "classify" if is_row and has_scores else "features"


def _data_type(graph: Graph) -> DataType:
    made = [node.output for node in graph.nodes]
    if codes := [tensor.dtype for tensor in made if tensor.quantization]:
        return "QASYMM8" if 2 * codes.count(np.dtype(np.uint8)) > len(codes) else "QASYMM8_SIGNED"
    return "F16" if any(tensor.dtype == np.float16 for tensor in made) else "F32"
