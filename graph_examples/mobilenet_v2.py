"""MobileNetV2 1.0 (Sandler et al., 2018)."""

from graph_examples.graph.layers import Stream, SubStream
from graph_examples.zoo import Example, Network, Published, Request
from graph_examples.zoo.blocks import add_shortcut, convolutional_head
from graph_examples.zoo.families.mobilenet import (
    SLIM_RELU6,
    SLIM_STEM,
    TORCH_RELU6,
    refuse_8bit_files,
)
from graph_examples.zoo.variants import PLUS_MINUS_ONE, Shapes, imagenet

FOLDER = "cnn_data/mobilenet_v2_1.0_224_model"
# Filters, repeats and first stride. All blocks but the first expand their input six times.
STAGES = ((16, 1, 1), (24, 2, 2), (32, 3, 2), (64, 4, 2), (96, 3, 1), (160, 3, 2), (320, 1, 1))
BLOCKS = [
    (f"blocks.{stage}.{index}", filters, 1 if index else stride)
    for stage, (filters, repeats, stride) in enumerate(STAGES)
    for index in range(repeats)
]


def build(graph: Stream) -> None:
    graph << SLIM_STEM("Conv", 32, 3, stride=2, pad="same")
    for n, (_, filters, stride) in enumerate(BLOCKS):
        name, block = f"expanded_conv_{n}" if n else "expanded_conv", SubStream(graph)
        if n:
            block << SLIM_RELU6(f"{name}/expand", 6 * graph.shape[1], 1)
        block << SLIM_RELU6.depthwise(f"{name}/depthwise/depthwise", stride, pad="same")
        block << SLIM_RELU6(f"{name}/project", filters, 1, linear=True)
        join(graph, block, f"{name}/add")
    graph << SLIM_STEM("Conv_1", 1280, 1)
    graph << convolutional_head("Logits/AvgPool", "Logits/Conv2d_1c_1x1", 1001, "Predictions/")


def build_timm(graph: Stream, _: Shapes) -> None:
    conv = TORCH_RELU6
    graph << conv("conv_stem", 32, 3, stride=2, norm="bn1")
    for n, (name, filters, stride) in enumerate(BLOCKS):
        block, norms = SubStream(graph), (f"{name}.bn{i}" for i in (1, 2, 3))
        if n:
            block << conv(f"{name}.conv_pw", 6 * graph.shape[1], 1, norm=next(norms))
        block << conv.depthwise(f"{name}.conv_dw", stride, norm=next(norms))
        project = f"{name}.conv_pwl" if n else f"{name}.conv_pw"
        block << conv(project, filters, 1, linear=True, norm=next(norms))
        join(graph, block, f"{name}.add")
    graph << conv("conv_head", 1280, 1, norm="bn2")


def join(graph: Stream, block: Stream, name: str) -> None:
    if block.shape == graph.shape:
        add_shortcut(graph, block, name)
    else:
        graph << block


def torchvision_modules() -> dict[str, str]:
    ends = {"0.0": "conv_stem", "0.1": "bn1", "18.0": "conv_head", "18.1": "bn2"}
    first = {"0.0": "conv_dw", "0.1": "bn1", "1": "conv_pw", "2": "bn2"}
    later = {
        "0.0": "conv_pw",
        "0.1": "bn1",
        "1.0": "conv_dw",
        "1.1": "bn2",
        "2": "conv_pwl",
        "3": "bn3",
    }
    modules = {f"features.{theirs}": ours for theirs, ours in ends.items()}
    for n, (name, _, _) in enumerate(BLOCKS, 1):
        for theirs, ours in (first if n == 1 else later).items():
            modules[f"features.{n}.conv.{theirs}"] = f"{name}.{ours}"
    return modules | {"classifier.1": "classifier"}


def example(request: Request) -> Example:
    refuse_8bit_files(request, FOLDER, "mobilenet_v2_1.0_224_quant.tflite")
    return Example(build, (3, 224, 224), PLUS_MINUS_ONE, FOLDER)


NETWORK = Network(
    name="mobilenet_v2",
    acl=example,
    timm=Published(
        build_timm,
        "timm/mobilenetv2_100.ra_in1k",
        architectures="mobilenetv2_100",
        classifier="classifier",
        preprocessing=imagenet(crop=0.875),
        aliases=torchvision_modules(),
    ),
)

if __name__ == "__main__":
    from graph_examples.cli import run_network

    run_network(NETWORK)
