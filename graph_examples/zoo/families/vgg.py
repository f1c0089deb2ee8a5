"""VGG (Simonyan and Zisserman, 2014), by the number of convolutions in each stage."""

import itertools
from dataclasses import replace

from graph_examples.graph.layers import (
    ActivationLayer,
    FullyConnectedLayer,
    PoolingLayer,
    SoftmaxLayer,
    Stream,
)
from graph_examples.model.description import Preprocessing
from graph_examples.zoo.blocks import Unit
from graph_examples.zoo.network import Network
from graph_examples.zoo.npy_tree import CAFFE_SUFFIXES, FileNames
from graph_examples.zoo.variants import Example, Published, Shapes, imagenet

conv = Unit(conv="{}", norm=None)
_WIDTHS = (64, 128, 256, 512, 512)


def vgg(name: str, depths: tuple[int, ...]) -> Network:
    def build(graph: Stream) -> None:
        for stage, (depth, width) in enumerate(zip(depths, _WIDTHS, strict=True), 1):
            for index in range(1, depth + 1):
                graph << conv(f"conv{stage}_{index}", width, 3)
            graph << PoolingLayer("max", 2, stride=2, name=f"pool{stage}")
        graph << FullyConnectedLayer(4096, name="fc6") << ActivationLayer(name="Relu")
        graph << FullyConnectedLayer(4096, name="fc7") << ActivationLayer(name="Relu_1")
        graph << FullyConnectedLayer(1000, name="fc8") << SoftmaxLayer(name="prob")

    def build_timm(graph: Stream, _: Shapes) -> None:
        modules = (f"features.{n}" for n in itertools.count())
        for depth, width in zip(depths, _WIDTHS, strict=True):
            for _index in range(depth):
                module, activation = next(modules), next(modules)
                graph << replace(conv, activation=activation)(module, width, 3)
            graph << PoolingLayer("max", 2, stride=2, name=next(modules))
        for n in (1, 2):
            graph << FullyConnectedLayer(4096, name=f"pre_logits.fc{n}")
            graph << ActivationLayer(name=f"pre_logits.act{n}")

    return Network(
        name=name,
        acl=Example(
            build,
            (3, 224, 224),
            Preprocessing(bgr=True, mean=(103.939, 116.779, 123.68)),
            f"cnn_data/{name}_model",
            FileNames(CAFFE_SUFFIXES),
        ),
        timm=Published(
            build_timm,
            f"timm/{name}.tv_in1k",
            architectures=name,
            classifier="head.fc",
            preprocessing=replace(imagenet(crop=0.875), interpolation="bilinear"),
            aliases={
                "classifier.0": "pre_logits.fc1",
                "classifier.3": "pre_logits.fc2",
                "classifier.6": "head.fc",
            },
        ),
    )
