"""Converters for comparisons, truth values and casts."""

from typing import Any

import numpy as np

from graph_examples.formats import composites
from graph_examples.formats.onnx.read.elementwise import broadcast_operands
from graph_examples.formats.onnx.read.reader import Converter, NodeReader, Permuted, need
from graph_examples.graph import Tensor, ops
from graph_examples.graph.tensor import INDEX_TYPE


def _comparison(relation: composites.Relation) -> Converter:
    def convert(reader: NodeReader) -> Permuted:
        order, operands = broadcast_operands(reader)
        return Permuted(composites.compare(reader.steps, relation, *operands), order)

    return convert


def _not(reader: NodeReader) -> Permuted:
    truth = reader.number()
    return Permuted(composites.invert(reader.steps, truth.tensor), truth.order)


def _is_nan(reader: NodeReader) -> Permuted:
    x = reader.real()
    return Permuted(composites.compare(reader.steps, "not_equal", x.tensor, x.tensor), x.order)


def _is_inf(reader: NodeReader) -> Permuted:
    x, steps = reader.real(), reader.steps
    above, below = reader.attribute("detect_positive", 1), reader.attribute("detect_negative", 1)
    need(above or below)
    y = composites.absolute(steps, x.tensor) if above and below else x.tensor
    infinity = composites.constant_like(steps, y, np.inf if above else -np.inf)
    return Permuted(composites.compare(steps, "equal", y, infinity), x.order)


def _where(reader: NodeReader) -> Permuted:
    order, (condition, chosen, other) = broadcast_operands(reader)
    return Permuted(reader.add(ops.Select(), chosen, other, condition), order)


def _cast(reader: NodeReader) -> Permuted:
    reader.settled("to", "saturate", "round_mode")
    wanted = reader.results[0].dtype
    if reader.state.types[reader.node.input[0]] == wanted:
        return reader.permuted()
    x, order = reader.permuted().tensor, reader.permuted().order
    if x.constant:
        need(x.is_float and wanted.kind == "f")
        return Permuted(Tensor.of(x.name, x.constant.astype(wanted)), order)
    if x.is_float and wanted.kind == "f":
        return Permuted(reader.add(ops.Convert(), x, dtype=wanted), order)
    held: Any = INDEX_TYPE if wanted == np.int64 else wanted
    if x.dtype != held:
        x = reader.add(ops.Cast(held.name), x)
    return reader.state.narrowed(Permuted(x, order)) if wanted.kind != "f" else Permuted(x, order)


CONVERTERS: dict[str, Converter] = {
    "Cast": _cast,
    "CastLike": _cast,
    "Equal": _comparison("equal"),
    "Greater": _comparison("greater"),
    "GreaterOrEqual": _comparison("greater_equal"),
    "IsInf": _is_inf,
    "IsNaN": _is_nan,
    "Less": _comparison("less"),
    "LessOrEqual": _comparison("less_equal"),
    "Not": _not,
    "Where": _where,
    "Xor": _comparison("not_equal"),
}
