"""timm's plain ResNet and ResNeXt, of any depth and width, and the stages of TensorFlow-Slim's."""

from collections.abc import Iterator
from dataclasses import dataclass

from graph_examples.graph.layers import (
    ActivationLayer,
    EltwiseLayer,
    PoolingLayer,
    Stream,
    SubStream,
)
from graph_examples.zoo.blocks import TORCH
from graph_examples.zoo.variants import Published, Shapes, imagenet

DEPTHS_50 = (3, 4, 6, 3)


@dataclass(frozen=True)
class ResNet:
    """A ResNet's shape. `width` counts the channels of the first stage's 3 × 3 convolutions."""

    depths: tuple[int, ...] = DEPTHS_50
    bottleneck: bool = True
    width: int = 64
    groups: int = 1

    def published(self, hub_id: str) -> Published:
        """Make the timm variant, which has this shape unless its checkpoint holds another."""
        return Published(
            lambda graph, shapes: (_of_checkpoint(shapes) or self).build(graph),
            hub_id,
            architectures=r"((wide|tv|ssl|swsl|ig)_)?resnex?t\d+(_\d+x\d+d|_2)?",
            classifier="fc",
            preprocessing=imagenet(crop=0.95),
        )

    def build(self, graph: Stream) -> None:
        graph << TORCH("conv1", 64, 7, stride=2, norm="bn1")
        graph << PoolingLayer("max", 3, stride=2, pad=1, name="maxpool")
        for stage, depth in enumerate(self.depths):
            for index in range(depth):
                stride = 2 if stage and not index else 1
                self._block(graph, f"layer{stage + 1}.{index}", 2**stage, stride)

    def _block(self, graph: Stream, name: str, growth: int, stride: int) -> None:
        width = self.width * growth
        filters = 256 * growth if self.bottleneck else width
        convs = (
            [(width, 1, 1, 1), (width, 3, stride, self.groups), (filters, 1, 1, 1)]
            if self.bottleneck
            else [(width, 3, stride, 1), (filters, 3, 1, 1)]
        )
        main, shortcut = SubStream(graph), SubStream(graph)
        for n, (count, kernel, step, groups) in enumerate(convs, 1):
            conv, norm, last = f"{name}.conv{n}", f"{name}.bn{n}", n == len(convs)
            main << TORCH(conv, count, kernel, stride=step, groups=groups, linear=last, norm=norm)
        if main.shape != graph.shape:
            conv, norm = f"{name}.downsample.0", f"{name}.downsample.1"
            shortcut << TORCH(conv, filters, 1, stride=stride, linear=True, norm=norm)
        graph << EltwiseLayer(shortcut, main, name=f"{name}.add")
        graph << ActivationLayer(name=f"{name}.act")


def _of_checkpoint(shapes: Shapes) -> ResNet | None:
    shape = shapes.get("layer1.0.conv2.weight", ())
    if len(shape) != 4 or min(shape) < 1 or shape[0] % shape[1]:
        return None
    depths = []
    for stage in (1, 2, 3, 4):
        blocks = {key.split(".")[1] for key in shapes if key.startswith(f"layer{stage}.")}
        depths.append(len(blocks) or 1)
    return ResNet(tuple(depths), "layer1.0.conv3.weight" in shapes, shape[0], shape[0] // shape[1])


def slim_units() -> Iterator[tuple[str, int, int]]:
    """Yield the name, width and stride of Slim's 50-layer units, which stride at a block's end."""
    for block, depth in enumerate(DEPTHS_50, 1):
        for unit in range(1, depth + 1):
            yield f"block{block}/unit{unit}", 32 << block, 2 if unit == depth and block < 4 else 1
