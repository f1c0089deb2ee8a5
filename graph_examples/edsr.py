"""EDSR (Lim et al., 2017), in 8 bits only. It doubles a picture's height and width."""

import numpy as np

from graph_examples.graph import Constant
from graph_examples.graph.layers import (
    ConstantLayer,
    ConvolutionLayer,
    DeconvolutionLayer,
    EltwiseLayer,
    Quantization,
    Stream,
    SubStream,
)
from graph_examples.graph.parameters import Parameter
from graph_examples.graph.tensor import TO_NCHW
from graph_examples.support.errors import NotApplicableError
from graph_examples.support.options import option_name
from graph_examples.zoo import Example, FileNames, Network, Request
from graph_examples.zoo.variants import RAW_BGR

Codes = tuple[float, int]  # A thousand times the scale, and the zero point.
# For each block: its weights, its convolution, the product and the sum.
BLOCKS = (
    ((0.39420536, 129), (7.344874, 185), (0.6341294, 174), (3.1092411, 95)),
    ((0.38527738, 132), (5.3337277, 117), (0.4965942, 122), (3.0700893, 96)),
    ((0.37896552, 132), (4.1997423, 132), (0.41339037, 130), (3.0263853, 94)),
    ((0.3944313, 129), (3.9775283, 142), (0.3943996, 141), (3.1013272, 98)),
    ((0.3788182, 129), (4.538808, 146), (0.4434213, 143), (3.1508398, 98)),
    ((0.39389267, 129), (4.0289084, 132), (0.40233828, 132), (3.097589, 94)),
    ((0.40187727, 132), (4.2186677, 125), (0.41950203, 125), (3.1553828, 92)),
    ((0.39844686, 129), (4.250136, 143), (0.4240135, 142), (3.1760605, 86)),
    ((0.38377836, 127), (4.2771557, 123), (0.4267302, 123), (3.215601, 86)),
    ((0.3706998, 129), (4.4503775, 129), (0.4448975, 129), (3.274277, 80)),
    ((0.36640544, 129), (3.6147104, 131), (0.36083892, 130), (3.188177, 81)),
    ((0.40296532, 131), (3.969003, 133), (0.3968806, 133), (3.2707711, 80)),
    ((0.4121286, 130), (4.366801, 110), (0.43659363, 110), (3.275056, 79)),
    ((0.38585532, 131), (4.386767, 139), (0.43856286, 139), (3.3287262, 78)),
    ((0.40307496, 127), (3.8069338, 130), (0.37829322, 130), (3.3590947, 77)),
    ((0.3703868, 125), (4.0091593, 130), (0.40082863, 130), (3.503124, 78)),
)
FILES = FileNames({"weights": "_FakeQuantWithMinMaxVars", "bias": "_Conv2D_bias"})


def codes(scale: float, zero_point: int) -> Quantization:
    return Quantization.per_tensor(scale / 1000, zero_point)


def stored_ohwi(graph: Stream, name: str, filters: int, kernel: int) -> Constant:
    shape = filters, kernel, kernel, graph.shape[1]
    return graph.parameter(Parameter(name, "weights", shape, np.dtype(np.uint8))).transpose(
        *TO_NCHW
    )


def conv(graph: Stream, name: str, filters: int, weights: Codes, output: Codes) -> Stream:
    return graph << ConvolutionLayer(
        filters,
        3,
        pad=1,
        weights=stored_ohwi(graph, name, filters, 3),
        weights_quantization=codes(*weights),
        quantization=codes(*output),
        name=name,
    )


def build(graph: Stream) -> None:
    first = SubStream(conv(graph, "pre_residual", 256, (0.43896108, 127), (3.3370566, 96)))
    for n, (weights, output, product, total) in enumerate(BLOCKS):
        mul = f"mul_{n}" if n else "mul"
        factor = SubStream(graph) << ConstantLayer(
            (1,), dtype=np.uint8, quantization=codes(0.39215686, 0), name=f"{mul}_y"
        )
        block = conv(SubStream(graph), f"block_{n}_1", 256, weights, output)
        block << EltwiseLayer(block, factor, "mul", quantization=codes(*product), name=mul)
        graph << EltwiseLayer(graph, block, quantization=codes(*total), name=f"add_{n}")
    conv(graph, "post_residual", 256, (0.3642463, 129), (5.168, 112))
    graph << EltwiseLayer(graph, first, quantization=codes(6.5071373, 89), name="add_16")
    conv(graph, "pre_upscale", 12, (0.45557617, 128), (5.013594, 26))
    graph << DeconvolutionLayer(
        3,
        2,
        stride=2,
        weights=stored_ohwi(graph, "upscale_net", 3, 2),
        bias=False,
        weights_quantization=codes(3.935332, 1),
        quantization=codes(4.990962, 26),
        name="upscale_net",
    )


def example(request: Request) -> Example:
    if request.data_type != "QASYMM8":
        raise NotApplicableError(
            f"edsr is an 8-bit model, and has no {request.data_type} form. "
            f"Use {option_name('data_type', 'QASYMM8')}."
        )
    return Example(
        build,
        (3, 640, 360),
        RAW_BGR,
        "cnn_data/edsr_model",
        lambda layer, role: FILES(layer, role) + ("_transposed" if layer == "upscale_net" else ""),
        task="image",
        quantization=codes(3.921569, 0),
    )


NETWORK = Network(
    name="edsr",
    acl=example,
    extra_flags=frozenset({"image_width", "image_height"}),
    default_type="QASYMM8",
)

if __name__ == "__main__":
    from graph_examples.cli import run_network

    run_network(NETWORK)
