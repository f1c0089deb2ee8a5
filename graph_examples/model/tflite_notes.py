"""Describes a model by what TFLite's own metadata notes on its inputs and outputs."""

from dataclasses import replace

import numpy as np

from graph_examples.graph import Graph, Tensor
from graph_examples.graph.graph import TensorNote
from graph_examples.model.description import Model, Preprocessing
from graph_examples.model.feeding import picture_inputs, picture_layout, picture_tensor, raw_pixels
from graph_examples.model.tasks import misfit
from graph_examples.support.notices import warn

# What TFLite's tools call a detector's four outputs, today and at first.
_DETECTION_OUTPUTS = (
    ("location", "category", "score", "number of detections"),
    ("locations", "classes", "scores", "number of detections"),
)
_SSD_BOX_ORDER = (1, 0, 3, 2)  # Each corner has its row before its column.
# How far, in codes, black and white may lie from the ends of an 8-bit input's range.
_ROUNDING, _HEADROOM = 2, 32


def describe(model: Model) -> Model:
    """Give a model the preprocessing, task and labels that its file's notes state."""
    graph = model.graph
    if not graph.file or not graph.file.output_notes:
        return model
    notes = graph.file.output_notes
    if any(note.has_score_calibration for note in notes):
        warn(f"{model.name} asks for its scores to be calibrated. They are shown as it gives them.")
    if picture_layout(graph):
        model = replace(model, preprocessing=_preprocessing(graph, graph.file.input_notes))
        has_ssds_ranks = sorted(len(y.shape) for y in graph.outputs) == [1, 2, 2, 3]
        if has_ssds_ranks and any(note.box_order == _SSD_BOX_ORDER for note in notes):
            labels = next((note.labels for note in notes if note.labels), None)
            return replace(model, task="detect", head="ssd", labels=labels)
        if notes[0].is_picture and notes[0].labels and not misfit("segment", graph):
            model = replace(model, task="segment")
    return model if model.task == "features" else replace(model, labels=notes[0].labels or None)


def detection_outputs(graph: Graph) -> tuple[int, ...] | None:
    """Give the places of the boxes, classes, scores and count, if the notes name them.

    Notes that were written for another version of TensorFlow's order do not fit the shapes.
    """
    names = [note.name for note in graph.file.output_notes] if graph.file else []
    for known in _DETECTION_OUTPUTS:
        if sorted(names) == sorted(known):
            places = tuple(map(names.index, known))
            if [len(graph.outputs[place].shape) for place in places] == [3, 2, 2, 1]:
                return places
    return None


def _preprocessing(graph: Graph, notes: tuple[TensorNote, ...]) -> Preprocessing | None:
    note, *more = (notes[place] for place in picture_inputs(graph))
    if not note.is_picture or any(
        (n.mean, n.deviation) != (note.mean, note.deviation) for n in more
    ):
        return None
    tensor = picture_tensor(graph)
    channels = tensor.shape[3 if picture_layout(graph) == "NHWC" else 1]
    counts = {len(note.mean), len(note.deviation)}
    is_sound = np.isfinite(note.mean + note.deviation).all() and all(note.deviation)
    stated = None
    if counts <= {1, channels} and is_sound and note.channels in (None, channels):
        stated = Preprocessing(mean=note.mean, deviation=note.deviation)
    if not tensor.is_float and not (stated and _has_codes_of_its_own(stated, tensor, channels)):
        stated = raw_pixels(tensor)
    return stated and replace(stated, interpolation="linear")


def _has_codes_of_its_own(stated: Preprocessing, tensor: Tensor, channels: int) -> bool:
    """Whether normalised pixels fill an 8-bit input's range, and are not the raw pixels again.

    TFLite's Task library gives such an input the raw pixels and never reads the normalisation,
    so a file may state one that its scale does not bear out.
    """
    if not tensor.quantization:
        return False
    ends = np.broadcast_to(np.array([0, 255], np.float32), (channels, 1, 2))
    codes = stated.normalize(np.array(ends)) / tensor.scale + tensor.zero_point
    limits = np.iinfo(tensor.dtype)
    spare = max(abs(codes.min() - limits.min), abs(codes.max() - limits.max))
    return bool(np.abs(codes - (ends + limits.min)).max() > _ROUNDING and spare <= _HEADROOM)
