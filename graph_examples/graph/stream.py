"""The `graph << Layer` front end, in which a network reads from its input to its output.

A stream's tail is an image or a plain array. Users count an image's axes as NCHW, the graph holds
it as NHWC, and layers translate. A plain array, of any rank, is held as the user sees it.
"""

import copy
from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import ClassVar, Self

from accessors import Accessor
from graph_examples.graph import ops
from graph_examples.graph.constant import Constant
from graph_examples.graph.graph import Graph
from graph_examples.graph.parameters import Parameter, Values, WeightSource
from graph_examples.graph.tensor import TO_NCHW, TO_NHWC, Quantization, Shape, Tensor
from graph_examples.support.errors import GraphError


@dataclass(frozen=True)
class Tail:
    """The output of a layer: the graph's tensor, and whether that is an image held as NHWC."""

    tensor: Tensor
    is_image: bool

    @property
    def shape(self) -> Shape:
        """The shape as the user sees it."""
        shape = self.tensor.shape
        return tuple(shape[axis] for axis in TO_NCHW) if self.is_image else shape

    def reshaped(self, graph: Graph, shape: Shape, name: str, *, is_image: bool) -> "Tail":
        """Reshape in the user's order of elements. The passes remove the transposes they can."""
        x = self.tensor
        if self.is_image:
            x = graph.add(ops.Transpose(TO_NCHW), x, name=f"{name}/to_nchw")
        x = graph.add(ops.Reshape(shape), x, name=name)
        if is_image:
            x = graph.add(ops.Transpose(TO_NHWC), x, name=f"{name}/to_nhwc")
        return Tail(x, is_image)


@dataclass(eq=False, repr=False)
class Layer(ABC):
    """A step of a stream. Its name is also the key to its weights, so it must be unique."""

    kind: ClassVar[str]
    name: str | None = field(default=None, kw_only=True)

    @abstractmethod
    def attach(self, stream: "Stream", name: str) -> Tensor | Tail:
        """Add nodes after the stream's tail, and return the new tail.

        A bare tensor of four axes is an image, unless it follows a plain array of four axes.
        """


class ShapingLayer(Layer):
    """A layer that is given its output's shape. Four axes make an image, unless it is `plain`."""

    _plain = False

    def plain(self) -> Self:
        """Return a copy whose output is a plain array, as attention's heads need."""
        layer = copy.copy(self)
        layer._plain = True
        return layer

    def makes_image(self, shape: Shape) -> bool:
        return len(shape) == 4 and not self._plain


class Stream:
    """A graph being built. Layers that are given no weights take them from `weights`.

    `input_accessors` and `output_accessors` line up with the inputs and outputs of `graph`.
    """

    def __init__(self, name: str = "network", weights: WeightSource | None = None) -> None:
        self.name = name
        self.graph = Graph()
        self.input_accessors: list[Accessor | None] = []
        self.output_accessors: list[Accessor | None] = []
        self._weights = weights
        self._names: set[str] = set()
        self._constants: dict[tuple[str, Quantization | None], Tensor] = {}
        self._tail: Tail | None = None

    def __lshift__(self, layers: "Layer | Iterable[Layer] | Stream") -> Self:
        """Attach layers, or go on from the tail of a branch."""
        if isinstance(layers, Stream):
            self._tail = layers.end
            return self
        for layer in layers if isinstance(layers, Iterable) else [layers]:
            if not isinstance(layer, Layer):
                raise GraphError(f"Only layers can follow <<, not {layer!r}.")
            self._tail = self._as_tail(layer.attach(self, self._claim(layer)))
        return self

    @property
    def end(self) -> Tail:
        """The last layer's output, with its layout."""
        if self._tail is None:
            raise GraphError("The stream is empty. Begin it with an InputLayer.")
        return self._tail

    @property
    def tail(self) -> Tensor:
        """The last layer's output, as the graph holds it."""
        return self.end.tensor

    @property
    def is_image(self) -> bool:
        """Whether the last layer's output is an image, and not a plain array."""
        return self.end.is_image

    @property
    def shape(self) -> Shape:
        """The shape of the last layer's output: NCHW for images."""
        return self.end.shape

    def image(self, name: str) -> Tensor:
        """Return the tail, for a layer that works only on images."""
        if not self.is_image:
            raise GraphError(
                f"Layer '{name}' needs an NCHW input, not a plain array of shape {self.shape}. "
                "A ReshapeLayer to four axes makes an image."
            )
        return self.tail

    def parameter(self, parameter: Parameter, given: Values | None = None) -> Constant:
        """Return the values given to a layer, or else those of the stream's weight source."""
        if given is not None:
            return parameter.of(given)
        if self._weights is None:
            raise GraphError(
                f"Layer '{parameter.layer}' has no {parameter.role}. "
                "Give it an array or an accessor, or give the Stream a source of weights."
            )
        return self._weights.get(parameter, self.graph)

    def constant(
        self, name: str, values: Constant, quantization: Quantization | None = None
    ) -> Tensor:
        """Make a constant tensor. Equal values give the same one, so that they share memory."""
        key = values.digest, quantization
        return self._constants.setdefault(key, Tensor.of(name, values, quantization))

    def reshape(self, x: Tensor, shape: Shape, name: str) -> Tensor:
        """Reshape in the user's order of elements, for a layer that returns a bare tensor."""
        is_image = self._is_image_shape(shape)
        return self._as_tail(x).reshaped(self.graph, shape, name, is_image=is_image).tensor

    def _as_tail(self, made: Tensor | Tail) -> Tail:
        return made if isinstance(made, Tail) else Tail(made, self._is_image_shape(made.shape))

    def _is_image_shape(self, shape: Shape) -> bool:
        last = self._tail
        return len(shape) == 4 and (last is None or last.is_image or len(last.shape) != 4)

    def _claim(self, layer: Layer) -> str:
        name, count = layer.name or layer.kind, 1
        while name in self._names:
            if layer.name:
                raise GraphError(f"Two layers are named '{name}'. Give each a name of its own.")
            count += 1
            name = f"{layer.kind}_{count}"
        self._names.add(name)
        return name


class SubStream(Stream):
    """A branch from another stream's tail. Left empty, it is an identity shortcut."""

    def __init__(self, parent: Stream) -> None:
        vars(self).update(vars(parent))  # Everything is shared, and only the tail is ever rebound.
