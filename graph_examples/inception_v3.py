"""Inception v3 (Szegedy et al., 2015)."""

import re
from dataclasses import replace

from graph_examples.graph.layers import Stream
from graph_examples.zoo import Example, FileNames, Network, Published
from graph_examples.zoo.blocks import convolutional_head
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
    halve,
    renamer,
)
from graph_examples.zoo.variants import PLUS_MINUS_ONE, Shapes, centred

SLIM_EXCEPTIONS = {
    "(5c/Branch_1/Conv2d)_0a": r"\1_0b",
    "(5c/Branch_1)/Conv2d_0b_5x5": r"\1/Conv_1_0c_5x5",
    "(6a/.*_1a)_3x3$": r"\1_1x1",
    "(7b/Branch_1/Conv2d)_0c": r"\1_0b",
    "(MaxPool.*)_1x1": r"\1_3x3",
    "((Max|Avg)Pool)_.*": r"\g<0>/\1",
}
TIMM_BRANCHES = {
    "5": ("1x1", "5x5", "3x3dbl", "_pool"),
    "6a": ("3x3", "3x3dbl", "_pool"),
    "6": ("1x1", "7x7", "7x7dbl", "_pool"),
    "7a": ("3x3", "7x7x3", "_pool"),
    "7": ("1x1", "3x3", "3x3dbl", "_pool"),
}


def features(net: Inception) -> None:
    def mixed(name: str, *branches: list[Step]) -> None:
        net.mixed((f"Mixed_{name}", f"Mixed_{name}"), *branches)

    net.stem(timm_name=str)
    net.step(("MaxPool_5a_3x3", "MaxPool_5a_3x3"), MAXIMUM)
    for name, pooled in (("5b", 32), ("5c", 64), ("5d", 64)):
        mixed(
            name,
            [ConvStep(64)],
            [ConvStep(48), ConvStep(64, 5)],
            [ConvStep(64), ConvStep(96, 3), ConvStep(96, 3)],
            [AVERAGE, ConvStep(pooled)],
        )
    mixed("6a", [halve(384)], [ConvStep(64), ConvStep(96, 3), halve(96)], [MAXIMUM])
    for name, n in (("6b", 128), ("6c", 160), ("6d", 160), ("6e", 192)):
        mixed(
            name,
            [ConvStep(192)],
            [ConvStep(n), ConvStep(n, ROW), ConvStep(192, COLUMN)],
            [
                ConvStep(n),
                ConvStep(n, COLUMN),
                ConvStep(n, ROW),
                ConvStep(n, COLUMN),
                ConvStep(192, ROW),
            ],
            [AVERAGE, ConvStep(192)],
        )
    mixed(
        "7a",
        [ConvStep(192), halve(320)],
        [ConvStep(192), ConvStep(192, ROW), ConvStep(192, COLUMN), halve(192)],
        [MAXIMUM],
    )
    for name in ("7b", "7c"):
        mixed(
            name,
            [ConvStep(320)],
            [ConvStep(384), Fork(384)],
            [ConvStep(448), ConvStep(384, 3), Fork(384)],
            [AVERAGE, ConvStep(192)],
        )


def build(graph: Stream) -> None:
    unit = replace(SLIM_UNIT, norm="{}/BatchNorm/batchnorm")
    features(Inception(graph, False, unit, renamer(SLIM_EXCEPTIONS)))
    graph << convolutional_head(
        "Logits/AvgPool_1a_8x8/AvgPool", "Logits/Conv2d_1c_1x1/convolution", 1001, "Predictions/"
    )


def timm_name(positional: str) -> str:
    """Mixed_5b.branch1.0 is Mixed_5b.branch5x5_1, and so on."""
    found = re.fullmatch(r"Mixed_(..)\.branch(\d)[._]?(\d?)([ab]?)", positional)
    if not found:
        return positional
    module, branch, index, side = found.groups()
    label = (TIMM_BRANCHES.get(module) or TIMM_BRANCHES[module[0]])[int(branch)]
    if label == "_pool":
        return f"Mixed_{module}.branch_pool" if index == "1" else f"Mixed_{module}.pool"
    return f"Mixed_{module}.branch{label}" + (index and f"_{int(index) + 1}{side}")


def build_timm(graph: Stream, _: Shapes) -> None:
    features(Inception(graph, True, TIMM_UNIT, timm_name, exclude_padding=False))


NETWORK = Network(
    name="inception_v3",
    acl=Example(
        build,
        (3, 299, 299),
        PLUS_MINUS_ONE,
        "cnn_data/inceptionv3_model",
        FileNames(renames={"_batchnorm": ""}),
    ),
    timm=Published(
        build_timm,
        "timm/inception_v3.tv_in1k",
        architectures=r"((tf|adv|gluon)_)?inception_v3",
        classifier="fc",
        preprocessing=centred(crop=0.875),
        size=299,
    ),
)

if __name__ == "__main__":
    from graph_examples.cli import run_network

    run_network(NETWORK)
