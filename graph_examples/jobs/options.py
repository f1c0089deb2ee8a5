"""The options that choose a model, and where it runs. Each field is an argument and a flag."""

import os
import re
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any, get_args

import numpy as np
from numpy.typing import ArrayLike

from accessors.base import FilePath
from accessors.pictures import Interpolation, list_pictures
from graph_examples import zoo
from graph_examples.backends import TARGETS
from graph_examples.backends.base import Options
from graph_examples.backends.compiler import COMPILED_TARGETS
from graph_examples.graph import Array, Layout, Shape, ops
from graph_examples.graph.stream import Stream
from graph_examples.model.description import DataType, IoType, Model, Preprocessing
from graph_examples.support.errors import InputError
from graph_examples.support.limits import MAX_BATCH
from graph_examples.support.options import (
    Files,
    choice,
    normalize,
    number,
    numbers,
    option,
    option_name,
    reads,
    whole_number,
)
from graph_examples.support.samples import resolve
from graph_examples.zoo.network import MAX_DETECTIONS

Samples = Sequence[Sequence[Array]]
InputShapes = Mapping[str | None, Shape]  # The key None means the only input.
Source = FilePath | zoo.Network | Stream | Model

DATA_TYPES: tuple[DataType, ...] = get_args(DataType)
IO_TYPES: tuple[IoType, ...] = get_args(IoType)
# The options that only some networks take. A `Network` lists its own in `extra_flags`.
NETWORK_EXTRAS = ("model_id", "image_width", "image_height", "topk")
PACKAGE_FILES = ("*.tflite", "*.circle", "metadata/MANIFEST", "metadata/tc/*.h5")
CHECKPOINT_FILES = ("config.json", "*.safetensors")
TASKS = ("classify", "detect", "segment", "image")
HEADS = (
    *("yolov3", "yolov5", "yolov7", "yolov8", "yolox", "rtdetr", "detr", "end2end", "ssd"),
    *("obb", "pose", "segment"),
)
# The options that say how a picture reaches a model file. A network of the zoo knows.
PICTURE_OPTIONS = ("mean", "deviation", "channel_order", "crop", "interpolation")
_HEAD_ALIASES = {"yolo11": "yolov8", "rt-detr": "rtdetr"}
# What a program may pass for the options that no flag's parser can check.
_ARGUMENT_TYPES: dict[str, tuple[Any, str]] = {
    "weights": (str | os.PathLike, "a name or a path"),
    "data": (str | os.PathLike | None, "a folder"),
    "calibration": (str | os.PathLike | list | tuple | None, "a folder, or a list of runs' inputs"),
    "input_shapes": (Mapping | None, "a dict of shapes by input name"),
    "fixed_inputs": (Mapping | None, "a dict of values by input name"),
    "signature": (str | None, "a name"),
    "preprocessing": (Preprocessing | None, "a Preprocessing"),
    "keep_float": (str | Collection, "a list of names"),
    "labels": (str | os.PathLike | list | tuple | None, "a file, or a list of names"),
    "logits": (bool | int, "True or False"),
    "letterbox": (bool | int, "True or False"),
}
_WEIGHT_WORDS = ("auto", "pretrained", "random")
_MAX_SIDE = 16384

target_name = choice(TARGETS, {"clvk": "cl"})


def model_files(text: str, _: object) -> Files | None:
    """List a model's files. A network wins over a file that is called the same."""
    if os.path.exists(text) and text.lower() in zoo.names():
        return None
    return Files(text, Path(text), PACKAGE_FILES)


def picture_files(path: str, _: object) -> Files:
    """List a picture, or the pictures and tensors in a folder."""
    return Files(path, Path(path), ["*.[nN][pP][yYzZ]"], partial(_pictures, path))


def weight_files(text: str, _: object) -> Files | None:
    if text in _WEIGHT_WORDS:
        return None
    if os.path.isfile(text):
        return Files(text, Path(text).parent, ["config.json"])
    return Files(text, Path(text), CHECKPOINT_FILES)


def _tree_files(path: str, _: object) -> Files:
    has_root = os.path.isdir(Path(path, "cnn_data"))
    return Files(path, Path(path), ["cnn_data/**/*.npy" if has_root else "**/*.npy"])


def _pictures(path: str) -> list[Path]:
    return list_pictures(path) if os.path.isdir(path) else [resolve(path)]


def _weights(text: str) -> str:
    return text.lower() if text.lower() in _WEIGHT_WORDS else text


def _input_shape(text: str) -> tuple[str | None, Shape]:
    match = re.fullmatch(r"(?:(.+)[:=])?[\[(]?([0-9]{1,10}(?:\s*[,xX]\s*[0-9]{1,10})*)[\])]?", text)
    if not match:
        raise ValueError(f"'{text}' is no shape such as 1,3,224,224 or NAME:1,3,224,224")
    return match[1], tuple(int(size) for size in re.split(r"[,xX]", match[2]))


def _fixed_input(text: str) -> tuple[str, ArrayLike]:
    def value(word: str) -> float:
        if word in ("true", "false"):
            return word == "true"
        return int(word) if re.fullmatch(r"[-+]?[0-9]{1,19}", word) else float(word)

    if match := re.fullmatch(r"(.+)[:=][\[(]?([^:=\])]+)[\])]?", text):
        with suppress(ValueError):
            values = [value(word.strip().lower()) for word in match[2].split(",")]
            return match[1], values if len(values) > 1 else values[0]
    raise ValueError(f"'{text}' is not of the form sr:16000 or size:480,640")


def _op_targets(text: str) -> list[tuple[str, str]]:
    pairs = [part.rpartition("=") for part in text.split(",")]
    if not all(name for name, _, _ in pairs):
        raise ValueError(f"'{text}' is not of the form conv=cl,softmax=cpu")
    return [(name.strip(), target_name(target)) for name, _, target in pairs]


@dataclass(frozen=True, kw_only=True)
class ModelOptions:
    """Says which weights, shape and type to load a model with, and what its file leaves unsaid."""

    weights: FilePath = option(
        "auto",
        "auto, pretrained, random, a hub id, a folder or a .safetensors file",
        parse=_weights,
        files=weight_files,
    )
    data: FilePath | None = option(
        None, "Compute Library's weights: the folder that holds cnn_data", "DIR", files=_tree_files
    )
    batches: int | None = option(
        None, "batch size (the model's own)", "N", parse=whole_number(1, MAX_BATCH)
    )
    data_type: str | None = option(
        None, ", ".join(DATA_TYPES), "TYPE", parse=choice(DATA_TYPES), flags=("--type",)
    )
    calibration: FilePath | Samples | None = option(
        None,
        "pictures or .npy inputs, for the 8-bit types",
        "DIR",
        files=picture_files,
        takes_objects=True,
    )
    input_shapes: InputShapes | None = option(
        None,
        "fix the dynamic axes of a model file's input; repeat for several",
        "[NAME:]1,3,224,224",
        parse=_input_shape,
        flags=("--input-shape",),
        collect=dict,
    )
    fixed_inputs: Mapping[str, ArrayLike] | None = option(
        None,
        "make a model file's input a constant; repeat for several",
        "NAME:VALUE",
        parse=_fixed_input,
        flags=("--fix-input",),
        collect=dict,
    )
    signature: str | None = option(None, "which of a TFLite file's signatures runs", "NAME")
    preprocessing: Preprocessing | None = None  # The picture options in one, which they override.
    model_id: int | None = option(
        None,
        "0, or another of Compute Library's models of this network",
        "N",
        parse=whole_number(0),
    )
    image_width: int | None = option(
        None, "for networks that take any size", "N", parse=whole_number(1, _MAX_SIDE)
    )
    image_height: int | None = option(
        None, "for networks that take any size", "N", parse=whole_number(1, _MAX_SIDE)
    )
    topk: int | None = option(
        None,
        "boxes that SSD keeps for each image (100)",
        "N",
        parse=whole_number(1, MAX_DETECTIONS),
    )
    keep_float: str | Sequence[str] = option(
        (),
        "layers or operator kinds that stay F32, with commas between; * matches any text",
        "NAMES",
        collect=",".join,
    )
    min_agreement: float | None = option(
        None,
        "with float, for which layers are widened to F32 (8 bits: 0.93, F16: 0.99)",
        "FRACTION",
        parse=number(0, 1),
    )
    io_type: str | None = option(
        None,
        f"of an 8-bit model's inputs and outputs: {', '.join(IO_TYPES)}",
        "TYPE",
        parse=choice(IO_TYPES),
    )
    weights_layout: str | None = option(
        None,
        "the order that the dense weights of --data were trained on: NCHW (default) or NHWC",
        "ORDER",
        parse=choice(get_args(Layout)),
    )
    logits: bool = option(False, "end a classifier of the zoo before its softmax")
    labels: FilePath | Sequence[str] | None = option(
        None, "class names, one a line", "FILE", files=reads(), takes_objects=True
    )
    task: str | None = option(
        None, f"how a model file's output is shown: {', '.join(TASKS)}", parse=choice(TASKS)
    )
    head: str | None = option(
        None, f"a detector's form: {', '.join(HEADS)}", "NAME", parse=choice(HEADS, _HEAD_ALIASES)
    )
    mean: float | str | Sequence[float] | None = option(
        None, "taken from pixels of 0..255, in input order", "R,G,B", parse=numbers
    )
    deviation: float | str | Sequence[float] | None = option(
        None, "divides them after that; 1 means raw pixels", "R,G,B", parse=numbers
    )
    channel_order: str | None = option(
        None, "RGB (default) or BGR", "ORDER", parse=choice(("RGB", "BGR"))
    )
    crop: float | None = option(
        None, "keep the centre, not stretch", "FRACTION", parse=number(0.1, 1)
    )
    interpolation: str | None = option(
        None,
        "nearest, linear (OpenCV's, for YOLO), bilinear (default) or bicubic",
        "METHOD",
        parse=choice(get_args(Interpolation)),
    )
    letterbox: bool = option(False, "fit the whole picture between grey bars")

    def __post_init__(self) -> None:
        for name, (kinds, wanted) in _ARGUMENT_TYPES.items():
            if not isinstance(value := getattr(self, name), kinds):
                raise InputError(f"{option_name(name)} takes {wanted}, not {value!r:.80}.")
        for name in ("mean", "deviation"):
            if isinstance(value := getattr(self, name), list | tuple | np.ndarray):
                object.__setattr__(self, name, ",".join(map(str, value)))
        normalize(self, "min_agreement")
        normalize(self, "data_type", "io_type", "weights_layout", "task", "head", "batches")
        normalize(self, *NETWORK_EXTRAS, *PICTURE_OPTIONS)

    def picture_settings(self) -> dict[str, Any]:
        """Collect the fields of `Preprocessing` that these options set."""
        usual, whole = vars(Preprocessing()), vars(self.preprocessing or Preprocessing())
        settings = {name: value for name, value in whole.items() if value != usual[name]}
        for name in ("mean", "deviation", "crop", "interpolation", "letterbox"):
            if value := getattr(self, name):
                settings[name] = value
        if self.channel_order:
            settings["bgr"] = self.channel_order == "BGR"
        if settings.get("crop") and settings.get("letterbox"):
            raise InputError(
                f"{option_name('letterbox')} keeps the whole picture, and {option_name('crop')} "
                "only its centre. Keep one."
            )
        return settings


@dataclass(frozen=True, kw_only=True)
class SessionOptions(Options):
    """The targets' settings, and how a graph is divided among the targets."""

    fallback: bool = option(True, "let another target step in")
    op_targets: Mapping[str, str] | None = option(
        None,
        "pin operator kinds or layer names, as in conv=cl,softmax=cpu",
        "KIND=TARGET,...",
        parse=_op_targets,
        flags=("--op-target",),
        collect=lambda repeats: dict(chain.from_iterable(repeats)),
    )

    @property
    def pinned_targets(self) -> list[str]:
        """The targets that single layers are sent to."""
        return list((self.op_targets or {}).values())

    def to_compare_on(self, target: str) -> "SessionOptions":
        """Give the options of the other side of a comparison. It is on the board, if it can be."""
        if self.remote and target in COMPILED_TARGETS:
            return replace(self, fallback=False)
        return replace(self.off_board(), fallback=True, op_targets={ops.Opaque.kind: "cpu"})
