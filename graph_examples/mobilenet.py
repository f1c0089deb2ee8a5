"""MobileNet v1 (Howard et al., 2017): 1.0 at 224 pixels, 0.75 at 160, and the 8-bit model."""

from graph_examples.graph.layers import (
    ActivationLayer,
    ConvolutionLayer,
    DepthwiseConvolutionLayer,
    FlattenLayer,
    PoolingLayer,
    Quantization,
    SoftmaxLayer,
    Stream,
)
from graph_examples.zoo import Example, FileNames, Network, Published, Request
from graph_examples.zoo.blocks import convolutional_head
from graph_examples.zoo.families.mobilenet import SLIM_RELU6, SLIM_STEM, TORCH_RELU6, V1_BLOCKS
from graph_examples.zoo.variants import PLUS_MINUS_ONE, Shapes, centred

codes = Quantization.per_tensor
# The scale and zero point of each block's depthwise and pointwise weights.
WEIGHT_CODES = (
    ((0.29219913, 110), (0.03042095, 121)),
    ((0.40277284, 130), (0.015148181, 104)),
    ((0.0605373, 160), (0.013755458, 94)),
    ((0.016758077, 123), (0.007601847, 151)),
    ((0.04105527, 129), (0.006431614, 122)),
    ((0.013460793, 122), (0.0091712205, 109)),
    ((0.036934756, 132), (0.005300047, 140)),
    ((0.042609863, 94), (0.0049632853, 127)),
    ((0.02835886, 127), (0.007770896, 89)),
    ((0.024329448, 134), (0.0096586505, 99)),
    ((0.019366812, 106), (0.0054469937, 153)),
    ((0.007835595, 126), (0.00817923, 130)),
    ((0.12616928, 211), (0.018048152, 95)),
)
RELU6_CODES = codes(0.023528477)


def build(graph: Stream, width: float) -> None:
    graph << SLIM_STEM("Conv2d_0", int(32 * width), 3, stride=2, pad="same")
    for n, (filters, stride) in enumerate(V1_BLOCKS, 1):
        graph << SLIM_RELU6.depthwise(f"Conv2d_{n}_depthwise/depthwise", stride, pad="same")
        graph << SLIM_RELU6(f"Conv2d_{n}_pointwise", int(filters * width), 1)
    graph << convolutional_head("Logits/AvgPool_1a", "Logits/Conv2d_1c_1x1", 1001, "")


def build_8bit(graph: Stream) -> None:
    def relu6(
        conv: ConvolutionLayer | DepthwiseConvolutionLayer,
        name: str,
        weights: tuple[float, int],
        last: str = "",
    ) -> None:
        conv.name, conv.pad = name + last, "same"
        conv.weights_quantization, conv.quantization = codes(*weights), RELU6_CODES
        graph << conv << ActivationLayer("clamp", 6, name=f"{name}/Relu6")

    relu6(ConvolutionLayer(32, 3, stride=2), "Conv2d_0", (0.021826679, 151))
    for n, (filters, stride) in enumerate(V1_BLOCKS, 1):
        depthwise, pointwise = WEIGHT_CODES[n - 1]
        relu6(
            DepthwiseConvolutionLayer(3, stride=stride),
            f"Conv2d_{n}_depthwise",
            depthwise,
            "/depthwise",
        )
        relu6(ConvolutionLayer(filters, 1), f"Conv2d_{n}_pointwise", pointwise, "/Conv2D")
    graph << PoolingLayer("avg", name="Logits/AvgPool_1a")
    graph << ConvolutionLayer(
        1001,
        1,
        weights_quantization=codes(0.004986601, 74),
        quantization=codes(0.16609922, 66),
        name="Logits/Conv2d_1c_1x1",
    )
    graph << FlattenLayer(name="Reshape") << SoftmaxLayer(name="Softmax")


def build_timm(graph: Stream, _: Shapes) -> None:
    graph << TORCH_RELU6("conv_stem", 32, 3, stride=2, norm="bn1")
    stage, index = 0, -1
    for filters, stride in V1_BLOCKS:
        stage, index = (stage + 1, 0) if stride > 1 else (stage, index + 1)
        name = f"blocks.{stage}.{index}"
        graph << TORCH_RELU6.depthwise(f"{name}.conv_dw", stride, norm=f"{name}.bn1")
        graph << TORCH_RELU6(f"{name}.conv_pw", filters, 1, norm=f"{name}.bn2")


def example(request: Request) -> Example:
    """QASYMM8 with --data is the 8-bit model, unless only float weights are there to calibrate."""
    width, size, model = (0.75, 160, "075_160") if request.model_id else (1.0, 224, "1_224")
    floats, integers = f"cnn_data/mobilenet_v1_{model}_model", "cnn_data/mobilenet_qasymm8_model"
    only_floats = request.has_folder(floats) and not request.has_folder(integers)
    if request.data and request.data_type == "QASYMM8" and not only_floats:
        files = FileNames({"bias": "_bias"}, renames={"_depthwise_depthwise": "_depthwise"})
        return Example(
            build_8bit,
            (3, 224, 224),
            folder=integers,
            files=files,
            quantization=codes(1 / 128, 128),
        )
    return Example(lambda graph: build(graph, width), (3, size, size), PLUS_MINUS_ONE, floats)


NETWORK = Network(
    name="mobilenet",
    acl=example,
    timm=Published(
        build_timm,
        "timm/mobilenetv1_100.ra4_e3600_r224_in1k",
        architectures="mobilenetv1_100",
        classifier="classifier",
        preprocessing=centred(crop=0.875),
    ),
    extra_flags=frozenset({"model_id"}),
)

if __name__ == "__main__":
    from graph_examples.cli import run_network

    run_network(NETWORK)
