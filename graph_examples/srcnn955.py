"""SRCNN 9-5-5 (Dong et al., 2015), which sharpens a picture that has already been enlarged."""

from graph_examples.graph.layers import Stream
from graph_examples.zoo import Example, Network
from graph_examples.zoo.blocks import CONV_RELU
from graph_examples.zoo.variants import PLUS_MINUS_ONE


def build(graph: Stream) -> None:
    graph << CONV_RELU("conv1", 64, 9) << CONV_RELU("conv2", 32, 5) << CONV_RELU("conv3", 3, 5)


NETWORK = Network(
    name="srcnn955",
    acl=Example(build, (3, 300, 300), PLUS_MINUS_ONE, task="image"),
    extra_flags=frozenset({"image_width", "image_height"}),
)

if __name__ == "__main__":
    from graph_examples.cli import run_network

    run_network(NETWORK)
