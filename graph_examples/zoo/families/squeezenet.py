"""Builds both versions of SqueezeNet, which differ in their first layer and where they pool."""

from graph_examples.graph.layers import (
    ConcatLayer,
    FlattenLayer,
    PoolingLayer,
    SoftmaxLayer,
    Stream,
    SubStream,
)
from graph_examples.zoo.blocks import caffe_conv
from graph_examples.zoo.npy_tree import CAFFE_SUFFIXES, FileNames
from graph_examples.zoo.variants import CAFFE_BGR, Example


def _fire(graph: Stream, name: str, squeezed: int) -> None:
    graph << caffe_conv(f"{name}/squeeze1x1", squeezed, 1)
    branches = (
        SubStream(graph) << caffe_conv(f"{name}/expand{k}x{k}", 4 * squeezed, k) for k in (1, 3)
    )
    graph << ConcatLayer(*branches, name=f"{name}/concat")


def squeezenet(folder: str, size: int, filters: int, kernel: int, pool_after: set[int]) -> Example:
    def build(graph: Stream) -> None:
        graph << caffe_conv("conv1", filters, kernel, stride=2, pad=0)
        for n, squeezed in enumerate((16, 16, 32, 32, 48, 48, 64, 64), 2):
            if n - 1 in pool_after:
                graph << PoolingLayer("max", 3, stride=2, ceil=True, name=f"pool{n - 1}")
            _fire(graph, f"fire{n}", squeezed)
        graph << caffe_conv("conv10", 1000, 1) << PoolingLayer("avg", name="pool10")
        graph << FlattenLayer(name="flatten") << SoftmaxLayer(name="prob")

    return Example(build, (3, size, size), CAFFE_BGR, folder, FileNames(CAFFE_SUFFIXES))
