"""A folder of every layer's output, to carry from one machine to another."""

import io
import json
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from graph_examples.check.rounding import Arithmetic
from graph_examples.graph import Array, Constant, Graph
from graph_examples.support.errors import InputError
from graph_examples.support.options import option_name
from graph_examples.support.outputs import Content, write_folder

INDEX = "layers.json"
VERSION = 1


@dataclass(frozen=True)
class LayerDump:
    """The layers that a folder holds, and digests of the graph and inputs that made them."""

    folder: Path
    layers: dict[str, Array]
    graph_digest: str
    input_digests: list[str]
    arithmetic: Arithmetic

    def require_inputs(self, inputs: Sequence[Array]) -> None:
        if self.input_digests != _digests(inputs):
            raise InputError(
                f"{self.folder} was made from another input, so its layers would differ on a "
                f"healthy target. Give both runs the same file with {option_name('input')}."
            )


def write_layers(
    folder: str | os.PathLike[str],
    graph: Graph,
    inputs: Sequence[Array],
    layers: Mapping[str, Array],
    arithmetic: Arithmetic,
    *,
    force: bool = False,
) -> None:
    """Write a .npy file for each layer, and an index that gives each file its layer's real name."""
    files: dict[str, Content] = {}
    entries = []
    for number, (name, values) in enumerate(layers.items()):
        file_name = f"{number:04d}_{re.sub(r'[^A-Za-z0-9_-]+', '_', name)[:80]}.npy"
        files[file_name] = _as_npy(values)
        entries.append({"name": name, "file": file_name})
    index = {
        "version": VERSION,
        "graph": graph.fingerprint(),
        "inputs": _digests(inputs),
        "arithmetic": vars(arithmetic),
        "layers": entries,
    }
    files[INDEX] = json.dumps(index, indent=1).encode()
    write_folder(folder, "layers", files, force=force)


def _as_npy(values: Array) -> Iterator[bytes]:
    """Encode a layer only as it is written, so that the layers are never held twice."""
    content = io.BytesIO()
    np.save(content, values)
    yield content.getvalue()


def read_layers(folder: str | os.PathLike[str]) -> LayerDump:
    """Map a folder's layers. It reads little, so call it before compiling."""
    folder = Path(folder)
    cure = f"Compare with another target, or with a folder written by {option_name('dump_layers')}."
    try:
        index = json.loads((folder / INDEX).read_bytes())
        if index["version"] != VERSION:
            raise ValueError(f"its version is {index['version']!r}, and only {VERSION} is known")
        files = {str(entry["name"]): str(entry["file"]) for entry in index["layers"]}
        graph_digest, input_digests = str(index["graph"]), list(index["inputs"])
        # A folder that does not say may have been made by any runtime.
        arithmetic = Arithmetic(**index.get("arithmetic", {"own_kernels": False}))
    except OSError as error:
        raise InputError(f"Cannot read {folder / INDEX}: {error.strerror}. {cure}") from error
    except (ValueError, KeyError, TypeError, RecursionError) as error:
        raise InputError(f"{folder / INDEX} is no index of layers ({error}). {cure}") from error
    layers = {name: _map_layer(folder, file_name) for name, file_name in files.items()}
    return LayerDump(folder, layers, graph_digest, input_digests, arithmetic)


def _map_layer(folder: Path, file_name: str) -> Array:
    if not re.fullmatch(r"[\w-]+\.npy", file_name):
        raise InputError(
            f"{folder / INDEX} lists {file_name!r}, which is no .npy file of that folder. "
            f"Write the folder again with {option_name('dump_layers')}."
        )
    try:
        values: Array = np.lib.format.open_memmap(folder / file_name, mode="r")
    except (OSError, ValueError, EOFError) as error:
        raise InputError(
            f"Cannot read {folder / file_name}: {error}. Copy the whole folder again."
        ) from error
    return values


def _digests(inputs: Sequence[Array]) -> list[str]:
    return [Constant.of(array).digest for array in inputs]
