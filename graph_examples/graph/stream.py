"""The `graph << Layer` front end, in which a network reads from its input to its output.

Users think in NCHW. A stream keeps every tensor of four axes as NHWC, and layers translate.
"""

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


@dataclass(eq=False, repr=False)
class Layer(ABC):
    """A step of a stream. Its name is also the key to its weights, so it must be unique."""

    kind: ClassVar[str]
    name: str | None = field(default=None, kw_only=True)

    @abstractmethod
    def attach(self, stream: "Stream", name: str) -> Tensor:
        """Add nodes after the stream's tail, and return the new tail."""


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
        self._tail: Tensor | None = None

    def __lshift__(self, layers: "Layer | Iterable[Layer] | Stream") -> Self:
        """Attach layers, or go on from the tail of a branch."""
        if isinstance(layers, Stream):
            self._tail = layers.tail
            return self
        for layer in layers if isinstance(layers, Iterable) else [layers]:
            if not isinstance(layer, Layer):
                raise GraphError(f"Only layers can follow <<, not {layer!r}.")
            self._tail = layer.attach(self, self._claim(layer))
        return self

    @property
    def tail(self) -> Tensor:
        """The last layer's output, as the graph holds it."""
        if self._tail is None:
            raise GraphError("The stream is empty. Begin it with an InputLayer.")
        return self._tail

    @property
    def shape(self) -> Shape:
        """The shape of the last layer's output: NCHW for images."""
        shape = self.tail.shape
        return tuple(shape[axis] for axis in TO_NCHW) if len(shape) == 4 else shape

    def parameter(self, parameter: Parameter, given: Values | None = None) -> Constant:
        """The values given to a layer, or else those of the stream's weight source."""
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
        """One tensor for equal values, so that layers which share weights also share memory."""
        key = values.digest, quantization
        return self._constants.setdefault(key, Tensor.of(name, values, quantization))

    def reshape(self, x: Tensor, shape: Shape, name: str) -> Tensor:
        """Reshape in the user's order of elements. The passes remove the transposes they can."""
        if len(x.shape) == 4:
            x = self.graph.add(ops.Transpose(TO_NCHW), x, name=f"{name}/to_nchw")
        x = self.graph.add(ops.Reshape(shape), x, name=name)
        if len(shape) == 4:
            x = self.graph.add(ops.Transpose(TO_NHWC), x, name=f"{name}/to_nhwc")
        return x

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
