"""Finds the networks: the modules directly inside `graph_examples` that define `NETWORK`."""

import importlib
import os
import re
import sys
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import get_args

from graph_examples.graph import Shape
from graph_examples.model.description import DataType
from graph_examples.support.errors import InputError
from graph_examples.support.options import option_name
from graph_examples.zoo.hub import CONFIG_FILE, PREPROCESSOR_FILE, WEIGHTS_FILE
from graph_examples.zoo.network import Network, Request

# What the commands need to know of particular networks, so that they name none themselves.
DEFAULT_SWEEP = ("resnext50", "resnet50", "mobilenet_v2", "squeezenet_v1_1")  # Of a benchmark.
# The width and height that --all gives a network whose own would keep a board busy for hours.
WHOLE_ZOO_SIZES = {"edsr": (36, 64)}
# The line that one of Compute Library's examples prints after the common ones.
MODEL_LINES = {"shufflenet": "Model: Shufflenet_1_g4"}

_FOLDER = Path(__file__).parents[1]
_DEFINITION = re.compile(rb"^NETWORK *[:=]", re.MULTILINE)


@dataclass(frozen=True)
class Description:
    """A row of `list`. The figures are those of the variant that runs when no flag is given."""

    name: str
    input_shape: Shape
    gflop: float
    parameters: int
    types: tuple[str, ...]
    variants: tuple[str, ...]
    weights: str


def names() -> list[str]:
    """List the networks by reading their files, which is much quicker than importing them."""
    modules = _FOLDER.glob("[a-z]*.py")
    return sorted(module.stem for module in modules if _DEFINITION.search(module.read_bytes()))


def find(name: str) -> Network:
    if name not in names():
        import difflib

        close = difflib.get_close_matches(name.lower(), names(), n=1)
        cure = f"Did you mean {close[0]}?" if close else "The list command shows them all."
        raise InputError(f"There is no network named '{name}'. {cure}")
    network: Network = importlib.import_module(f"graph_examples.{name}").NETWORK
    return network


@cache
def from_file(path: str) -> Network:
    """Run a user's Python file, which may import its neighbours, and take its `NETWORK`."""
    import runpy
    import traceback

    sys.path.append(os.path.dirname(path))
    try:
        network = runpy.run_path(path, run_name=Path(path).stem).get("NETWORK")
    except Exception as error:  # It is the user's program, and may raise anything.
        lines = [
            at.lineno for at in traceback.extract_tb(error.__traceback__) if at.filename == path
        ]
        place = f" at line {lines[-1]}" if lines else ""
        raise InputError(f"Cannot load {path}{place}: {type(error).__name__}: {error}") from error
    if not isinstance(network, Network):
        raise InputError(f"{path} defines no network. Give it NETWORK = Network(...).")
    return network


def describe(name: str) -> Description:
    """Describe a network from its graph, for which no weights are read or made."""
    network = find(name)
    graph, parameters = network.outline(Request(data_type=network.default_type))
    return Description(
        name=name,
        input_shape=graph.inputs[0].shape,
        gflop=graph.flops / 1e9,
        parameters=parameters,
        types=get_args(DataType) if network.default_type == "F32" else (network.default_type,),
        variants=tuple(variant for variant in ("acl", "timm") if getattr(network, variant)),
        weights=network.timm.hub_id if network.timm else "--data, or else seeded",
    )


def download(
    name: str, folder: str | os.PathLike[str], weights: str = "pretrained", *, force: bool = False
) -> Path:
    """Save a checkpoint, once it is known to fit the network, in a folder that --weights takes."""
    from graph_examples.support.outputs import require_replaceable, write_folder

    network = find(name)
    require_replaceable(folder, "checkpoint", force)
    if weights == "random":
        raise InputError(
            f"Seeded weights need no download: {option_name('weights', 'random')} works offline."
        )
    checkpoint = network.checkpoint("pretrained" if weights == "auto" else weights)
    network.load(Request(weights=str(checkpoint.path)))
    sources = {
        CONFIG_FILE: checkpoint.config,
        PREPROCESSOR_FILE: checkpoint.path.with_name(PREPROCESSOR_FILE),
        WEIGHTS_FILE: checkpoint.path,
    }
    files = {file: source for file, source in sources.items() if source and source.exists()}
    write_folder(folder, "checkpoint", files, force=force)
    return Path(folder)
