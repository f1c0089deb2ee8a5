"""What a model file carries beside its graph: its task, its preprocessing and its labels.

Our exports hold one JSON object under `KEY`. Ultralytics' ONNX exports have keys of their own.
"""

import ast
import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from typing import Any, get_args

import numpy as np

from graph_examples.model.description import Model, Preprocessing, Task
from graph_examples.support.errors import InputError

KEY = "graph_examples"
VERSION = 1
_ULTRALYTICS = {
    "detect": Preprocessing(deviation=(255.0,), letterbox=True),
    "classify": Preprocessing(deviation=(255.0,), crop=1.0),
}


@dataclass(frozen=True)
class ModelNotes:
    """`preprocessing` gives real values, whatever the type of the input."""

    task: Task | None = None
    preprocessing: Preprocessing | None = None
    labels: tuple[str, ...] | None = None
    output_range: tuple[float, float] | None = None


def write_notes(model: Model) -> dict[str, str]:
    """Make a model's metadata. A model file's raw pixels are only a guess, and are left out."""
    preprocessing = model.preprocessing if model.knows_pixels else None
    if preprocessing:
        tensor = model.graph.inputs[0]
        mean = np.add(preprocessing.mean, np.multiply(preprocessing.deviation, tensor.zero_point))
        deviation = np.divide(preprocessing.deviation, tensor.scale)
        preprocessing = replace(preprocessing, mean=mean.tolist(), deviation=deviation.tolist())
    notes = ModelNotes(model.task, preprocessing, model.labels, model.output_range)
    return {KEY: json.dumps({"version": VERSION, **asdict(notes)})}


def read_notes(metadata: Mapping[str, str], source: str) -> ModelNotes:
    try:
        if KEY in metadata:
            return _ours(json.loads(metadata[KEY]))
        if metadata.get("author") == "Ultralytics" and metadata.get("task") in _ULTRALYTICS:
            names = ast.literal_eval(metadata["names"])
            task: Any = metadata["task"]
            labels = tuple(str(names[index]) for index in range(len(names)))
            return ModelNotes(task, _ULTRALYTICS[task], labels)
    except (ValueError, TypeError, LookupError, SyntaxError, RecursionError) as error:
        raise InputError(
            f"The metadata of {source} cannot be read ({error}). Export the model again."
        ) from error
    return ModelNotes()


def _ours(saved: Any) -> ModelNotes:
    if saved["version"] != VERSION:
        raise ValueError(f"it is of version {saved['version']}, and this release reads {VERSION}")
    if saved["task"] not in get_args(Task):
        raise ValueError(f"there is no task {saved['task']!r}")
    pixels, labels, span = saved["preprocessing"], saved["labels"], saved["output_range"]
    if pixels:
        numbers = {key: tuple(map(float, pixels[key])) for key in ("mean", "deviation")}
        pixels = Preprocessing(
            **pixels | numbers | {"crop": pixels["crop"] and float(pixels["crop"])}
        )
    black, white = map(float, span or (0, 1))
    return ModelNotes(
        saved["task"], pixels, labels and tuple(map(str, labels)), span and (black, white)
    )
