"""What a model's outputs must look like for each task, and how many classes they then have."""

import math

import numpy as np

from accessors.top import class_count
from graph_examples.graph import Array, Graph, Shape, Tensor
from graph_examples.graph.lengths import open_axes
from graph_examples.graph.tensor import TO_NCHW
from graph_examples.model.description import Model, Task
from graph_examples.model.feeding import picture_layout


def usual_task(graph: Graph) -> Task:
    """Take a single row of numbers for scores."""
    if len(graph.outputs) != 1:
        return "features"
    (output,) = graph.outputs
    is_row = len(output.shape) > 1 and sum(size > 1 for size in output.shape[1:]) == 1
    has_scores = (
        not open_axes(graph)[output] and output.size and (output.is_float or output.quantization)
    )
    return "classify" if is_row and has_scores else "features"


def misfit(task: Task, graph: Graph) -> str | None:
    """Say why a graph's outputs cannot be shown as `task`."""
    first = graph.outputs[0]
    if task == "detect":
        return None if picture_layout(graph) else "It takes no picture."
    fits = {
        "classify": first.size > 0
        and class_count(first.shape) == math.prod(first.shape[1:] or first.shape),
        "segment": len(first.shape) in (3, 4),
        "image": len(first.shape) in (3, 4) and planar_shape(first)[1] in (1, 3),
        "features": True,
    }
    if fits[task]:
        return None
    return f"Its first output has shape {first.shape}, which does not suit that."


def as_planes(tensor: Tensor, array: Array) -> Array:
    """View an output of three or four axes as NCHW."""
    if array.ndim == 3:
        return array[:, None]
    return array.transpose(TO_NCHW) if tensor.layout == "NHWC" else array


def planar_shape(tensor: Tensor) -> Shape:
    return as_planes(tensor, np.broadcast_to(0, tensor.shape)).shape


def classes_of(model: Model) -> int | None:
    """Count the classes, where the graph tells."""
    first = model.graph.outputs[0]
    if model.task == "classify":
        return class_count(first.shape)
    if model.task == "segment":
        return planes if (planes := planar_shape(first)[1]) > 1 else None
    if model.task == "detect" and model.head:
        from graph_examples.model.heads import head_classes

        return head_classes(model)
    return None
