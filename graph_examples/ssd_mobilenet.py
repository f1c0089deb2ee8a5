"""SSD (Liu et al., 2016) on MobileNet v1, for the 20 classes of PASCAL VOC."""

from dataclasses import replace

from graph_examples.graph.layers import (
    ConcatLayer,
    ConvolutionLayer,
    DetectionOutputLayer,
    FlattenLayer,
    PermuteLayer,
    PriorBoxLayer,
    ReshapeLayer,
    SoftmaxLayer,
    Stream,
    SubStream,
)
from graph_examples.zoo import Example, FileNames, Network, Preprocessing, Request
from graph_examples.zoo.blocks import Unit
from graph_examples.zoo.families.mobilenet import V1_BLOCKS, refuse_8bit_files

VOC = (
    "background", "aeroplane", "bicycle", "bird", "boat", "bottle", "bus", "car", "cat", "chair",
    "cow", "diningtable", "dog", "horse", "motorbike", "person", "pottedplant", "sheep", "sofa",
    "train", "tvmonitor",
)  # fmt: skip
FOLDER = "cnn_data/ssd_mobilenet_model"
FILES = FileNames(
    {
        "weights": "_w",
        "bias": "_b",
        "mean": "_bn_mean",
        "variance": "_bn_var",
        "gamma": "_scale_w",
        "beta": "_scale_b",
    },
    renames={"_pw|_bn|_conv": ""},
)
# The maps that predict boxes: the least and greatest box in pixels, and the aspect ratios.
MAPS = {
    "conv11": (60, None, (2,)),
    "conv13": (105, 150, (2, 3)),
    "conv14_2": (150, 195, (2, 3)),
    "conv15_2": (195, 240, (2, 3)),
    "conv16_2": (240, 285, (2, 3)),
    "conv17_2": (285, 300, (2, 3)),
}
conv = Unit(conv="{}", norm="{}/bn", activation="{}/relu")
extra = replace(conv, conv="{}/conv")


def feature_maps(graph: Stream) -> dict[str, Stream]:
    maps: dict[str, Stream] = {}
    graph << conv("conv0", 32, 3, stride=2)
    for n, (filters, stride) in enumerate(V1_BLOCKS, 1):
        graph << conv.depthwise(f"conv{n}/dw", stride) << conv(f"conv{n}/pw", filters, 1)
        maps[f"conv{n}"] = SubStream(graph)
    for n, filters in enumerate((512, 256, 256, 128), 14):
        graph << extra(f"conv{n}_1", filters // 2, 1) << extra(f"conv{n}_2", filters, 3, stride=2)
        maps[f"conv{n}_2"] = SubStream(graph)
    return maps


def head(features: Stream, name: str, filters: int) -> Stream:
    branch = SubStream(features) << ConvolutionLayer(filters, 1, name=f"{name}/conv")
    return (
        branch
        << PermuteLayer((0, 2, 3, 1), name=f"{name}/perm")
        << FlattenLayer(name=f"{name}/flat")
    )


def build(graph: Stream, keep: int) -> None:
    image = SubStream(graph)
    maps, offsets, logits, boxes = feature_maps(graph), [], [], []
    for name, (least, most, ratios) in MAPS.items():
        count = (2 if most else 1) + 2 * len(ratios)
        offsets.append(head(maps[name], f"{name}_mbox_loc", 4 * count))
        logits.append(head(maps[name], f"{name}_mbox_conf", len(VOC) * count))
        boxes.append(
            maps[name]
            << PriorBoxLayer(image, least, most, aspect_ratios=ratios, name=f"{name}/priorbox")
        )
    priors = SubStream(graph) << ConcatLayer(*boxes, name="mbox_priorbox")
    scores = SubStream(graph) << ConcatLayer(*logits, name="mbox_conf")
    scores << ReshapeLayer((graph.shape[0], -1, len(VOC)), name="mbox_conf/reshape")
    scores << SoftmaxLayer(name="mbox_conf/softmax") << FlattenLayer(name="mbox_conf/flat")
    graph << ConcatLayer(*offsets, name="mbox_loc")
    graph << DetectionOutputLayer(scores, priors, len(VOC), keep_top_k=keep, name="detections")


def example(request: Request) -> Example:
    refuse_8bit_files(request, FOLDER, "coco_ssd_mobilenet_v1_1.0_quant's detect.tflite")
    return Example(
        lambda graph: build(graph, request.topk),
        (3, 300, 300),
        Preprocessing(bgr=True, mean=(127.5,), deviation=(1 / 0.007843,)),
        FOLDER,
        FILES,
        task="ssd",
        labels=VOC,
    )


NETWORK = Network(name="ssd_mobilenet", acl=example, extra_flags=frozenset({"topk"}))

if __name__ == "__main__":
    from graph_examples.cli import run_network

    run_network(NETWORK)
