"""ConvNeXt (Liu et al., 2022), in timm's form: Tiny, or the size of the checkpoint."""

from graph_examples.graph.layers import (
    ActivationLayer,
    ConvolutionLayer,
    DepthwiseConvolutionLayer,
    FlattenLayer,
    LayerNormLayer,
    PoolingLayer,
    ScaleLayer,
    Stream,
    SubStream,
)
from graph_examples.zoo import Network, Published
from graph_examples.zoo.blocks import add_shortcut
from graph_examples.zoo.variants import Shapes, depth_of, imagenet, width_of

TINY = ((96, 3), (192, 3), (384, 9), (768, 3))  # Each stage's width and depth.
EPSILON = 1e-6


def block(graph: Stream, name: str) -> None:
    branch, width = SubStream(graph), graph.shape[1]
    branch << DepthwiseConvolutionLayer(7, pad=3, name=f"{name}.conv_dw")
    branch << LayerNormLayer(EPSILON, name=f"{name}.norm")
    branch << ConvolutionLayer(4 * width, 1, name=f"{name}.mlp.fc1")
    branch << ActivationLayer("gelu", name=f"{name}.mlp.act")
    branch << ConvolutionLayer(width, 1, name=f"{name}.mlp.fc2")
    add_shortcut(graph, branch << ScaleLayer(shift=False, name=name), f"{name}.add")


def build(graph: Stream, shapes: Shapes) -> None:
    for index, (width, depth) in enumerate(TINY):
        stage = f"stages.{index}"
        width = width_of(shapes, f"{stage}.blocks.0.conv_dw", width)
        if index:
            graph << LayerNormLayer(EPSILON, name=f"{stage}.downsample.0")
            graph << ConvolutionLayer(width, 2, stride=2, name=f"{stage}.downsample.1")
        else:
            graph << ConvolutionLayer(width, 4, stride=4, name="stem.0")
            graph << LayerNormLayer(EPSILON, name="stem.1")
        for place in range(depth_of(shapes, f"{stage}.blocks", depth)):
            block(graph, f"{stage}.blocks.{place}")
    graph << PoolingLayer("avg", name="head.global_pool")
    graph << LayerNormLayer(EPSILON, name="head.norm") << FlattenLayer()


NETWORK = Network(
    name="convnext",
    timm=Published(
        build,
        "timm/convnext_tiny.in12k_ft_in1k",
        architectures=r"convnext_(atto|femto|pico|nano|tiny|small|base|x?large)",
        classifier="head.fc",
        preprocessing=imagenet(crop=0.95),
    ),
)

if __name__ == "__main__":
    from graph_examples.cli import run_network

    run_network(NETWORK)
