"""ONNX Runtime's static quantiser, which ours is compared with for speed and for accuracy."""

import tempfile
from collections.abc import Iterable
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import onnx

from graph_examples.formats.onnx.engine import runtime
from graph_examples.graph import Array


def quantize_file(
    source: Path,
    result: Path,
    inputs: Iterable[Array],
    *,
    form: str = "QDQ",
    method: str = "MinMax",
    signed: bool = False,
    **options: Any,
) -> None:
    """Per-channel int8 weights. `signed` is for the activations, and `options` are its own."""
    runtime()  # First, so that telemetry is off.
    from onnxruntime import quantization

    with tempfile.TemporaryDirectory() as folder:
        prepared = Path(folder, "prepared.onnx")
        quantization.quant_pre_process(source, prepared, skip_symbolic_shape=True)
        graph = onnx.load(prepared).graph
        feeds = ({graph.input[0].name: array} for array in inputs)
        quantization.quantize_static(
            prepared,
            result,
            SimpleNamespace(get_next=lambda: next(feeds, None)),
            quant_format=quantization.QuantFormat[form],
            calibrate_method=quantization.CalibrationMethod[method],
            per_channel=True,
            activation_type=quantization.QuantType["QInt8" if signed else "QUInt8"],
            weight_type=quantization.QuantType.QInt8,
            # Steps of 1/256 would round flat scores to nothing. Ours leaves those in float too.
            nodes_to_exclude=[node.name for node in graph.node if node.op_type == "Softmax"],
            **options,
        )
