"""The 12-layer residual network of DPED (Ignatov et al., 2017), which enhances photographs."""

from graph_examples.graph.layers import ActivationLayer, Stream, SubStream
from graph_examples.zoo import Example, Network
from graph_examples.zoo.blocks import CONV_RELU, Unit, add_shortcut
from graph_examples.zoo.variants import PLUS_MINUS_ONE

conv = Unit(epsilon=1.001e-5, bias=True)


def build(graph: Stream) -> None:
    graph << CONV_RELU("conv1", 64, 9)
    for n in (1, 2, 3, 4):
        block = SubStream(graph) << conv(f"block{n}/conv1", 64, 3) << conv(f"block{n}/conv2", 64, 3)
        add_shortcut(graph, block, f"block{n}/add")
    graph << CONV_RELU("conv10", 64, 3) << CONV_RELU("conv11", 64, 3)
    graph << CONV_RELU("conv12", 3, 9, linear=True) << ActivationLayer("tanh", name="conv12/Tanh")
    graph << ActivationLayer("linear", 0.58, 0.5, name="conv12/Linear")


NETWORK = Network(
    name="resnet12",
    acl=Example(build, (3, 128, 192), PLUS_MINUS_ONE, task="image"),
    extra_flags=frozenset({"image_width", "image_height"}),
)

if __name__ == "__main__":
    from graph_examples.cli import run_network

    run_network(NETWORK)
