"""A stream's inputs, constants and outputs."""

from dataclasses import KW_ONLY, dataclass
from typing import ClassVar

import numpy as np
from numpy.typing import DTypeLike

from accessors import Accessor
from graph_examples.graph import ops
from graph_examples.graph.parameters import Parameter, Values
from graph_examples.graph.stream import Layer, ShapingLayer, Stream, Tail
from graph_examples.graph.tensor import TO_NCHW, TO_NHWC, Layout, Quantization, Shape, Tensor


@dataclass(eq=False, repr=False)
class InputLayer(ShapingLayer):
    """Begins a stream. `shape` has the batch first, and 8-bit codes need a `quantization`."""

    kind: ClassVar[str] = "input"
    shape: Shape
    accessor: Accessor | None = None
    _: KW_ONLY
    dtype: DTypeLike = np.float32
    quantization: Quantization | None = None

    def attach(self, stream: Stream, name: str) -> Tail:
        graph, is_image = stream.graph, self.makes_image(self.shape)
        layout: Layout | None = "NCHW" if is_image else None
        x = graph.add_input(name, self.shape, self.dtype, self.quantization, layout)
        stream.input_accessors.append(self.accessor)
        if is_image:
            x = graph.add(ops.Transpose(TO_NHWC), x, name=f"{name}/to_nhwc")
        return Tail(x, is_image)


@dataclass(eq=False, repr=False)
class ConstantLayer(ShapingLayer):
    """Puts fixed values in place of the tail, usually to begin a branch."""

    kind: ClassVar[str] = "constant"
    shape: Shape
    values: Values | None = None
    _: KW_ONLY
    dtype: DTypeLike = np.float32
    quantization: Quantization | None = None

    def attach(self, stream: Stream, name: str) -> Tail:
        wanted = Parameter(name, "values", tuple(self.shape), np.dtype(self.dtype))
        values = stream.parameter(wanted, self.values)
        if is_image := self.makes_image(self.shape):
            values = values.transpose(*TO_NHWC)
        return Tail(stream.constant(name, values, self.quantization), is_image)


@dataclass(eq=False, repr=False)
class OutputLayer(Layer):
    """Makes the tail an output of the graph, as NCHW for images. The stream can go on."""

    kind: ClassVar[str] = "output"
    accessor: Accessor | None = None

    def attach(self, stream: Stream, name: str) -> Tensor:
        output = stream.tail
        if stream.is_image:
            output = stream.graph.add(ops.Transpose(TO_NCHW), output, name=name, layout="NCHW")
        elif self.name:
            output = stream.graph.add(ops.Reshape(output.shape), output, name=name)
        stream.graph.outputs.append(output)
        stream.output_accessors.append(self.accessor)
        return stream.tail
