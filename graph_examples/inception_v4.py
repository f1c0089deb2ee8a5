"""Inception v4 (Szegedy et al., 2016)."""

import itertools
from dataclasses import replace

from graph_examples.graph.layers import SoftmaxLayer, Stream
from graph_examples.zoo import Example, FileNames, Network, Published
from graph_examples.zoo.families.inception import (
    AVERAGE,
    COLUMN,
    MAXIMUM,
    ROW,
    SLIM_UNIT,
    TIMM_UNIT,
    ConvStep,
    Fork,
    Inception,
    Step,
    dense_head,
    halve,
    renamer,
)
from graph_examples.zoo.variants import PLUS_MINUS_ONE, Shapes, centred

SLIM_EXCEPTIONS = {"(Mixed_3a/.*)_1a": r"\1_0a", "((Max|Avg)Pool)_.*": r"\g<0>/\1"}
TIMM_EXCEPTIONS = {r"\.3\.branch1$": ".3.conv", r"\.5\.branch0$": ".5.conv"}


def features(net: Inception) -> None:
    modules = (f"features.{n}" for n in itertools.count())

    def mixed(name: str, *branches: list[Step]) -> None:
        net.mixed((f"Mixed_{name}", next(modules)), *branches)

    net.step(("Conv2d_1a_3x3", next(modules)), halve(32))
    net.step(("Conv2d_2a_3x3", next(modules)), ConvStep(32, 3, padded=False))
    net.step(("Conv2d_2b_3x3", next(modules)), ConvStep(64, 3))
    mixed("3a", [MAXIMUM], [halve(96)])
    shrink = ConvStep(96, 3, padded=False)
    mixed(
        "4a",
        [ConvStep(64), shrink],
        [ConvStep(64), ConvStep(64, ROW), ConvStep(64, COLUMN), shrink],
    )
    mixed("5a", [halve(192)], [MAXIMUM])
    for letter in "bcde":
        mixed(
            f"5{letter}",
            [ConvStep(96)],
            [ConvStep(64), ConvStep(96, 3)],
            [ConvStep(64), ConvStep(96, 3), ConvStep(96, 3)],
            [AVERAGE, ConvStep(96)],
        )
    mixed("6a", [halve(384)], [ConvStep(192), ConvStep(224, 3), halve(256)], [MAXIMUM])
    for letter in "bcdefgh":
        mixed(
            f"6{letter}",
            [ConvStep(384)],
            [ConvStep(192), ConvStep(224, ROW), ConvStep(256, COLUMN)],
            [
                ConvStep(192),
                ConvStep(192, COLUMN),
                ConvStep(224, ROW),
                ConvStep(224, COLUMN),
                ConvStep(256, ROW),
            ],
            [AVERAGE, ConvStep(128)],
        )
    mixed(
        "7a",
        [ConvStep(192), halve(192)],
        [ConvStep(256), ConvStep(256, ROW), ConvStep(320, COLUMN), halve(320)],
        [MAXIMUM],
    )
    for letter in "bcd":
        mixed(
            f"7{letter}",
            [ConvStep(256)],
            [ConvStep(384), Fork(256)],
            [ConvStep(384), ConvStep(448, (3, 1)), ConvStep(512, (1, 3)), Fork(256)],
            [AVERAGE, ConvStep(256)],
        )


def build(graph: Stream) -> None:
    features(
        Inception(graph, False, replace(SLIM_UNIT, conv="{}/Conv2D"), renamer(SLIM_EXCEPTIONS))
    )
    graph << dense_head("Logits/AvgPool_1a/AvgPool", "Logits/MatMul", 1001)
    graph << SoftmaxLayer(name="Logits/Predictions")


def build_timm(graph: Stream, _: Shapes) -> None:
    features(Inception(graph, True, TIMM_UNIT, renamer(TIMM_EXCEPTIONS)))


NETWORK = Network(
    name="inception_v4",
    acl=Example(
        build,
        (3, 299, 299),
        PLUS_MINUS_ONE,
        "cnn_data/inceptionv4_model",
        FileNames(renames={"MatMul": "Logits"}),
    ),
    timm=Published(
        build_timm,
        "timm/inception_v4.tf_in1k",
        architectures="inception_v4",
        classifier="last_linear",
        preprocessing=centred(crop=0.875),
        size=299,
    ),
)

if __name__ == "__main__":
    from graph_examples.cli import run_network

    run_network(NETWORK)
