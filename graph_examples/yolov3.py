"""YOLOv3 (Redmon and Farhadi, 2018), for COCO's 80 classes. It has three heads, coarsest first."""

import itertools

from graph_examples.graph.layers import (
    ConcatLayer,
    ConvolutionLayer,
    Layer,
    OutputLayer,
    Stream,
    SubStream,
    UpsampleLayer,
    YOLOLayer,
)
from graph_examples.zoo import Example, FileNames, Network
from graph_examples.zoo.blocks import Unit, add_shortcut
from graph_examples.zoo.variants import ZERO_TO_ONE

COCO = (
    "person", "bicycle", "car", "motorcycle", "airplane", "bus", "train", "truck", "boat",
    "traffic light", "fire hydrant", "stop sign", "parking meter", "bench", "bird", "cat", "dog",
    "horse", "sheep", "cow", "elephant", "bear", "zebra", "giraffe", "backpack", "umbrella",
    "handbag", "tie", "suitcase", "frisbee", "skis", "snowboard", "sports ball", "kite",
    "baseball bat", "baseball glove", "skateboard", "surfboard", "tennis racket", "bottle",
    "wine glass", "cup", "fork", "knife", "spoon", "bowl", "banana", "apple", "sandwich", "orange",
    "broccoli", "carrot", "hot dog", "pizza", "donut", "cake", "chair", "couch", "potted plant",
    "bed", "dining table", "toilet", "tv", "laptop", "mouse", "remote", "keyboard", "cell phone",
    "microwave", "oven", "toaster", "sink", "refrigerator", "book", "clock", "vase", "scissors",
    "teddy bear", "hair drier", "toothbrush",
)  # fmt: skip
DARKNET_53 = ((64, 1), (128, 2), (256, 8), (512, 8), (1024, 4))  # Filters and residual blocks.
ANCHORS_PER_CELL = 3
unit = Unit(conv="{}", activation="{}/LeakyRelu", epsilon=1e-6, function="leaky_relu", a=0.1)


def build(graph: Stream) -> None:
    convs, norms = itertools.count(1), itertools.count(1)  # Keras numbers the two apart.

    def conv(filters: int, kernel: int, stride: int = 1) -> list[Layer]:
        norm = f"batch_normalization_{next(norms)}"
        return unit(f"conv2d_{next(convs)}", filters, kernel, stride=stride, norm=norm)

    graph << conv(32, 3)
    stages = {}
    for filters, blocks in DARKNET_53:
        graph << conv(filters, 3, stride=2)
        for _ in range(blocks):
            down, up = conv(filters // 2, 1), conv(filters, 3)
            name = f"add_{down[0].name}_{up[0].name}".replace("conv2d_", "")
            add_shortcut(graph, SubStream(graph) << down << up, name)
        stages[filters] = SubStream(graph)
    for n, filters in enumerate((512, 256, 128), 1):
        if n > 1:
            graph << conv(filters, 1) << UpsampleLayer(name=f"Upsample{n - 1}")
            graph << ConcatLayer(graph, stages[2 * filters], name=f"Route{n - 1}")
        for _ in range(2):
            graph << conv(filters, 1) << conv(2 * filters, 3)
        head = SubStream(graph << conv(filters, 1)) << conv(2 * filters, 3)
        head << ConvolutionLayer(
            ANCHORS_PER_CELL * (len(COCO) + 5), 1, name=f"conv2d_{next(convs)}"
        )
        head << YOLOLayer(len(COCO), name=f"Yolo{n}") << OutputLayer(name=f"output{n}")


NETWORK = Network(
    name="yolov3",
    acl=Example(
        build,
        (3, 608, 608),
        ZERO_TO_ONE,
        "cnn_data/yolov3_model",
        FileNames({"weights": "_w", "bias": "_b", "mean": "_mean", "variance": "_var"}),
        task="yolo",
        labels=COCO,
    ),
)

if __name__ == "__main__":
    from graph_examples.cli import run_network

    run_network(NETWORK)
