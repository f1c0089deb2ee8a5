"""Restates QOperator nodes as QDQ, and ONNX Runtime's own float nodes as standard ones."""

from collections.abc import Callable
from functools import partial
from typing import Any

import onnx

from graph_examples.formats.onnx.protos import DEFAULT_DOMAINS
from graph_examples.formats.onnx.read.bodies import Body
from graph_examples.formats.onnx.read.reader import need

_OPSET = 20


class _Restatement:
    """Collects the nodes that stand for one. The main one takes the attributes that are left."""

    def __init__(self, node: onnx.NodeProto) -> None:
        self.node = node
        self.nodes: list[onnx.NodeProto] = []
        self.opset = _OPSET
        self.attributes = {a.name: onnx.helper.get_attribute_value(a) for a in node.attribute}

    def input(self, index: int) -> str:
        return "".join(self.node.input[index : index + 1])

    def add(self, op_type: str, *inputs: str, **attributes: Any) -> str:
        name = f"{self.node.output[0]}/{op_type}{len(self.nodes)}"
        self.nodes.append(onnx.helper.make_node(op_type, inputs, [name], name, **attributes))
        return name

    def main(self, op_type: str, *inputs: str) -> str:
        result = self.add(op_type, *inputs, **self.attributes)
        self.nodes[-1].name = self.node.name or self.node.output[0]
        return result

    def real(self, index: int, **axis: int) -> str:
        """Dequantise an input, which its scale and its zero point follow."""
        return self.add("DequantizeLinear", *map(self.input, range(index, index + 3)), **axis)

    def bias(self, index: int) -> list[str]:
        """Dequantise a bias, if there is one. Its scale is the input's times the weights'."""
        if not self.input(index):
            return []
        scale = self.add("Mul", self.input(1), self.input(4))
        return [self.add("DequantizeLinear", self.input(index), scale, axis=-1)]

    def codes(self, y: str, index: int) -> str:
        need(self.input(index + 1), "no zero point for its output")
        return self.add("QuantizeLinear", y, self.input(index), self.input(index + 1))


def _plain(op_type: str, count: int, r: _Restatement) -> str:
    need(not r.attributes.pop("channels_last", 0), "channels_last")
    return r.codes(r.main(op_type, *(r.real(3 * index) for index in range(count))), 3 * count)


def _conv(r: _Restatement) -> str:
    return r.codes(r.main("Conv", r.real(0), r.real(3, axis=0), *r.bias(8)), 6)


def _mat_mul(r: _Restatement) -> str:
    return r.codes(r.main("MatMul", r.real(0), r.real(3, axis=-1)), 6)


def _gemm(r: _Restatement) -> str:
    r.attributes["beta"] = r.attributes.get("alpha", 1.0)
    weights = r.real(3, axis=0 if r.attributes.get("transB") else 1)
    y = r.main("Gemm", r.real(0), weights, *r.bias(6))
    return r.codes(y, 7) if r.input(7) else y


def _concat(r: _Restatement) -> str:
    return r.codes(r.main("Concat", *map(r.real, range(2, len(r.node.input), 3))), 0)


def _softmax(r: _Restatement) -> str:
    if r.attributes.pop("opset", _OPSET) < 13:
        r.opset = 12  # Its softmax spans all the axes from the given one on.
    r.attributes.setdefault("axis", -1)
    return _plain("Softmax", 1, r)


def _gelu(approximation: str, r: _Restatement) -> str:
    r.attributes["approximate"] = approximation
    return r.main("Gelu", r.add("Add", r.input(0), r.input(1)) if r.input(1) else r.input(0))


_STANDARD: dict[str, Callable[[_Restatement], str]] = {
    "QLinearConv": _conv,
    "QLinearMatMul": _mat_mul,
}
_MICROSOFT: dict[str, Callable[[_Restatement], str]] = {
    **{f"QLinear{name}": partial(_plain, name, 2) for name in ("Add", "Mul")},
    **{
        f"QLinear{name}": partial(_plain, name, 1)
        for name in ("AveragePool", "GlobalAveragePool", "LeakyRelu", "Sigmoid")
    },
    "BiasGelu": partial(_gelu, "none"),
    "DequantizeLinear": lambda r: r.main("DequantizeLinear", *r.node.input),
    "FastGelu": partial(_gelu, "tanh"),
    "Gelu": partial(_gelu, "none"),
    "QGemm": _gemm,
    "QLinearConcat": _concat,
    "QLinearSoftmax": _softmax,
    "QLinearWhere": lambda r: r.codes(r.main("Where", r.input(0), r.real(1), r.real(4)), 7),
    "QuantizeLinear": lambda r: r.main("QuantizeLinear", *r.node.input),
}
_BY_DOMAIN = dict.fromkeys(DEFAULT_DOMAINS, _STANDARD) | {"com.microsoft": _MICROSOFT}


def can_restate(node: onnx.NodeProto) -> bool:
    """Whether `restated` knows the node."""
    return len(node.output) == 1 and node.op_type in _BY_DOMAIN.get(node.domain, ())


def restated(node: onnx.NodeProto) -> Body:
    """Return standard nodes that do the node's work, or raise Declined."""
    restatement = _Restatement(node)
    _BY_DOMAIN[node.domain][node.op_type](restatement)
    restatement.nodes[-1].output[:] = node.output
    return Body(restatement.nodes, restatement.opset)
