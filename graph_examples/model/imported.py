"""Gives a graph from a model file what the zoo's networks come with."""

from dataclasses import replace

import numpy as np

from graph_examples.graph import Graph, Tensor
from graph_examples.model.description import DataType, Model, Preprocessing, WeightsInfo
from graph_examples.model.feeding import picture_layout
from graph_examples.model.metadata import read_notes
from graph_examples.model.tasks import classes_of, misfit, usual_task
from graph_examples.support.errors import InputError


def imported_model(
    graph: Graph, name: str, origin: str = "", preprocessing: Preprocessing | None = None
) -> Model:
    """Make a `Model` of a graph. Unless it or `preprocessing` says more, it takes raw pixels."""
    takes_pictures, notes = picture_layout(graph) is not None, read_notes(graph.metadata, name)
    if preprocessing and not takes_pictures:
        raise InputError(f"{name} takes no picture, so it has no use for a mean or a deviation.")
    task = notes.task if notes.task and not misfit(notes.task, graph) else usual_task(graph)
    has_labels = notes.labels and classes_of(task, graph) in (None, len(notes.labels))
    knows_pixels = bool(notes.preprocessing) or preprocessing not in (None, Preprocessing())
    return Model(
        name=name,
        graph=graph,
        weights=WeightsInfo("file", graph.fingerprint(), origin),
        task=task,
        preprocessing=(
            _for_input(graph.inputs[0], preprocessing or Preprocessing(), notes.preprocessing)
            if takes_pictures
            else None
        ),
        knows_pixels=knows_pixels,
        labels=notes.labels if has_labels else None,
        data_type=_data_type(graph),
        output_range=notes.output_range,
    )


def _for_input(
    tensor: Tensor, given: Preprocessing, carried: Preprocessing | None
) -> Preprocessing:
    """A given mean or deviation replaces all that the file carries. Other fields go singly."""
    usual = Preprocessing()
    if (given.mean, given.deviation) != (usual.mean, usual.deviation):
        return _as_codes(tensor, given)
    if carried is None:
        return replace(given, mean=(128.0,)) if tensor.dtype == np.int8 else given
    if given.crop or given.letterbox:
        carried = replace(carried, crop=None, letterbox=False)
    changes = {key: value for key, value in vars(given).items() if value != getattr(usual, key)}
    return _as_codes(tensor, replace(carried, **changes))


def _as_codes(tensor: Tensor, given: Preprocessing) -> Preprocessing:
    """Fold the input's quantisation into the mean and the deviation."""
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


def _data_type(graph: Graph) -> DataType:
    made = [node.output for node in graph.nodes]
    if codes := [tensor.dtype for tensor in made if tensor.quantization]:
        return "QASYMM8" if 2 * codes.count(np.dtype(np.uint8)) > len(codes) else "QASYMM8_SIGNED"
    return "F16" if any(tensor.dtype == np.float16 for tensor in made) else "F32"
