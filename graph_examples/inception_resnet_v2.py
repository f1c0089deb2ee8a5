"""Inception-ResNet v2 (Szegedy et al., 2016)."""

from graph_examples.graph.layers import SoftmaxLayer, Stream
from graph_examples.zoo import Example, Network, Published
from graph_examples.zoo.families.inception import (
    AVERAGE,
    COLUMN,
    MAXIMUM,
    ROW,
    TIMM_UNIT,
    ConvStep,
    Inception,
    dense_head,
    halve,
    slim_resnet,
)
from graph_examples.zoo.variants import ZERO_TO_ONE, Shapes, centred

BLOCK_35 = (
    [ConvStep(32)],
    [ConvStep(32), ConvStep(32, 3)],
    [ConvStep(32), ConvStep(48, 3), ConvStep(64, 3)],
)
BLOCK_17 = [ConvStep(192)], [ConvStep(128), ConvStep(160, ROW), ConvStep(192, COLUMN)]
BLOCK_8 = [ConvStep(192)], [ConvStep(192), ConvStep(224, (1, 3)), ConvStep(256, (3, 1))]


def features(net: Inception) -> None:
    net.stem(timm_name=lambda name: name.lower().rpartition("_")[0])
    net.step(("MaxPool_5a_3x3", "maxpool_5a"), MAXIMUM)
    net.mixed(
        ("Mixed_5b", "mixed_5b"),
        [ConvStep(96)],
        [ConvStep(48), ConvStep(64, 5)],
        [ConvStep(64), ConvStep(96, 3), ConvStep(96, 3)],
        [AVERAGE, ConvStep(64)],
    )
    for n in range(10):
        net.residual((f"Repeat/block35_{n + 1}", f"repeat.{n}"), 0.17, *BLOCK_35)
    net.mixed(
        ("Mixed_6a", "mixed_6a"),
        [halve(384)],
        [ConvStep(256), ConvStep(256, 3), halve(384)],
        [MAXIMUM],
    )
    for n in range(20):
        net.residual((f"Repeat_1/block17_{n + 1}", f"repeat_1.{n}"), 0.1, *BLOCK_17)
    net.mixed(
        ("Mixed_7a", "mixed_7a"),
        [ConvStep(256), halve(384)],
        [ConvStep(256), halve(288)],
        [ConvStep(256), ConvStep(288, 3), halve(320)],
        [MAXIMUM],
    )
    for n in range(9):
        net.residual((f"Repeat_2/block8_{n + 1}", f"repeat_2.{n}"), 0.2, *BLOCK_8)
    net.residual(("Block8", "block8"), None, *BLOCK_8)
    net.step(("Conv2d_7b_1x1", "conv2d_7b"), ConvStep(1536))


def build(graph: Stream) -> None:
    features(slim_resnet(graph))
    graph << dense_head("Logits/AvgPool_1a_8x8", "Logits/Logits", 1001)
    graph << SoftmaxLayer(name="Logits/Predictions")


def build_timm(graph: Stream, _: Shapes) -> None:
    features(Inception(graph, True, TIMM_UNIT))


NETWORK = Network(
    name="inception_resnet_v2",
    acl=Example(build, (3, 299, 299), ZERO_TO_ONE, "cnn_data/inception_resnet_v2_model"),
    timm=Published(
        build_timm,
        "timm/inception_resnet_v2.tf_in1k",
        architectures="(ens_adv_)?inception_resnet_v2",
        classifier="classif",
        preprocessing=centred(crop=0.8975),
        size=299,
    ),
)

if __name__ == "__main__":
    from graph_examples.cli import run_network

    run_network(NETWORK)
