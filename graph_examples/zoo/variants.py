"""The two forms of a network: Compute Library's example, and timm's published checkpoint."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

from graph_examples.graph import Quantization, Shape
from graph_examples.graph.parameters import Role
from graph_examples.graph.stream import Stream
from graph_examples.model.description import Preprocessing, Task
from graph_examples.zoo.npy_tree import FileNames

Shapes = Mapping[str, Shape]

RAW_RGB = Preprocessing()
RAW_BGR = Preprocessing(bgr=True)
ZERO_TO_ONE = Preprocessing(deviation=(255.0,))
PLUS_MINUS_ONE = Preprocessing(mean=(127.5,), deviation=(127.5,))
CAFFE_BGR = Preprocessing(bgr=True, mean=(104.01, 116.67, 122.68))


def imagenet(crop: float) -> Preprocessing:
    """timm's usual preprocessing, with ImageNet's mean and deviation."""
    return Preprocessing(
        mean=tuple(255 * mean for mean in (0.485, 0.456, 0.406)),
        deviation=tuple(255 * deviation for deviation in (0.229, 0.224, 0.225)),
        crop=crop,
        interpolation="bicubic",
    )


def centred(crop: float) -> Preprocessing:
    """timm's preprocessing for the networks that take −1..1."""
    return Preprocessing(
        mean=(127.5,) * 3, deviation=(127.5,) * 3, crop=crop, interpolation="bicubic"
    )


@dataclass(frozen=True)
class Example:
    """A network whose weights are a tree of .npy files.

    `build` gets a stream that begins with an input of `shape`, which leaves out the batch. Unless
    it adds output layers, its last layer is the output. `files` turns a layer's name and a
    parameter's role into a file in `folder`. Without `labels`, 1000 or 1001 classes are ImageNet's.
    """

    build: Callable[[Stream], object]
    shape: Shape
    preprocessing: Preprocessing | None = RAW_RGB
    folder: str = ""
    files: Callable[[str, Role], str] = field(default_factory=FileNames)
    task: Task | Literal["ssd", "yolo"] = "classify"
    labels: tuple[str, ...] | None = None
    batch: int = 1  # When none is asked for.
    steps: int | None = None  # For a sequence, whose first axis is time and not a batch.
    quantization: Quantization | None = None  # Of the input, for a model of uint8 codes.
    output_range: tuple[float, float] = (0.0, 1.0)
    input_file: str | None = None


@dataclass(frozen=True)
class Published:
    """An ImageNet classifier in timm's form, whose layers are named as its modules are.

    `build` gets the shapes of a checkpoint's tensors, or none for seeded weights, and stops before
    the global pool and the dense layer `classifier`. `architectures` matches the names of timm's
    that it can stand for.
    `aliases` gives timm's name for each module that torchvision calls something else.
    `transformers` is the form for that library's checkpoints. Its `config` lists the settings of
    each model that it stands for.
    """

    build: Callable[[Stream, Shapes], object]
    hub_id: str
    architectures: str
    classifier: str
    preprocessing: Preprocessing
    size: int = 224
    aliases: Mapping[str, str] = field(default_factory=dict)
    global_pool: str = "avg"  # What timm's config.json must say of it.
    transformers: "Published | None" = None
    config: Sequence[Mapping[str, object]] = ()

    def form_for(self, shapes: Shapes) -> "Published":
        """Choose the form whose classifier a checkpoint has."""
        other = self.transformers
        return other if other and f"{other.classifier}.weight" in shapes else self


def width_of(shapes: Shapes, layer: str, usual: int) -> int:
    """Count a layer's filters in a checkpoint, or else give the usual number."""
    return (shapes.get(f"{layer}.weight") or (usual,))[0]


def depth_of(shapes: Shapes, blocks: str, usual: int) -> int:
    """Count the numbered modules under `blocks` in a checkpoint, or else give the usual number."""
    inside = (key.removeprefix(f"{blocks}.") for key in shapes if key.startswith(f"{blocks}."))
    return len({key.partition(".")[0] for key in inside}) or usual
