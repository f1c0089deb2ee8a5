"""The network record, and how a request picks its variant and its weights."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import cast

import numpy as np

from graph_examples.graph import Graph, Layout, Quantization, Shape, ops
from graph_examples.graph.layers import (
    FullyConnectedLayer,
    InputLayer,
    OutputLayer,
    PoolingLayer,
    SoftmaxLayer,
    Stream,
)
from graph_examples.model.description import DETECTOR_TASKS, DataType, Model, Task
from graph_examples.model.feeding import from_codes
from graph_examples.support.errors import InputError, NotApplicableError
from graph_examples.support.limits import MAX_BATCH
from graph_examples.support.notices import warn
from graph_examples.support.options import option_name
from graph_examples.support.samples import IMAGENET_LABELS, sample_path
from graph_examples.zoo import hub
from graph_examples.zoo.checkpoint import Checkpoint, CheckpointWeights
from graph_examples.zoo.configs import CheckpointSettings, read_settings
from graph_examples.zoo.npy_tree import NpyTree
from graph_examples.zoo.seeded import SeededWeights
from graph_examples.zoo.sources import WeightLoader
from graph_examples.zoo.variants import Example, Published, Shapes, width_of

MAX_DETECTIONS = 10_000


@dataclass(frozen=True, kw_only=True)
class Request:
    """Says which form of a network to load, and with which weights.

    `weights` is auto, pretrained, random, a hub's name, a folder or a safetensors file.
    """

    weights: str | Path = "auto"
    data: str | Path | None = None
    batches: int | None = None  # None is the network's own.
    data_type: DataType = "F32"
    model_id: int = 0
    image_width: int | None = None
    image_height: int | None = None
    topk: int = 100
    weights_layout: Layout = "NCHW"  # The order in which the dense weights of `data` were trained.
    logits: bool = False  # Whether a classifier ends before its softmax.
    allow_seeded: bool = False  # Whether seeded weights may stand in for a failed download.

    def __post_init__(self) -> None:
        for flag, value, most in (
            ("batches", self.batches, MAX_BATCH),
            ("topk", self.topk, MAX_DETECTIONS),
        ):
            if value is not None and not 1 <= value <= most:
                raise InputError(f"{option_name(flag)} must be from 1 to {most:,}, not {value}.")
        if any(size is not None and size < 1 for size in (self.image_width, self.image_height)):
            raise InputError(
                f"{option_name('image_width')} and {option_name('image_height')} "
                "must be at least 1."
            )
        if self.data and self.weights != "auto":
            raise InputError(
                f"{option_name('data')} and {option_name('weights')} both say where the weights "
                "are. Give only one."
            )
        if self.weights_layout != "NCHW" and not self.data:
            raise InputError(
                f"{option_name('weights_layout')} describes the files of {option_name('data')}. "
                "Give that too."
            )

    def has_folder(self, folder: str) -> bool:
        return bool(self.data) and Path(self.data or "", folder).is_dir()


@dataclass(frozen=True, kw_only=True)
class Network:
    """A network of the zoo, in Compute Library's form, in timm's, or in both.

    `acl` is a function of the request where flags change the example.
    `extra_flags` says which of model_id, image_width, image_height and topk the network takes.
    """

    name: str
    acl: Example | Callable[[Request], Example] | None = None
    timm: Published | None = None
    extra_flags: frozenset[str] = frozenset()
    default_type: DataType = "F32"

    def load(self, request: Request | None = None) -> Model:
        """Build the graph. Weight files are checked now, and converted only when a target asks."""
        request = request or Request(data_type=self.default_type)
        self._check_flags(request)
        model = self._with_weights(request)
        return _without_softmax(model) if request.logits else model

    def checkpoint(self, weights: str | Path) -> Checkpoint:
        """Find the checkpoint that `weights` names, and download it if need be."""
        hub_id = self._published().hub_id
        return Checkpoint.find(hub_id if weights == "pretrained" else str(weights))

    def outline(self, request: Request) -> tuple[Graph, int]:
        """Build the default variant's graph and count its parameters, touching no weights."""
        model, source = self._build_seeded(request, self.timm)
        return model.graph, source.elements

    def _with_weights(self, request: Request) -> Model:
        if request.data:
            return self._from_tree(request, Path(request.data))
        if request.weights == "random" or (request.weights == "auto" and request.model_id):
            return self._seeded(request, None if self.acl else self.timm)
        if request.weights != "auto":
            return self._from_checkpoint(request, self.checkpoint(request.weights))
        if not self.timm:
            return self._seeded(request, None)
        try:
            return self._from_checkpoint(request, self.checkpoint("pretrained"))
        except hub.UnavailableError as error:
            if not request.allow_seeded:
                seeded = option_name("weights", "random")
                raise InputError(f"{error} For seeded weights, give {seeded}.") from error
            warn(str(error))
        return replace(self._seeded(request, self.timm), download_failed=True)

    def _check_flags(self, request: Request) -> None:
        for flag in ("model_id", "image_width", "image_height", "topk"):
            if getattr(request, flag) != getattr(Request, flag) and flag not in self.extra_flags:
                raise NotApplicableError(f"{self.name} has no {option_name(flag)}. Leave it out.")
        if request.model_id and request.weights not in ("auto", "random"):
            raise InputError(
                f"{option_name('model_id')} picks one of Compute Library's models. "
                f"Use it with {option_name('data')}."
            )

    def _published(self) -> Published:
        if self.timm is None:
            raise NotApplicableError(
                f"{self.name} has no published checkpoint. "
                f"Give Compute Library's weights with {option_name('data')}, "
                f"or use {option_name('weights', 'random')}."
            )
        return self.timm

    def _example(self, request: Request) -> Example:
        if self.acl is None:
            raise NotApplicableError(
                f"Compute Library has no {self.name}, so {option_name('data')} cannot load it. "
                f"Use {option_name('weights')}."
            )
        example = self.acl if isinstance(self.acl, Example) else self.acl(request)
        if request.image_height or request.image_width:
            channels, height, width = example.shape
            shape = channels, request.image_height or height, request.image_width or width
            return replace(example, shape=shape)
        return example

    def _seeded(self, request: Request, published: Published | None) -> Model:
        model, _ = self._build_seeded(request, published)
        download_failed = published and request.weights == "auto"
        cures = [option_name("weights", "pretrained")] if self.timm and not download_failed else []
        cures += [option_name("weights", "FOLDER")] if self.timm else []
        cures += [f"{option_name('data', 'DIR')} with Compute Library's files"] if self.acl else []
        warn(
            f"{self.name} has synthetic weights, so its outputs mean nothing. "
            f"For real ones, give {' or '.join(cures)}."
        )
        return model

    def _build_seeded(
        self, request: Request, published: Published | None
    ) -> tuple[Model, WeightLoader]:
        if published:
            source = SeededWeights(published.preprocessing)
            settings = CheckpointSettings.usual(published)
            return self._build_published(request, settings, {}, source), source
        example = self._example(request)
        source = SeededWeights(example.preprocessing)
        return self._build_example(request, example, source), source

    def _from_tree(self, request: Request, data: Path) -> Model:
        example = self._example(request)
        tree = NpyTree(data, example.folder, example.files, request.weights_layout)
        model = self._build_example(request, example, tree)
        return replace(
            model,
            labels=example.labels or _imagenet_labels(model),
            default_input=example.input_file and str(tree.folder / example.input_file),
        )

    def _from_checkpoint(self, request: Request, checkpoint: Checkpoint) -> Model:
        source = CheckpointWeights(checkpoint, self.name, self._published().aliases)
        published = self._published().form_for(source.shapes)
        settings = CheckpointSettings.usual(published)
        if checkpoint.config:
            settings = read_settings(checkpoint.config, published, self.name)
        model = self._build_published(request, settings, source.shapes, source)
        fits = settings.labels and len(settings.labels) == model.graph.outputs[0].shape[-1]
        return replace(model, labels=settings.labels if fits else _imagenet_labels(model))

    def _build_example(self, request: Request, example: Example, source: WeightLoader) -> Model:
        batch = request.batches or example.batch
        stream = self._begin((example.steps or batch, *example.shape), source, example.quantization)
        example.build(stream)
        if not stream.graph.outputs:
            stream << OutputLayer()
        head, preprocessing = DETECTOR_TASKS.get(example.task), example.preprocessing
        if preprocessing and example.quantization:
            preprocessing = from_codes(preprocessing, stream.graph.inputs[0])
        return Model(
            name=self.name,
            graph=stream.graph,
            weights=source.finish(),
            variant="acl",
            task="detect" if head else cast(Task, example.task),
            head=head,
            preprocessing=preprocessing,
            data_type="QASYMM8" if example.quantization else "F32",
            output_range=example.output_range,
        )

    def _build_published(
        self, request: Request, settings: CheckpointSettings, shapes: Shapes, source: WeightLoader
    ) -> Model:
        published = self._published().form_for(shapes)
        stream = self._begin((request.batches or 1, 3, *settings.size), source)
        published.build(stream, shapes)
        if stream.is_image:
            stream << PoolingLayer("avg", name="global_pool")
        classes = width_of(shapes, published.classifier, 1000)
        stream << FullyConnectedLayer(classes, name=published.classifier)
        stream << SoftmaxLayer() << OutputLayer()
        return Model(
            name=self.name,
            graph=stream.graph,
            weights=source.finish(),
            variant="timm",
            task="classify",
            preprocessing=settings.preprocessing,
        )

    def _begin(
        self, shape: Shape, source: WeightLoader, codes: Quantization | None = None
    ) -> Stream:
        dtype = np.uint8 if codes else np.float32
        return Stream(self.name, source) << InputLayer(shape, dtype=dtype, quantization=codes)


def _without_softmax(model: Model) -> Model:
    graph = model.graph
    last = graph.producers().get(graph.outputs[0])
    if model.task != "classify" or last is None or not isinstance(last.op, ops.Softmax):
        raise NotApplicableError(
            f"{model.name} is no classifier that ends in a softmax. "
            f"Leave out {option_name('logits')}."
        )
    from graph_examples.graph.rewrite import drop_dead

    outputs = [last.inputs[0], *graph.outputs[1:]]
    return replace(model, graph=drop_dead(replace(graph, outputs=outputs)))


def _imagenet_labels(model: Model) -> tuple[str, ...] | None:
    classes = model.graph.outputs[0].shape[-1]
    if model.task != "classify" or classes not in (1000, 1001):
        return None
    labels = sample_path(IMAGENET_LABELS).read_text(encoding="utf-8").splitlines()
    return ("background", *labels)[-classes:]
