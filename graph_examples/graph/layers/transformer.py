"""The layers that transformers add: layer norm, attention and products of two branches."""

from dataclasses import KW_ONLY, dataclass
from typing import ClassVar

from graph_examples.graph import ops
from graph_examples.graph.layers.weighted import per_channel
from graph_examples.graph.parameters import Values
from graph_examples.graph.stream import Layer, Stream, Tail
from graph_examples.graph.tensor import Quantization, Tensor
from graph_examples.support.errors import GraphError


@dataclass(eq=False, repr=False)
class LayerNormLayer(Layer):
    """Normalises over an image's channels, or a plain array's last axis.

    It then multiplies by `gamma` and adds `beta`. False leaves either out.
    """

    kind: ClassVar[str] = "layer_norm"
    epsilon: float = 1e-5
    _: KW_ONLY
    gamma: Values | bool = True
    beta: Values | bool = True

    def attach(self, stream: Stream, name: str) -> Tensor:
        gamma = Tensor.of(f"{name}/gamma", per_channel(stream, name, "gamma", self.gamma, absent=1))
        beta = Tensor.of(f"{name}/beta", per_channel(stream, name, "beta", self.beta))
        return stream.graph.add(ops.LayerNorm(self.epsilon), stream.tail, gamma, beta, name=name)


def _plain(name: str, *branches: Stream) -> list[Tensor]:
    if any(branch.is_image for branch in branches):
        raise GraphError(
            f"Layer '{name}' takes plain arrays, not images. Give it a ReshapeLayer to three axes, "
            "or ReshapeLayer(shape).plain()."
        )
    return [branch.tail for branch in branches]


@dataclass(eq=False, repr=False)
class AttentionLayer(Layer):
    """Attends with each of `heads` equal parts of the channels.

    The branches are (batch, tokens, channels). A `mask` is added to the scores, and has four axes
    that broadcast to (batch, heads, queries, keys). The usual `scale` is 1/√(a head's channels).
    """

    kind: ClassVar[str] = "attention"
    query: Stream
    key: Stream
    value: Stream
    heads: int = 1
    _: KW_ONLY
    mask: Stream | None = None
    scale: float | None = None

    def attach(self, stream: Stream, name: str) -> Tail:
        inputs = _plain(name, self.query, self.key, self.value, *filter(None, [self.mask]))
        usual = (max(self.heads, 1) / self.query.shape[-1]) ** 0.5
        op = ops.Attention(self.heads, usual if self.scale is None else self.scale)
        return Tail(stream.graph.add(op, *inputs, name=name), is_image=False)


@dataclass(eq=False, repr=False)
class MatMulLayer(Layer):
    """Multiplies two branches as `numpy.matmul` does, the second one `transposed` if need be."""

    kind: ClassVar[str] = "matmul"
    first: Stream
    second: Stream
    _: KW_ONLY
    transposed: bool = False
    quantization: Quantization | None = None

    def attach(self, stream: Stream, name: str) -> Tail:
        op, inputs = ops.MatMul(self.transposed), _plain(name, self.first, self.second)
        product = stream.graph.add(op, *inputs, name=name, quantization=self.quantization)
        return Tail(product, is_image=False)
