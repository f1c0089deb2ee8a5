"""AlexNet (Krizhevsky et al., 2012), in Caffe's form."""

from graph_examples.graph.layers import (
    ActivationLayer,
    ConvolutionLayer,
    FullyConnectedLayer,
    NormalizationLayer,
    PoolingLayer,
    SoftmaxLayer,
    Stream,
)
from graph_examples.zoo import Example, FileNames, Network
from graph_examples.zoo.npy_tree import CAFFE_SUFFIXES
from graph_examples.zoo.variants import CAFFE_BGR

# Filters, kernel, stride, pad and groups.
CONVOLUTIONS = (
    (96, 11, 4, 0, 1),
    (256, 5, 1, 2, 2),
    (384, 3, 1, 1, 1),
    (384, 3, 1, 1, 2),
    (256, 3, 1, 1, 2),
)


def build(graph: Stream) -> None:
    for n, (filters, kernel, stride, pad, groups) in enumerate(CONVOLUTIONS, 1):
        graph << ConvolutionLayer(
            filters, kernel, stride=stride, pad=pad, groups=groups, name=f"conv{n}"
        )
        graph << ActivationLayer(name=f"relu{n}")
        if n in (1, 2):
            graph << NormalizationLayer(name=f"norm{n}")
        if n in (1, 2, 5):
            graph << PoolingLayer("max", 3, stride=2, name=f"pool{n}")
    graph << FullyConnectedLayer(4096, name="fc6") << ActivationLayer(name="relu6")
    graph << FullyConnectedLayer(4096, name="fc7") << ActivationLayer(name="relu7")
    graph << FullyConnectedLayer(1000, name="fc8") << SoftmaxLayer(name="prob")


NETWORK = Network(
    name="alexnet",
    acl=Example(
        build, (3, 227, 227), CAFFE_BGR, "cnn_data/alexnet_model", FileNames(CAFFE_SUFFIXES)
    ),
)

if __name__ == "__main__":
    from graph_examples.cli import run_network

    run_network(NETWORK)
