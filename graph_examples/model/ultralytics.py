"""Describes a model by the metadata of Ultralytics' exports, the same for ONNX and TFLite."""

import ast
import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import cast

from graph_examples.model import heads
from graph_examples.model.description import Head, Model, Preprocessing
from graph_examples.model.feeding import input_size

_BOX_TASKS = ("detect", "segment", "pose", "obb")
_RT_DETR = "RTDETRDecoder"


@dataclass(frozen=True)
class Export:
    """What an export says of itself."""

    task: str | None  # None from YOLOv5's exporter, which states only the stride and the names.
    head: str | None  # The class of the last module, which only recent releases state.
    names: tuple[str, ...]
    end2end: bool  # Whether the head itself gives finished rows,
    nms: bool  # or a suppression that the exporter added does.
    kpt_shape: tuple[int, int] | None  # The number of key points, and of the values of each.


def read_export(metadata: Mapping[str, str]) -> Export | None:
    """Parse a file's metadata, if Ultralytics wrote it. Each value is the text of a literal."""
    is_yolov5s = "author" not in metadata and metadata.keys() >= {"stride", "names"}
    if not is_yolov5s and (metadata.get("author") != "Ultralytics" or "task" not in metadata):
        return None
    names = ast.literal_eval(metadata["names"])
    if isinstance(names, dict):  # JSON has made text of its keys.
        names = {int(index): name for index, name in names.items()}
    points = ast.literal_eval(metadata.get("kpt_shape", "None"))
    # Older releases name the architecture only in the description, before the data set's path.
    architecture = metadata.get("description", "").partition(" trained on ")[0]
    is_rt_detr = re.search("(?i)rt-?detr", architecture)
    return Export(
        task=metadata.get("task"),
        head=metadata.get("head") or (_RT_DETR if is_rt_detr else None),
        names=tuple(str(names[index]) for index in range(len(names))),
        end2end=metadata.get("end2end") == "True",
        nms="'nms': True" in metadata.get("args", ""),
        kpt_shape=(int(points[0]), int(points[1])) if points else None,
    )


def describe(model: Model, export: Export) -> Model:
    """Give a model the task, labels and preprocessing with which Ultralytics runs it."""
    if export.task == "classify":  # The one task that goes through torchvision and Pillow.
        width, height = input_size(model.graph)
        pixels = Preprocessing(deviation=255, crop=1.0 if width == height else None)
        return replace(model, task="classify", labels=export.names, preprocessing=pixels)
    is_stretched = export.head == _RT_DETR or export.task == "depth"
    pixels = Preprocessing(deviation=255, letterbox=not is_stretched, interpolation="linear")
    if export.task == "depth":
        return replace(model, preprocessing=pixels)
    model = replace(model, labels=export.names)
    if export.task == "semantic":
        return replace(model, task="segment", preprocessing=pixels)
    head = _head(model, export)
    # YOLOv5's classifiers have the same metadata as its detectors, and other preprocessing.
    if export.task not in _BOX_TASKS and not (export.task is None and head):
        return model
    return replace(
        model, task="detect", head=head, keypoints=export.kpt_shape, preprocessing=pixels
    )


def _head(model: Model, export: Export) -> Head | None:
    if export.task in heads.EXTRAS:
        return cast(Head, export.task)
    if export.head == _RT_DETR:
        return "rtdetr"
    if (export.end2end or export.nms) and heads.detector(model, "end2end"):
        return "end2end"
    return heads.only_head(model.graph, len(export.names))
