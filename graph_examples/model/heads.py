"""Describes a model's outputs to the decoders, and says which head a detector can have."""

from collections.abc import Sequence
from dataclasses import replace
from typing import cast

from accessors.decoding import layouts
from accessors.decoding.decoders import Detector
from accessors.decoding.tables import Output
from graph_examples.graph import Graph, Tensor, ops
from graph_examples.model.description import Head, Model
from graph_examples.model.feeding import input_size, picture_layout
from graph_examples.model.tflite_notes import detection_outputs
from graph_examples.support.errors import NotApplicableError
from graph_examples.support.notices import warn
from graph_examples.support.options import option_name

# The heads that give more than upright boxes, which Ultralytics' metadata names as tasks.
EXTRAS: dict[Head | None, str] = {"obb": "rotated boxes", "pose": "key points", "segment": "masks"}
_CHOICES = [cast(Head, name) for name in layouts.LAYOUTS if name != "detection_output"]


def described(tensors: Sequence[Tensor]) -> tuple[Output, ...]:
    return tuple(
        Output(index, x.shape, x.dtype.name, float(x.scale), int(x.zero_point), x.layout == "NHWC")
        for index, x in enumerate(tensors)
    )


def _outputs(graph: Graph, keypoints: tuple[int, int] | None = None) -> layouts.Outputs:
    tensors = described(graph.outputs)
    if order := detection_outputs(graph):
        tensors = tuple(tensors[place] for place in order)
    return layouts.Outputs(input_size(graph), tensors, keypoints)


def detector(model: Model, head: Head | None = None) -> Detector | None:
    """Lay out the model's head, or another, if the outputs have its shapes."""
    head = head or model.head
    if not head or not picture_layout(model.graph):
        return None
    found = layouts.find_head(head, _outputs(model.graph, model.keypoints))
    if found and head == "rtdetr" and model.labels and len(model.labels) != 2:
        return replace(found, otherwise=None)  # Its last two columns are not two classes' scores.
    return found


def only_head(graph: Graph, classes: int | None) -> Head | None:
    """Name the head, if the outputs' shapes and the number of classes leave only one reading."""
    return cast(Head | None, layouts.only_head(_outputs(graph), classes))


def check_head(model: Model) -> None:
    """Refuse a detector that needs only its head named. One that no head fits gives its outputs."""
    if model.task == "detect" and not model.head:
        if any(detector(model, head) for head in _CHOICES):
            raise unknown_head(model)
        warn(str(unknown_head(model)))


def unknown_head(model: Model) -> NotApplicableError:
    """Make the error for a detector whose head neither its file nor its shapes settle."""
    outputs = f"its outputs of shape {output_shapes(model.graph)}"
    if fitting := [head for head in _CHOICES if detector(model, head)]:
        return NotApplicableError(
            f"{model.name} does not say which detector it is, and {outputs} can be read in more "
            f"than one way. Give {option_name('head')}, which may be {', '.join(fitting)}."
        )
    return NotApplicableError(
        f"{model.name} cannot be read as a detector: {outputs} are not those of "
        f"{', '.join(_CHOICES)}. Save them, and decode them yourself."
    )


def output_shapes(graph: Graph) -> str:
    """List the shapes of a graph's outputs, for a message."""
    return ", ".join(str(tensor.shape) for tensor in graph.outputs)


def head_classes(model: Model) -> int | None:
    """Count a detector's classes, where its graph tells."""
    if model.head == "detection_output":
        operators = (node.op for node in model.graph.nodes)
        return next((op.classes for op in operators if isinstance(op, ops.DetectionOutput)), None)
    found = detector(model)
    return found.classes if found else None
