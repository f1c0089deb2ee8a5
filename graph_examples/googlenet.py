"""GoogLeNet (Szegedy et al., 2014), in Caffe's form."""

from graph_examples.graph.layers import (
    ActivationLayer,
    ConcatLayer,
    ConvolutionLayer,
    FullyConnectedLayer,
    NormalizationLayer,
    PoolingLayer,
    SoftmaxLayer,
    Stream,
    SubStream,
)
from graph_examples.zoo import Example, FileNames, Network
from graph_examples.zoo.blocks import caffe_conv as conv
from graph_examples.zoo.npy_tree import CAFFE_SUFFIXES
from graph_examples.zoo.variants import CAFFE_BGR

# Filters of 1×1, 3×3 reduce, 3×3, 5×5 reduce, 5×5 and the pool's projection.
MODULES = {
    "3a": (64, 96, 128, 16, 32, 32),
    "3b": (128, 128, 192, 32, 96, 64),
    "4a": (192, 96, 208, 16, 48, 64),
    "4b": (160, 112, 224, 24, 64, 64),
    "4c": (128, 128, 256, 24, 64, 64),
    "4d": (112, 144, 288, 32, 64, 64),
    "4e": (256, 160, 320, 32, 128, 128),
    "5a": (256, 160, 320, 32, 128, 128),
    "5b": (384, 192, 384, 48, 128, 128),
}


def pool(stage: int) -> PoolingLayer:
    return PoolingLayer("max", 3, stride=2, ceil=True, name=f"pool{stage}/3x3_s2")


def inception(graph: Stream, name: str, filters: tuple[int, ...]) -> None:
    one, reduce3, three, reduce5, five, projection = filters
    a, b, c, d = (SubStream(graph) for _ in range(4))
    a << conv(f"{name}/1x1", one, 1)
    b << conv(f"{name}/3x3_reduce", reduce3, 1) << conv(f"{name}/3x3", three, 3)
    c << conv(f"{name}/5x5_reduce", reduce5, 1) << conv(f"{name}/5x5", five, 5)
    (
        d
        << PoolingLayer("max", 3, pad=1, name=f"{name}/pool")
        << conv(f"{name}/pool_proj", projection, 1)
    )
    graph << ConcatLayer(a, b, c, d, name=f"{name}/concat")


def build(graph: Stream) -> None:
    graph << ConvolutionLayer(64, 7, stride=2, pad=3, name="conv1/7x7_s2")
    graph << ActivationLayer(name="conv1/relu_7x7")
    graph << pool(1) << NormalizationLayer(name="pool1/norm1")
    graph << conv("conv2/3x3_reduce", 64, 1) << conv("conv2/3x3", 192, 3)
    graph << NormalizationLayer(name="conv2/norm2")
    for module, filters in MODULES.items():
        if module.endswith("a"):
            graph << pool(int(module[0]) - 1)
        inception(graph, f"inception_{module}", filters)
    graph << PoolingLayer("avg", name="pool5/7x7_s1")
    graph << FullyConnectedLayer(1000, name="loss3/classifier") << SoftmaxLayer(name="prob")


NETWORK = Network(
    name="googlenet",
    acl=Example(
        build,
        (3, 224, 224),
        CAFFE_BGR,
        "cnn_data/googlenet_model",
        FileNames(CAFFE_SUFFIXES, renames={"^(conv.|inception_..|loss3)": r"\1/\1"}),
    ),
)

if __name__ == "__main__":
    from graph_examples.cli import run_network

    run_network(NETWORK)
