"""Checkpoints of timm's, torchvision's or transformers': a safetensors file and its settings."""

import json
import math
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from accessors.base import unreadable
from graph_examples.graph import Array, Constant, Graph
from graph_examples.graph.parameters import Parameter, Role
from graph_examples.model.description import WeightsInfo
from graph_examples.support import cache
from graph_examples.support.digest import digest
from graph_examples.support.errors import InputError
from graph_examples.support.options import option_name
from graph_examples.zoo import hub
from graph_examples.zoo.sources import (
    WeightLoader,
    WeightsKind,
    abridged,
    digest_file,
    stored_constant,
)

_SUFFIXES: Mapping[Role, str] = {
    "weights": "weight",
    "gamma": "weight",
    "beta": "bias",
    "scale": "gamma",
    "mean": "running_mean",
    "variance": "running_var",
}
_STORED_AS = {"F64": "<f8", "F32": "<f4", "F16": "<f2", "BF16": "<u2"}
_ONLY_FOR_TRAINING = re.compile(r"AuxLogits\.|.*\.num_batches_tracked")


@dataclass(frozen=True)
class Checkpoint:
    """A safetensors file, and the config.json beside it if there is one."""

    path: Path
    config: Path | None
    kind: WeightsKind
    origin: str

    @staticmethod
    def find(weights: str) -> "Checkpoint":
        """Find a checkpoint as a file, as a folder, or failing those by its name on the hub."""
        path = Path(os.path.expanduser(weights))
        kind: WeightsKind = "file"
        if not weights or not os.path.exists(path):
            if not hub.is_hub_id(weights) or path.suffix == ".safetensors":
                raise InputError(
                    f"There is no file or folder '{weights}'. {option_name('weights')} takes "
                    "pretrained, random, a hub name such as timm/resnet50.a1_in1k, a folder or a "
                    ".safetensors file."
                )
            path, kind = hub.fetch(weights), "pretrained"
        path = (_only_checkpoint(path) if path.is_dir() else path).absolute()
        config = path.with_name(hub.CONFIG_FILE)
        return Checkpoint(path, config if os.path.isfile(config) else None, kind, weights)


def _only_checkpoint(folder: Path) -> Path:
    usual = folder / hub.WEIGHTS_FILE
    found = [usual] if os.path.exists(usual) else sorted(folder.glob("*.safetensors"))
    if len(found) != 1:
        is_tree = os.path.isdir(folder / "cnn_data")
        to_data = f"Give Compute Library's weights to {option_name('data')}."
        cure = to_data if is_tree else "Name the file to use."
        raise InputError(f"{folder} holds {len(found)} .safetensors files, not one. {cure}")
    return found[0]


class CheckpointWeights(WeightLoader):
    """Reads weights from a checkpoint. A tensor left over shows that it is of another network."""

    def __init__(self, checkpoint: Checkpoint, network: str, aliases: Mapping[str, str]) -> None:
        super().__init__(checkpoint.kind, checkpoint.origin)
        self._path, self._network = checkpoint.path, network
        header, self._start = _read_header(checkpoint.path)
        self._entries = {}
        for key, entry in header.items():
            module, dot, suffix = key.removeprefix("module.").rpartition(".")
            if key != "__metadata__" and not _ONLY_FOR_TRAINING.match(module + dot + suffix):
                self._entries[aliases.get(module, module) + dot + suffix] = entry
        self.shapes = {key: tuple(entry["shape"]) for key, entry in self._entries.items()}
        self._known = self._remembered_digests() if checkpoint.kind == "pretrained" else {}

    def finish(self) -> WeightsInfo:
        unused = [key for key in self._entries if key not in self._digests]
        if self._missing or unused:
            problem = (
                f"lacks {abridged(self._missing)}"
                if self._missing
                else f"also has {abridged(unused)}"
            )
            raise InputError(
                f"{self._path} is no checkpoint of {self._network}: it {problem}. "
                "Give one with timm's or torchvision's keys, or export the model to ONNX."
            )
        return super().finish()

    def _key(self, parameter: Parameter) -> str:
        if parameter.role == "values":
            return parameter.layer
        return f"{parameter.layer}.{_SUFFIXES.get(parameter.role, parameter.role)}"

    def _find(self, key: str, parameter: Parameter, graph: Graph) -> Constant | None:
        if key not in self._entries:
            return None
        path, form, shape = self._path, self._entries[key]["dtype"], self.shapes[key]
        if len(parameter.shape) == 2 and len(shape) == 4:  # A dense layer, kept as a convolution.
            shape = shape[0], math.prod(shape[1:])
        complaint = parameter.misfit(shape, parameter.dtype)
        if complaint or form not in _STORED_AS:
            complaint = complaint or f"holds {form}, but floats of 16 bits or more are needed"
            raise InputError(f"Tensor {key} of {path} {complaint}.")
        span = self._span(key)

        def read() -> Array:
            try:
                values = np.fromfile(path, _STORED_AS[form], math.prod(shape), offset=span.start)
            except OSError as error:
                raise unreadable(path, error) from error
            return (values.astype(np.uint32) << 16).view(np.float32) if form == "BF16" else values

        return stored_constant(parameter, read, path, form, span, self._known.get(key))

    def _span(self, key: str) -> range:
        return range(*(self._start + offset for offset in self._entries[key]["data_offsets"]))

    def _remembered_digests(self) -> dict[str, str]:
        """Digest each tensor of a download once, so that a warm start need not read the file.

        The hub's client names a file for its content, and never writes to it again. A user's own
        file is always read, since its time stamps prove nothing on a board's flashed image.
        """
        file = self._path.resolve()
        try:
            status = file.stat()
        except OSError as error:
            raise unreadable(file, error) from error
        identity = f"{status.st_ino} {status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"
        key = digest(os.fsencode(file), identity, *self._entries)
        digests = bytes(cache.load(hub.CACHE_KIND, key) or b"").decode().split()
        if not digests:
            digests = [digest_file(file, self._span(name)) for name in self._entries]
            cache.store(hub.CACHE_KIND, key, " ".join(digests).encode())
        return dict(zip(self._entries, digests, strict=True))


def _read_header(path: Path) -> tuple[dict[str, Any], int]:
    """Read the table of tensors, and find where their bytes begin.

    The library checks the table, but neither tells offsets nor gives NumPy a bfloat16 tensor.
    """
    from safetensors import SafetensorError, safe_open

    try:
        with open(path, "rb") as file, safe_open(path, "numpy"):
            length = int.from_bytes(file.read(8), "little")
            return json.loads(file.read(length)), 8 + length
    except OSError as error:
        raise unreadable(path, error) from error
    except (SafetensorError, ValueError) as error:
        raise InputError(
            f"{path} is cut off, or is not a safetensors file. Fetch it again, or convert a "
            "PyTorch .pth or .bin file, which is a pickle, with safetensors.torch.save_file."
        ) from error
