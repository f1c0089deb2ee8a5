"""ResNeXt-50 32×4d (Xie et al., 2016). Compute Library's form yields 2048 features, no classes."""

from graph_examples.graph.layers import (
    ActivationLayer,
    ConvolutionLayer,
    EltwiseLayer,
    FlattenLayer,
    PoolingLayer,
    ScaleLayer,
    Stream,
    SubStream,
)
from graph_examples.zoo import Example, FileNames, Network
from graph_examples.zoo.blocks import CONV_RELU
from graph_examples.zoo.families.resnet import DEPTHS_50, ResNet
from graph_examples.zoo.variants import RAW_BGR


def unit(graph: Stream, name: str, filters: int, stride: int) -> None:
    main, shortcut, width = SubStream(graph), SubStream(graph), filters // 2
    main << CONV_RELU(f"{name}/conv1", width, 1)
    main << ConvolutionLayer(
        width, 3, stride=stride, pad="same", groups=32, bias=False, name=f"{name}/conv2/convolution"
    )
    main << ScaleLayer(name=f"{name}/conv2/Scale") << ActivationLayer(name=f"{name}/conv2/Relu")
    main << ConvolutionLayer(filters, 1, name=f"{name}/conv3/convolution")
    if main.shape != graph.shape:
        shortcut << ConvolutionLayer(
            filters, 1, stride=stride, bias=False, name=f"{name}/sc/convolution"
        )
        shortcut << ScaleLayer(name=f"{name}/sc/scale")
    (
        graph
        << EltwiseLayer(shortcut, main, name=f"{name}/add")
        << ActivationLayer(name=f"{name}/Relu")
    )


def build(graph: Stream) -> None:
    graph << ScaleLayer(name="bn_data/Scale") << CONV_RELU("conv0", 64, 7, stride=2, pad="same")
    graph << PoolingLayer("max", 3, stride=2, pad="same", name="pool0")
    for stage, depth in enumerate(DEPTHS_50, 1):
        for index in range(1, depth + 1):
            stride = 2 if stage > 1 and index == 1 else 1
            unit(graph, f"stage{stage}/unit{index}", 128 << stage, stride)
    graph << PoolingLayer("avg", name="pool1") << FlattenLayer(name="predictions/Reshape")


NETWORK = Network(
    name="resnext50",
    acl=Example(
        build,
        (3, 224, 224),
        RAW_BGR,
        "cnn_data/resnext50_model",
        FileNames(renames={"conv2_Scale": "bn2", "sc_scale": "sc_bn", "_Scale": ""}),
        task="features",
    ),
    timm=ResNet(width=128, groups=32).published("timm/resnext50_32x4d.a1h_in1k"),
)

if __name__ == "__main__":
    from graph_examples.cli import run_network

    run_network(NETWORK)
