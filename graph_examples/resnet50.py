"""ResNet-50 (He et al., 2015)."""

from graph_examples.graph.layers import (
    ActivationLayer,
    EltwiseLayer,
    PoolingLayer,
    Stream,
    SubStream,
)
from graph_examples.zoo import Example, FileNames, Network, Preprocessing
from graph_examples.zoo.blocks import Unit, convolutional_head
from graph_examples.zoo.families.resnet import ResNet, slim_units

conv = Unit(epsilon=1.001e-5)


def bottleneck(graph: Stream, name: str, width: int, stride: int) -> None:
    main, shortcut = SubStream(graph), SubStream(graph)
    main << conv(f"{name}/conv1", width, 1) << conv(f"{name}/conv2", width, 3, stride=stride)
    main << conv(f"{name}/conv3", 4 * width, 1, linear=True)
    if graph.shape[1] != 4 * width:
        shortcut << conv(f"{name}/shortcut", 4 * width, 1, linear=True)
    elif stride > 1:
        shortcut << PoolingLayer("max", 1, stride=stride, name=f"{name}/shortcut/MaxPool")
    (
        graph
        << EltwiseLayer(shortcut, main, name=f"{name}/add")
        << ActivationLayer(name=f"{name}/Relu")
    )


def build(graph: Stream) -> None:
    graph << conv("conv1", 64, 7, stride=2)
    graph << PoolingLayer("max", 3, stride=2, pad="same", name="pool1/MaxPool")
    for name, width, stride in slim_units():
        bottleneck(graph, f"{name}/bottleneck_v1", width, stride)
    graph << convolutional_head("pool5", "logits/convolution", 1000, "predictions/")


NETWORK = Network(
    name="resnet50",
    acl=Example(
        build,
        (3, 224, 224),
        Preprocessing(mean=(122.68, 116.67, 104.01)),
        "cnn_data/resnet50_model",
        FileNames(renames={"unit": "unit_"}),
    ),
    timm=ResNet().published("timm/resnet50.a1_in1k"),
)

if __name__ == "__main__":
    from graph_examples.cli import run_network

    run_network(NETWORK)
