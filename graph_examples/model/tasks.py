"""What a model's outputs must look like for each task, and how many classes they then have."""

import math

import numpy as np

from accessors.base import AccessorError
from accessors.detector_outputs import DetectorForm
from accessors.top import class_count
from graph_examples.graph import Array, Graph, Shape, Tensor, ops
from graph_examples.graph.tensor import TO_NCHW
from graph_examples.model.description import Task
from graph_examples.model.feeding import picture_layout

_YOLO_ANCHORS = 3


def usual_task(graph: Graph) -> Task:
    """Take a single row of numbers for scores."""
    if len(graph.outputs) != 1:
        return "features"
    (output,) = graph.outputs
    is_row = len(output.shape) > 1 and sum(size > 1 for size in output.shape[1:]) == 1
    has_scores = output.size and (output.is_float or output.quantization)
    return "classify" if is_row and has_scores else "features"


def misfit(task: Task, graph: Graph) -> str | None:
    """Say why a graph's outputs cannot be shown as `task`."""
    first = graph.outputs[0]
    found = f"Its first output has shape {first.shape}"
    if task in ("detect", "ssd", "yolo") and not picture_layout(graph):
        return "It takes no picture."
    if task == "detect":
        try:
            detector_form(graph)
        except AccessorError as error:
            return str(error)
    fits = {
        "classify": first.size > 0
        and class_count(first.shape) == math.prod(first.shape[1:] or first.shape),
        "ssd": len(graph.outputs) == 1 and first.shape[-1:] == (7,),
        "yolo": [len(tensor.shape) for tensor in graph.outputs] == [4] * 3,
        "segment": len(first.shape) in (3, 4),
        "image": len(first.shape) in (3, 4) and planar_shape(first)[1] in (1, 3),
    }
    return None if fits.get(task, True) else f"{found}, which does not suit that."


def input_size(graph: Graph) -> tuple[int, int]:
    """The width and height of the picture that a graph takes."""
    shape = graph.inputs[0].shape
    return (shape[2], shape[1]) if picture_layout(graph) == "NHWC" else (shape[3], shape[2])


def detector_form(graph: Graph) -> DetectorForm:
    return DetectorForm.of([tensor.shape for tensor in graph.outputs], input_size(graph))


def as_planes(tensor: Tensor, array: Array) -> Array:
    """View an output of three or four axes as NCHW."""
    if array.ndim == 3:
        return array[:, None]
    return array.transpose(TO_NCHW) if tensor.layout == "NHWC" else array


def planar_shape(tensor: Tensor) -> Shape:
    return as_planes(tensor, np.broadcast_to(0, tensor.shape)).shape


def classes_of(task: Task, graph: Graph) -> int | None:
    """Count the classes, where the graph tells."""
    first = graph.outputs[0]
    if task == "classify":
        return class_count(first.shape)
    if task == "detect":
        return detector_form(graph).classes
    if task == "yolo":
        return planar_shape(first)[1] // _YOLO_ANCHORS - 5
    if task == "segment":
        return planes if (planes := planar_shape(first)[1]) > 1 else None
    detectors = (node.op for node in graph.nodes)
    return next((op.classes for op in detectors if isinstance(op, ops.DetectionOutput)), None)
