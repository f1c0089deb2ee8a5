"""Inception-ResNet v1 (Szegedy et al., 2016) as FaceNet uses it: 128 features, no classes."""

from graph_examples.graph.layers import Stream
from graph_examples.zoo import Example, Network
from graph_examples.zoo.families.inception import (
    COLUMN,
    MAXIMUM,
    ROW,
    ConvStep,
    dense_head,
    halve,
    slim_resnet,
)
from graph_examples.zoo.variants import ZERO_TO_ONE

BLOCK_35 = (
    [ConvStep(32)],
    [ConvStep(32), ConvStep(32, 3)],
    [ConvStep(32), ConvStep(32, 3), ConvStep(32, 3)],
)
BLOCK_17 = [ConvStep(128)], [ConvStep(128), ConvStep(128, ROW), ConvStep(128, COLUMN)]
BLOCK_8 = [ConvStep(192)], [ConvStep(192), ConvStep(192, (1, 3)), ConvStep(192, (3, 1))]


def build(graph: Stream) -> None:
    net = slim_resnet(graph)
    net.stem(timm_name=str)
    net.step(("Conv2d_4b_3x3", ""), halve(256))
    for n in range(1, 6):
        net.residual((f"Repeat/block35_{n}", ""), 0.17, *BLOCK_35)
    net.mixed(
        ("Mixed_6a", ""), [halve(384)], [ConvStep(192), ConvStep(192, 3), halve(256)], [MAXIMUM]
    )
    for n in range(1, 11):
        net.residual((f"Repeat_1/block17_{n}", ""), 0.1, *BLOCK_17)
    net.mixed(
        ("Mixed_7a", ""),
        [ConvStep(256), halve(384)],
        [ConvStep(256), halve(256)],
        [ConvStep(256), ConvStep(256, 3), halve(256)],
        [MAXIMUM],
    )
    for n in range(1, 6):
        net.residual((f"Repeat_2/block8_{n}", ""), 0.2, *BLOCK_8)
    net.residual(("Block8", ""), None, *BLOCK_8)
    graph << dense_head("Logits/AvgPool_1a_8x8", "Logits/Logits", 128)


NETWORK = Network(
    name="inception_resnet_v1",
    acl=Example(
        build, (3, 512, 512), ZERO_TO_ONE, "cnn_data/inception_resnet_v1_model", task="features"
    ),
    extra_flags=frozenset({"image_width", "image_height"}),
)

if __name__ == "__main__":
    from graph_examples.cli import run_network

    run_network(NETWORK)
