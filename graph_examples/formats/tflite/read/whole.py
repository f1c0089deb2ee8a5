"""A model that our operators cannot express, as one opaque node that `litert` runs."""

import json
import subprocess
import sys
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from graph_examples.formats.tflite.read.outline import Outline, Port
from graph_examples.graph import Graph, Quantization, Shape, Tensor, ops
from graph_examples.support.errors import InputError

_ENGINE = Path(__file__).parents[1] / "engine.py"
_TRIAL_SECONDS = 30


def whole_model(
    content: bytes,
    outline: Outline,
    shapes: Mapping[int, Shape],
    faults: Sequence[str],
    name: str,
) -> Graph:
    """Wrap a model as one opaque node. `faults` are the operators that keep it off our kernels."""
    signature = outline.signature if outline.subgraph else None
    described = tried(content, [list(shapes.items()), signature])
    inputs, outputs = (
        [_tensor(port, details) for port, details in zip(ports, side, strict=True)]
        for ports, side in zip((outline.inputs, outline.outputs), described, strict=True)
    )
    outputs = [replace(y, open_axes=a) for y, a in zip(outputs, outline.varying_axes, strict=True)]
    op = ops.Opaque(
        "the whole model" if signature is None else f"the whole signature {signature}",
        content,
        varies=True,
        runtime="litert",
        faults=tuple(faults),
        keeps_state=outline.keeps_state,
        signature=signature,
    )
    graph = Graph(inputs, [], outputs)
    graph.add_opaque(op, inputs, outputs, name)
    return graph


def tried(content: bytes, arguments: list[object]) -> list[list[dict[str, Any]]]:
    """Ask LiteRT for the inputs and outputs, in a child process, since a bad file can crash it."""
    command = [sys.executable, "-P", str(_ENGINE), json.dumps(arguments)]
    try:
        done = subprocess.run(command, input=content, capture_output=True, timeout=_TRIAL_SECONDS)
        printed = done.stdout if done.returncode == 0 else b""
    except subprocess.TimeoutExpired as late:  # A slow run, or a loop that zeros never end.
        printed = late.stdout or b""
    if not printed:
        raise InputError("LiteRT crashes or hangs on it. Convert the model again.")
    answer: str | list[list[dict[str, Any]]] = json.loads(printed.splitlines()[-1])
    if isinstance(answer, str):
        cause = " ".join(answer.split())[:200].rstrip(".")
        raise InputError(f"LiteRT refuses it too: {cause}.")
    return answer


def _tensor(port: Port, details: dict[str, Any]) -> Tensor:
    dtype, shape = np.dtype(details["dtype"]), tuple(details["shape"])
    if dtype.kind not in "biuf":
        raise InputError(
            f"LiteRT could run it, but '{port.name}' is no tensor of plain numbers. Convert it "
            "with float, integer or boolean inputs and outputs."
        )
    scale, zero_point = details["quantization"]
    is_coded = scale and dtype.kind in "iu"
    quantization = Quantization.per_tensor(scale, zero_point) if is_coded else None
    layout = port.layout(shape)
    return Tensor(port.name, shape, dtype, quantization, layout=layout, alias=port.alias)
