"""Describes a model file by the metadata that it carries, and writes that metadata for an export.

Our exports hold one JSON object under `KEY`. Ultralytics and TFLite have forms of their own.
"""

import json
from dataclasses import replace
from typing import Any, get_args

import numpy as np

from graph_examples.graph import Graph, ops
from graph_examples.model import heads, tflite_notes, ultralytics
from graph_examples.model.description import (
    DETECTOR_TASKS,
    DataType,
    Head,
    Model,
    Preprocessing,
    Task,
    WeightsInfo,
)
from graph_examples.model.feeding import picture_layout, picture_tensor, raw_pixels
from graph_examples.model.tasks import classes_of, misfit, usual_task
from graph_examples.support.errors import InputError
from graph_examples.support.notices import warn

KEY = "graph_examples"
VERSION = 1


def imported_model(graph: Graph, name: str, origin: str = "") -> Model:
    """Make a `Model` of a graph, believing all that its metadata says and its tensors bear out."""
    takes_pictures = picture_layout(graph) is not None
    plain = Model(
        name=name,
        graph=graph,
        weights=WeightsInfo("file", graph.fingerprint(), origin),
        task=usual_task(graph),
        data_type=_data_type(graph),
        output_range=None,
        fixed_inputs=graph.file.fixed_inputs if graph.file else {},
        resizing=graph.file.resizing if graph.file else None,
    )
    model = _with_metadata(plain)
    head = model.head if model.task == "detect" else None
    if misfit(model.task, graph) or (head and not heads.detector(model)):
        model = replace(model, task=plain.task, head=None)
    if model.task == "segment" and len(model.labels or ()) == 1:  # One class against the rest.
        model = replace(model, labels=("background", *(model.labels or ())))
    if model.labels and classes_of(model) not in (None, len(model.labels)):
        model = replace(model, labels=None)
    if model.weights.source == "synthetic":
        warn(f"{name} was exported with synthetic weights, so its outputs mean nothing.")
    if not takes_pictures:
        return replace(model, preprocessing=None)
    if model.preprocessing:
        return model
    tensor = picture_tensor(graph)
    if tensor.is_float:
        return replace(model, preprocessing=Preprocessing(), knows_pixels=False)
    return replace(model, preprocessing=raw_pixels(tensor))


def export_metadata(model: Model) -> dict[str, str]:
    """Make the metadata from which `imported_model` describes the same model again."""
    pixels = model.preprocessing
    is_stated = model.knows_pixels and pixels and not pixels.preprocessor
    saved = {
        "version": VERSION,
        "task": model.task,
        "head": model.head,
        "keypoints": model.keypoints,
        "preprocessing": pixels.json() if pixels and is_stated else None,
        "labels": model.labels,
        "output_range": model.output_range,
        "synthetic": model.weights.source == "synthetic",
    }
    return {KEY: json.dumps(saved)}


def _with_metadata(model: Model) -> Model:
    metadata = model.graph.metadata
    try:
        if KEY in metadata:
            return _from_ours(model, json.loads(metadata[KEY]))
        if picture_layout(model.graph) and (export := ultralytics.read_export(metadata)):
            return ultralytics.describe(model, export)
    except (ValueError, TypeError, LookupError, SyntaxError, RecursionError) as error:
        raise InputError(
            f"The metadata of {model.name} cannot be read ({error}). Export the model again."
        ) from error
    return tflite_notes.describe(model)


def _from_ours(model: Model, saved: Any) -> Model:
    if saved["version"] != VERSION:
        raise ValueError(f"it is of version {saved['version']}, and this release reads {VERSION}")
    task, head = saved["task"], saved.get("head")
    if task in DETECTOR_TASKS:
        task, head = "detect", DETECTOR_TASKS[task]
    if task not in get_args(Task) or head not in (None, *get_args(Head)):
        raise ValueError(f"there is no task {task!r}" + (f" with head {head!r}" if head else ""))
    pixels, labels, span = saved["preprocessing"], saved["labels"], saved["output_range"]
    if pixels and pixels.keys() - Preprocessing(squash=True).json().keys():
        raise ValueError("its preprocessing has steps that this release does not know")
    if task == "detect" and not head and picture_layout(model.graph):
        head = heads.only_head(model.graph, len(labels) if labels else None)
    points = saved.get("keypoints")
    black, white = map(float, span or (0, 1))
    return replace(
        model,
        weights=replace(model.weights, source="synthetic" if saved.get("synthetic") else "file"),
        task=task,
        head=head,
        keypoints=(int(points[0]), int(points[1])) if points else None,
        preprocessing=Preprocessing(**pixels) if pixels else None,
        labels=tuple(map(str, labels)) if labels else None,
        output_range=(black, white) if span else None,
    )


def _data_type(graph: Graph) -> DataType:
    made = [node.output for node in graph.nodes]
    if codes := [tensor.dtype for tensor in made if tensor.quantization]:
        return "QASYMM8" if 2 * codes.count(np.dtype(np.uint8)) > len(codes) else "QASYMM8_SIGNED"
    if any(ops.dynamic_span(node.op) for node in graph.nodes):
        return "QASYMM8_SIGNED"
    return "F16" if any(tensor.dtype == np.float16 for tensor in made) else "F32"
