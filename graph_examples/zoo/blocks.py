"""Runs of layers that most networks share."""

from dataclasses import dataclass

from graph_examples.graph.layers import (
    ActivationLayer,
    BatchNormalizationLayer,
    ConvolutionLayer,
    DepthwiseConvolutionLayer,
    EltwiseLayer,
    FlattenLayer,
    Layer,
    PoolingLayer,
    SoftmaxLayer,
    Stream,
    SubStream,
)
from graph_examples.graph.layers.window import Padding, Size, pair


def _centred(kernel: Size) -> Padding:
    height, width = pair(kernel)
    return height // 2, width // 2


@dataclass(frozen=True, kw_only=True)
class Unit:
    """Convolution, batch norm and activation, named in one family's manner.

    The names are patterns for the unit's own. With no `norm`, the convolution has a bias instead.
    The pad is half the kernel unless one is given, and a `linear` unit has no activation.
    """

    conv: str = "{}/convolution"
    norm: str | None = "{}/BatchNorm"
    activation: str = "{}/Relu"
    epsilon: float = 1e-5
    gamma: bool = True
    bias: bool = False
    function: str = "relu"
    a: float | None = None

    def __call__(
        self,
        name: str,
        filters: int,
        kernel: Size,
        *,
        stride: int = 1,
        pad: Padding | None = None,
        groups: int = 1,
        linear: bool = False,
        norm: str | None = None,
    ) -> list[Layer]:
        conv = ConvolutionLayer(
            filters,
            kernel,
            stride=stride,
            pad=_centred(kernel) if pad is None else pad,
            groups=groups,
            bias=self.bias or not self.norm,
            name=self.conv.format(name),
        )
        return [conv, *self.after(name, linear=linear, norm=norm)]

    def depthwise(
        self,
        name: str,
        stride: int = 1,
        *,
        pad: Padding = 1,
        linear: bool = False,
        norm: str | None = None,
    ) -> list[Layer]:
        """Make a depthwise 3 × 3 unit, whose convolution is called `name` itself."""
        conv = DepthwiseConvolutionLayer(3, stride=stride, pad=pad, bias=False, name=name)
        return [conv, *self.after(name.removesuffix("/depthwise"), linear=linear, norm=norm)]

    def after(self, name: str, *, linear: bool = False, norm: str | None = None) -> list[Layer]:
        """Make the batch norm, whose name `norm` can give in full, and the activation."""
        layers: list[Layer] = []
        if self.norm:
            norm = norm or self.norm.format(name)
            layers.append(BatchNormalizationLayer(self.epsilon, gamma=self.gamma, name=norm))
        if not linear:
            layers.append(ActivationLayer(self.function, self.a, name=self.activation.format(name)))
        return layers


CONV_RELU = Unit(norm=None)
TORCH = Unit(conv="{}", norm="{}.bn", activation="{}.act")


def caffe_conv(
    name: str,
    filters: int,
    kernel: int,
    *,
    stride: int = 1,
    pad: int | None = None,
    groups: int = 1,
) -> list[Layer]:
    """Make a convolution "a/b" and its activation "a/relu_b"."""
    block, slash, own = name.rpartition("/")
    unit = Unit(conv="{}", norm=None, activation=f"{block}{slash}relu_{own}")
    return unit(name, filters, kernel, stride=stride, pad=pad, groups=groups)


def add_shortcut(graph: Stream, branch: Stream, name: str) -> None:
    """Add a branch to the tail that it began at."""
    graph << EltwiseLayer(branch, SubStream(graph), name=name)


def convolutional_head(pool: str, logits: str, classes: int, scope: str) -> list[Layer]:
    """Make TensorFlow-Slim's classifier, whose dense layer is a 1 × 1 convolution."""
    return [
        PoolingLayer("avg", name=pool),
        ConvolutionLayer(classes, 1, name=logits),
        FlattenLayer(name=f"{scope}Reshape"),
        SoftmaxLayer(name=f"{scope}Softmax"),
    ]
