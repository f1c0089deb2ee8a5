"""Small seeded classifiers as TFLite files, with the layers of the public TinyML models."""

from functools import cache

import graph_examples as ge
from graph_examples import layers
from graph_examples.formats.tflite.write import to_tflite
from graph_examples.quantize import to_int8
from tests.formats.oracles import random_feed


def _separable(graph):
    graph << layers.ConvolutionLayer(8, (5, 3), stride=2, pad="same", name="stem")
    for n in (1, 2):
        graph << layers.ActivationLayer("relu")
        graph << layers.DepthwiseConvolutionLayer(3, stride=n, pad="same", name=f"depthwise{n}")
        graph << layers.ActivationLayer("clamp") << layers.ConvolutionLayer(16, 1, name=f"mix{n}")


def _residual(graph):
    graph << layers.ConvolutionLayer(8, 3, pad=1, name="stem") << layers.PoolingLayer("max", 2)
    for n in (1, 2):
        branch = ge.SubStream(graph) << layers.ConvolutionLayer(8, 3, pad=1, name=f"block{n}")
        graph << layers.EltwiseLayer(graph, branch, "add") << layers.ActivationLayer("relu")


BODIES = {"separable": _separable, "residual": _residual}


@cache
def small_model(name, dtype):
    """The file's content. An int8 model takes and gives codes."""

    def build(graph):
        BODIES[name](graph)
        graph << layers.PoolingLayer("avg") << layers.FullyConnectedLayer(6, name="logits")
        graph << layers.SoftmaxLayer()

    network = ge.Network(name=name, acl=ge.Example(build, (3, 14, 11), None))
    graph = ge.load(network, weights="random").graph
    if dtype == "int8":
        graph = to_int8(graph, [random_feed(graph)], signed=True, io_type=dtype)
    return to_tflite(graph)
