"""Reads how a checkpoint is fed, from timm's config.json or from transformers' two files."""

import json
import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from accessors.base import unreadable
from graph_examples.model.description import Preprocessing
from graph_examples.support.errors import InputError
from graph_examples.zoo.hub import PREPROCESSOR_FILE
from graph_examples.zoo.sources import abridged
from graph_examples.zoo.variants import Published

# A config.json may pass arguments to timm's constructor. These act only in training, or only set
# the shapes of tensors, which the network then follows or refuses.
_HARMLESS_ARGUMENT = re.compile(
    r"drop_\w*rate|zero_init_last|pretrained|num_classes|layers|base_width|cardinality|depths?|dims"
)
_USUAL_ARGUMENTS = {"in_chans": 3, "output_stride": 32}
_PILLOW_FILTERS = {0: "nearest", 2: "bilinear", 3: "bicubic"}
_USUAL_STEPS = {
    "do_resize": True,
    "do_rescale": True,
    "do_normalize": True,
    "do_center_crop": False,
}


@dataclass(frozen=True)
class CheckpointSettings:
    """How a checkpoint is fed, and what its classes are called."""

    size: tuple[int, int]
    preprocessing: Preprocessing
    labels: tuple[str, ...] | None = None

    @staticmethod
    def usual(published: Published) -> "CheckpointSettings":
        return CheckpointSettings((published.size,) * 2, published.preprocessing)


def read_settings(path: Path, published: Published, network: str) -> CheckpointSettings:
    """Read a config.json, taking from `published` all that it does not say."""
    try:
        config = json.loads(path.read_bytes())
        architecture = str(config.get("architecture", config.get("model_type", "")))
        if "model_type" in config:
            unusual = _unusual_settings(config, published)
            config = _as_timms(config, path.with_name(PREPROCESSOR_FILE))
        else:
            unusual = _unusual_arguments(config, published)
        settings = _settings(config, CheckpointSettings.usual(published))
    except OSError as error:
        raise unreadable(Path(error.filename or path), error) from error
    except (ValueError, TypeError, AttributeError, LookupError, OverflowError, RecursionError) as e:
        raise InputError(
            f"{path} is not a configuration of timm's or transformers' that can be used ({e}). "
            "Repair it, or remove it to get the network's usual preprocessing."
        ) from e
    # Some variants have the same keys and compute something else.
    if architecture and not re.fullmatch(published.architectures, architecture):
        raise InputError(
            f"{path} describes {architecture}, which {network} cannot stand for. "
            "Export that model to ONNX, and run the file."
        )
    if unusual:
        raise InputError(
            f"{path} builds its model with {unusual}, which {network} cannot honour. "
            "Export that model to ONNX, and run the file."
        )
    return settings


def _unusual_arguments(config: Any, published: Published) -> str:
    """Name the arguments of timm's constructor that would make it compute something else."""
    usual = _USUAL_ARGUMENTS | {"global_pool": published.global_pool}
    given = {"global_pool": config.get("global_pool") or published.global_pool}
    unusual = [
        f"{name}={json.dumps(value)}"
        for name, value in (given | (config.get("model_args") or {})).items()
        if not _HARMLESS_ARGUMENT.fullmatch(name) and (name, value) not in usual.items()
    ]
    return f"{abridged(unusual)} (model_args)" if unusual else ""


def _unusual_settings(config: Any, published: Published) -> str:
    """Name the settings of transformers' that differ from the nearest of those it stands for."""
    differences = (
        [f"{key}={json.dumps(config[key])}" for key in one if config.get(key, one[key]) != one[key]]
        for one in published.config
    )
    return abridged(min(differences, key=len, default=[]))


def _as_timms(config: Any, preprocessor: Path) -> dict[str, Any]:
    """Restate transformers' settings under timm's keys. Its processor stretches the picture."""
    given = json.loads(preprocessor.read_bytes()) if preprocessor.exists() else {}
    for step, usual in (_USUAL_STEPS | {"rescale_factor": 1 / 255}).items():
        if given.get(step) not in (None, usual):
            raise ValueError(f"{preprocessor.name} sets {step} to {given[step]}")
    names = config.get("id2label") or {}
    size = config.get("image_size", 224)
    return {
        "input_size": [3, *(size if isinstance(size, list) else [size] * 2)],
        "interpolation": _PILLOW_FILTERS.get(given.get("resample", 2)),
        **{key: given[f"image_{key}"] for key in ("mean", "std") if f"image_{key}" in given},
        "label_names": [names[str(index)] for index in range(len(names))] or None,
    }


def _settings(config: Any, default: CheckpointSettings) -> CheckpointSettings:
    given, usual = config.get("pretrained_cfg", config), default.preprocessing
    mean, deviation = (
        tuple(255 * float(value) for value in given[key]) if key in given else _thrice(values)
        for key, values in (("mean", usual.mean), ("std", usual.deviation))
    )
    _, height, width = map(int, given.get("input_size", (3, *default.size)))
    crop = float(given["crop_pct"]) if "crop_pct" in given else usual.crop
    interpolation = given.get("interpolation", usual.interpolation)
    crop_mode = given.get("crop_mode", "center")
    checks = {
        "mean": len(mean) == 3 and all(map(math.isfinite, mean)),
        "std": len(deviation) == 3 and all(0 < value < math.inf for value in deviation),
        "input_size": min(height, width) > 0,
        "crop_pct": crop is None or 0.1 <= crop <= 1,
        "crop_mode": crop_mode in ("center", "squash"),
        "interpolation": interpolation in ("nearest", "bilinear", "bicubic"),
    }
    if wrong := [key for key, right in checks.items() if not right]:
        raise ValueError(f"{wrong[0]} cannot be {given[wrong[0]]}")
    preprocessing = Preprocessing(
        mean=mean,
        deviation=deviation,
        crop=crop,
        interpolation=interpolation,
        squash=crop_mode == "squash",
    )
    labels = config.get("label_names")
    return CheckpointSettings(
        (height, width),
        preprocessing,
        tuple(map(str, labels)) if isinstance(labels, list) else None,
    )


def _thrice(values: float | Sequence[float]) -> tuple[float, ...]:
    return tuple(np.broadcast_to(values, 3).tolist())
