"""ResNet-50 with activations before its convolutions (He et al., 2016)."""

from graph_examples.graph.layers import (
    ConvolutionLayer,
    EltwiseLayer,
    PoolingLayer,
    Stream,
    SubStream,
)
from graph_examples.zoo import Example, FileNames, Network, Published
from graph_examples.zoo.blocks import TORCH, Unit, convolutional_head
from graph_examples.zoo.families.resnet import DEPTHS_50, slim_units
from graph_examples.zoo.variants import PLUS_MINUS_ONE, Shapes, centred

conv = Unit()


def bottleneck(graph: Stream, name: str, width: int, stride: int) -> None:
    main, shortcut = SubStream(graph) << conv.after(f"{name}/preact"), SubStream(graph)
    if graph.shape[1] != 4 * width:
        shortcut << main << ConvolutionLayer(4 * width, 1, name=f"{name}/shortcut/convolution")
    elif stride > 1:
        shortcut << PoolingLayer("max", 1, stride=stride, name=f"{name}/shortcut/MaxPool")
    main << conv(f"{name}/conv1", width, 1) << conv(f"{name}/conv2", width, 3, stride=stride)
    main << ConvolutionLayer(4 * width, 1, name=f"{name}/conv3/convolution")
    graph << EltwiseLayer(shortcut, main, name=f"{name}/add")


def build(graph: Stream) -> None:
    graph << ConvolutionLayer(64, 7, stride=2, pad=3, name="conv1/convolution")
    graph << PoolingLayer("max", 3, stride=2, pad="same", name="pool1/MaxPool")
    for name, width, stride in slim_units():
        bottleneck(graph, f"{name}/bottleneck_v2", width, stride)
    graph << conv.after("postnorm")
    graph << convolutional_head("pool5", "logits/convolution", 1001, "predictions/")


def timm_bottleneck(graph: Stream, name: str, width: int, stride: int) -> None:
    main, shortcut = SubStream(graph) << TORCH.after(name, norm=f"{name}.norm1"), SubStream(graph)
    if graph.shape[1] != 4 * width:
        (
            shortcut
            << main
            << ConvolutionLayer(
                4 * width, 1, stride=stride, bias=False, name=f"{name}.downsample.conv"
            )
        )
    main << TORCH(f"{name}.conv1", width, 1, norm=f"{name}.norm2")
    main << TORCH(f"{name}.conv2", width, 3, stride=stride, norm=f"{name}.norm3")
    main << ConvolutionLayer(4 * width, 1, bias=False, name=f"{name}.conv3")
    graph << EltwiseLayer(shortcut, main, name=f"{name}.add")


def build_timm(graph: Stream, _: Shapes) -> None:
    graph << ConvolutionLayer(64, 7, stride=2, pad=3, bias=False, name="stem.conv")
    graph << PoolingLayer("max", 3, stride=2, pad=1, name="stem.pool")
    for stage, depth in enumerate(DEPTHS_50):
        for index in range(depth):
            stride = 2 if stage and not index else 1
            timm_bottleneck(graph, f"stages.{stage}.blocks.{index}", 64 << stage, stride)
    graph << TORCH.after("norm", norm="norm")


NETWORK = Network(
    name="resnet_v2_50",
    acl=Example(
        build,
        (3, 224, 224),
        PLUS_MINUS_ONE,
        "cnn_data/resnet_v2_50_model",
        FileNames(renames={"unit": "unit_", "(preact|postnorm)_BatchNorm": r"\1"}),
    ),
    timm=Published(
        build_timm,
        "timm/resnetv2_50.a1h_in1k",
        architectures="resnetv2_50",
        classifier="head.fc",
        preprocessing=centred(crop=0.95),
    ),
)

if __name__ == "__main__":
    from graph_examples.cli import run_network

    run_network(NETWORK)
