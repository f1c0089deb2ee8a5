"""LeNet (LeCun et al., 1998), in Caffe's form, for four MNIST digits at a time."""

from graph_examples.graph.layers import (
    ActivationLayer,
    ConvolutionLayer,
    FullyConnectedLayer,
    PoolingLayer,
    SoftmaxLayer,
    Stream,
)
from graph_examples.zoo import Example, FileNames, Network
from graph_examples.zoo.npy_tree import CAFFE_SUFFIXES


def build(graph: Stream) -> None:
    graph << ConvolutionLayer(20, 5, name="conv1") << PoolingLayer("max", 2, stride=2, name="pool1")
    graph << ConvolutionLayer(50, 5, name="conv2") << PoolingLayer("max", 2, stride=2, name="pool2")
    graph << FullyConnectedLayer(500, name="ip1") << ActivationLayer(name="relu")
    graph << FullyConnectedLayer(10, name="ip2") << SoftmaxLayer(name="prob")


NETWORK = Network(
    name="lenet",
    acl=Example(
        build,
        (1, 28, 28),
        folder="cnn_data/lenet_model",
        files=FileNames(CAFFE_SUFFIXES),
        labels=tuple("0123456789"),
        batch=4,
    ),
)

if __name__ == "__main__":
    from graph_examples.cli import run_network

    run_network(NETWORK)
