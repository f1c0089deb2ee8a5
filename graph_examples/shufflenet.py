"""ShuffleNet 1× with four groups (Zhang et al., 2017)."""

from dataclasses import replace

from graph_examples.graph.layers import (
    ActivationLayer,
    ChannelShuffleLayer,
    ConcatLayer,
    FlattenLayer,
    FullyConnectedLayer,
    PoolingLayer,
    SoftmaxLayer,
    Stream,
    SubStream,
)
from graph_examples.zoo import Example, FileNames, Network
from graph_examples.zoo.blocks import Unit, add_shortcut
from graph_examples.zoo.variants import ZERO_TO_ONE

GROUPS = 4
CHANNELS = [136] * 4 + [272] * 8 + [544] * 4  # After each unit. Those that widen also stride.
FILES = FileNames(
    {
        "weights": "_w_0",
        "bias": "_b_0",
        "mean": "_bn_rm_0",
        "variance": "_bn_riv_0",
        "gamma": "_bn_s_0",
        "beta": "_bn_b_0",
    },
    renames={r"^unit\d+_|_BatchNorm|_depthwise": "", "Conv1": "conv3_0", "predictions_FC": "pred"},
)
conv = Unit()


def unit(graph: Stream, n: int, channels: int) -> None:
    name, added = f"unit{n}", channels - graph.shape[1]
    filters, stride = (added, 2) if added else (channels, 1)
    main = SubStream(graph) << conv(f"{name}/gconv1_{2 * n}", filters, 1, groups=GROUPS)
    main << ChannelShuffleLayer(GROUPS, name=f"{name}/shuffle_0/ChannelShufle")
    main << conv.depthwise(f"{name}/gconv3_{n}/depthwise", stride, linear=True)
    main << conv(f"{name}/gconv1_{2 * n + 1}", filters, 1, groups=GROUPS, linear=True)
    if added:
        pool = PoolingLayer("avg", 3, stride=2, pad=1, name=f"{name}/pool_1/AveragePool")
        graph << ConcatLayer(main, SubStream(graph) << pool, name=f"{name}/Concat")
    else:
        add_shortcut(graph, main, f"{name}/Add")
    graph << ActivationLayer(name=f"{name}/Relu")


def build(graph: Stream) -> None:
    graph << replace(conv, bias=True)("Conv1", 24, 3, stride=2)
    graph << PoolingLayer("max", 3, stride=2, pad=1, name="pool1/MaxPool")
    for n, channels in enumerate(CHANNELS):
        unit(graph, n, channels)
    (
        graph
        << PoolingLayer("avg", name="predictions/AvgPool")
        << FlattenLayer(name="predictions/Reshape")
    )
    (
        graph
        << FullyConnectedLayer(1000, name="predictions/FC")
        << SoftmaxLayer(name="predictions/Softmax")
    )


NETWORK = Network(
    name="shufflenet",
    acl=Example(build, (3, 224, 224), ZERO_TO_ONE, "cnn_data/shufflenet_model", FILES),
)

if __name__ == "__main__":
    from graph_examples.cli import run_network

    run_network(NETWORK)
