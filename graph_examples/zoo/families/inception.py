"""Inception modules: one table of branches serves both Compute Library's names and timm's."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from string import ascii_lowercase

from graph_examples.graph.layers import (
    ActivationLayer,
    ConcatLayer,
    ConvolutionLayer,
    FlattenLayer,
    FullyConnectedLayer,
    Layer,
    PoolingLayer,
    Stream,
    SubStream,
)
from graph_examples.graph.layers.window import Size, pair
from graph_examples.zoo.blocks import Unit, add_shortcut

Names = tuple[str, str]  # Compute Library's and timm's.


@dataclass(frozen=True)
class ConvStep:
    """A branch's convolution, which keeps the image's size unless it is not `padded`."""

    filters: int
    kernel: Size = 1
    stride: int = 1
    padded: bool = True


@dataclass(frozen=True)
class Fork:
    """A 1 × 3 and a 3 × 1 convolution side by side."""

    filters: int


@dataclass(frozen=True)
class PoolStep:
    """A branch's 3 × 3 pool: the average, which keeps the size, or the maximum, which halves it."""

    average: bool
    ceil: bool = False


Step = ConvStep | Fork | PoolStep
AVERAGE, MAXIMUM = PoolStep(average=True), PoolStep(average=False)
ROW, COLUMN = (1, 7), (7, 1)
TIMM_UNIT = Unit(conv="{}.conv", norm="{}.bn", activation="{}.act", epsilon=1e-3)
SLIM_UNIT = Unit(epsilon=1e-3, gamma=False)


def halve(filters: int) -> ConvStep:
    return ConvStep(filters, 3, stride=2, padded=False)


def renamer(patterns: Mapping[str, str]) -> Callable[[str], str]:
    def rename(name: str) -> str:
        for pattern, replacement in patterns.items():
            name = re.sub(pattern, replacement, name)
        return name

    return rename


@dataclass(frozen=True)
class Inception:
    """Adds modules to a stream. Names follow from position, and `rename` makes the exceptions."""

    graph: Stream
    timm: bool
    unit: Unit
    rename: Callable[[str], str] = field(default=str)
    exclude_padding: bool = True

    def step(self, names: Names, step: ConvStep | PoolStep) -> None:
        self.graph << self._layers(names[self.timm], step)

    def stem(self, timm_name: Callable[[str], str]) -> None:
        """Add all that inception_v3 and the Inception-ResNets do before they part."""
        steps: dict[str, ConvStep | PoolStep] = {
            "Conv2d_1a_3x3": halve(32),
            "Conv2d_2a_3x3": ConvStep(32, 3, padded=False),
            "Conv2d_2b_3x3": ConvStep(64, 3),
            "MaxPool_3a_3x3": PoolStep(average=False, ceil=True),
            "Conv2d_3b_1x1": ConvStep(80),
            "Conv2d_4a_3x3": ConvStep(192, 3, padded=False),
        }
        for name, step in steps.items():
            self.step((name, timm_name(name)), step)

    def mixed(self, names: Names, *branches: Sequence[Step]) -> None:
        self.graph << self._concat(names[self.timm], branches)

    def residual(self, names: Names, scale: float | None, *branches: Sequence[Step]) -> None:
        """Add a residual module. A network's last one has no scale, and no activation."""
        name, separator = names[self.timm], "." if self.timm else "/"
        block = SubStream(self.graph) << self._concat(name, branches)
        up = f"{name}.conv2d" if self.timm else f"{name}/Conv2d_1x1/convolution"
        block << ConvolutionLayer(self.graph.shape[1], 1, name=up)
        if scale:
            block << ActivationLayer("linear", scale, name=f"{name}{separator}mul")
        add_shortcut(self.graph, block, f"{name}{separator}add")
        if scale:
            self.graph << ActivationLayer(name=self.unit.activation.format(name))

    def _concat(self, module: str, branches: Sequence[Sequence[Step]]) -> Layer:
        name = self._timm_name if self.timm else self._slim_name
        ends = []
        for number, steps in enumerate(branches):
            branch = SubStream(self.graph)
            for index, step in enumerate(steps):
                if isinstance(step, Fork):
                    # Both sides go straight into the module's result, with no concat of their own.
                    for side, kernel in enumerate(((1, 3), (3, 1))):
                        conv = ConvStep(step.filters, kernel)
                        layers = self._layers(name(module, number, steps, index, conv, side), conv)
                        ends.append(SubStream(branch) << layers)
                else:
                    branch << self._layers(name(module, number, steps, index, step, 0), step)
            if not isinstance(steps[-1], Fork):
                ends.append(branch)
        return ConcatLayer(*ends, name=f"{module}.concat" if self.timm else f"{module}/concat")

    @staticmethod
    def _slim_name(
        module: str,
        branch: int,
        steps: Sequence[Step],
        index: int,
        step: ConvStep | PoolStep,
        side: int,
    ) -> str:
        if isinstance(step, PoolStep):
            own = "AvgPool_0a_3x3" if step.average else "MaxPool_1a_3x3"
        else:
            place = f"0{ascii_lowercase[index + side]}" if step.padded else "1a"
            own = "Conv2d_{}_{}x{}".format(place, *pair(step.kernel))
        return f"{module}/Branch_{branch}/{own}"

    @staticmethod
    def _timm_name(
        module: str,
        branch: int,
        steps: Sequence[Step],
        index: int,
        step: ConvStep | PoolStep,
        side: int,
    ) -> str:
        if isinstance(steps[-1], Fork):
            return f"{module}.branch{branch}_{index}{'ab'[side] if index == len(steps) - 1 else ''}"
        return f"{module}.branch{branch}" + (f".{index}" if len(steps) > 1 else "")

    def _layers(self, name: str, step: ConvStep | PoolStep) -> list[Layer]:
        name = self.rename(name)
        if isinstance(step, ConvStep):
            pad = None if step.padded else 0
            return self.unit(name, step.filters, step.kernel, stride=step.stride, pad=pad)
        if step.average:
            return [PoolingLayer("avg", 3, pad=1, exclude_padding=self.exclude_padding, name=name)]
        return [PoolingLayer("max", 3, stride=2, ceil=step.ceil, name=name)]


def slim_resnet(graph: Stream) -> Inception:
    """Name modules as Compute Library does in both Inception-ResNets."""
    lone = r"^((Repeat.*|Block8|Mixed_5b)/Branch_0/Conv2d)_0a"
    return Inception(graph, False, SLIM_UNIT, renamer({lone: r"\1"}))


def dense_head(pool: str, logits: str, outputs: int) -> list[Layer]:
    return [
        PoolingLayer("avg", name=pool),
        FlattenLayer(name="Logits/Flatten"),
        FullyConnectedLayer(outputs, name=logits),
    ]
