"""MobileNetV3 (Howard et al., 2019), in timm's form: Large, or Small if the checkpoint is."""

from dataclasses import replace
from typing import NamedTuple

from graph_examples.graph.layers import (
    ActivationLayer,
    ConvolutionLayer,
    EltwiseLayer,
    FlattenLayer,
    PoolingLayer,
    Stream,
    SubStream,
)
from graph_examples.zoo import Network, Published
from graph_examples.zoo.blocks import TORCH, add_shortcut
from graph_examples.zoo.variants import Shapes, imagenet, width_of

RELU, HARD_SWISH = TORCH, replace(TORCH, function="hard_swish")


class Block(NamedTuple):
    """The channels inside, in the squeeze (0 for none) and at the end, and the depthwise window."""

    inner: int
    squeezed: int
    filters: int
    kernel: int
    stride: int = 1


LARGE = (
    [Block(16, 0, 16, 3)],
    [Block(64, 0, 24, 3, 2), Block(72, 0, 24, 3)],
    [Block(72, 24, 40, 5, 2), *[Block(120, 32, 40, 5)] * 2],
    [Block(240, 0, 80, 3, 2), Block(200, 0, 80, 3), *[Block(184, 0, 80, 3)] * 2],
    [Block(480, 120, 112, 3), Block(672, 168, 112, 3)],
    [Block(672, 168, 160, 5, 2), *[Block(960, 240, 160, 5)] * 2],
)
SMALL = (
    [Block(16, 8, 16, 3, 2)],
    [Block(72, 0, 24, 3, 2), Block(88, 0, 24, 3)],
    [Block(96, 24, 40, 5, 2), *[Block(240, 64, 40, 5)] * 2],
    [Block(120, 32, 48, 5), Block(144, 40, 48, 5)],
    [Block(288, 72, 96, 5, 2), *[Block(576, 144, 96, 5)] * 2],
)


def squeeze_and_excite(graph: Stream, name: str, squeezed: int) -> None:
    gate = SubStream(graph) << PoolingLayer("avg", name=f"{name}.mean")
    gate << ConvolutionLayer(squeezed, 1, name=f"{name}.conv_reduce")
    gate << ActivationLayer(name=f"{name}.act1")
    gate << ConvolutionLayer(graph.shape[1], 1, name=f"{name}.conv_expand")
    gate << ActivationLayer("linear", 1 / 6, 0.5, name=f"{name}.ramp")
    gate << ActivationLayer("clamp", 1, 0, name=f"{name}.gate")
    graph << EltwiseLayer(SubStream(graph), gate, "mul", name=name)


def build(graph: Stream, shapes: Shapes) -> None:
    """A checkpoint's shapes give the widths, which timm scales for the thinner models."""
    stages = SMALL if "blocks.5.0.conv.weight" in shapes else LARGE
    graph << HARD_SWISH("conv_stem", width_of(shapes, "conv_stem", 16), 3, stride=2, norm="bn1")
    for stage, blocks in enumerate(stages):
        conv = RELU if stage < len(stages) // 2 else HARD_SWISH
        for index, (inner, squeezed, filters, kernel, stride) in enumerate(blocks):
            name, block = f"blocks.{stage}.{index}", SubStream(graph)
            norms = iter([f"{name}.bn{i}" for i in (1, 2, 3)])
            inner = width_of(shapes, f"{name}.conv_dw", inner)
            if stage:
                block << conv(f"{name}.conv_pw", inner, 1, norm=next(norms))
            depthwise = f"{name}.conv_dw"
            block << conv(depthwise, inner, kernel, stride=stride, groups=inner, norm=next(norms))
            if squeezed:
                squeezed = width_of(shapes, f"{name}.se.conv_reduce", squeezed)
                squeeze_and_excite(block, f"{name}.se", squeezed)
            project = f"{name}.conv_pwl" if stage else f"{name}.conv_pw"
            filters = width_of(shapes, project, filters)
            block << conv(project, filters, 1, linear=True, norm=next(norms))
            if block.shape == graph.shape:
                add_shortcut(graph, block, f"{name}.add")
            else:
                graph << block
    last = f"blocks.{len(stages)}.0"
    graph << HARD_SWISH(
        f"{last}.conv", width_of(shapes, f"{last}.conv", 960), 1, norm=f"{last}.bn1"
    )
    graph << PoolingLayer("avg", name="global_pool")
    graph << ConvolutionLayer(width_of(shapes, "conv_head", 1280), 1, name="conv_head")
    graph << ActivationLayer("hard_swish", name="act2") << FlattenLayer()


NETWORK = Network(
    name="mobilenet_v3",
    timm=Published(
        build,
        "timm/mobilenetv3_large_100.ra_in1k",
        architectures=r"mobilenetv3_(large|small)_(050|075|100)",
        classifier="classifier",
        preprocessing=imagenet(crop=0.875),
    ),
)

if __name__ == "__main__":
    from graph_examples.cli import run_network

    run_network(NETWORK)
