"""VDSR (Kim et al., 2016), which sharpens the luminance of an enlarged picture."""

from graph_examples.graph.layers import Stream, SubStream
from graph_examples.zoo import Example, FileNames, Network
from graph_examples.zoo.blocks import add_shortcut
from graph_examples.zoo.families.vgg import conv
from graph_examples.zoo.npy_tree import CAFFE_SUFFIXES
from graph_examples.zoo.variants import PLUS_MINUS_ONE


def build(graph: Stream) -> None:
    detail = SubStream(graph)
    for n in range(19):
        detail << conv(f"conv{n}", 64, 3)
    add_shortcut(graph, detail << conv("conv20", 1, 3), "add")


NETWORK = Network(
    name="vgg_vdsr",
    acl=Example(
        build,
        (1, 192, 192),
        PLUS_MINUS_ONE,
        files=FileNames(CAFFE_SUFFIXES),
        task="image",
        output_range=(-1.0, 1.0),
    ),
    extra_flags=frozenset({"image_width", "image_height"}),
)

if __name__ == "__main__":
    from graph_examples.cli import run_network

    run_network(NETWORK)
