"""Operators that always run on the host, outside our generated kernels."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import ClassVar, Literal

from graph_examples.graph.ops.base import Op, Operand, Operands, require
from graph_examples.graph.tensor import Shape


@dataclass(frozen=True)
class DetectionOutput(Op):
    """Decodes SSD's boxes in float32, and suppresses those that overlap a better one.

    Inputs: offsets (batch, priors·4), scores (batch, priors·classes), and priors (2, priors·4) as
    corners and variances. Rows of the result are image, label, score, xmin, ymin, xmax, ymax, by
    label and then by falling score; unused rows are zero.
    """

    kind: ClassVar[str] = "detection_output"
    primitive: ClassVar[bool] = True
    operands: ClassVar[Operands] = (Operand("offsets"), Operand("scores"), Operand("priors"))
    classes: int
    keep_top_k: int = 100
    top_k: int = 100
    nms: float = 0.45
    confidence: float = 0.25
    background: int = 0

    def shape(self, *inputs: Shape) -> Shape:
        (batch, offsets), scores, priors = inputs
        fits = scores == (batch, offsets // 4 * self.classes) and priors == (2, offsets)
        require(fits, "offsets, scores and priors disagree on the number of boxes")
        return batch, self.keep_top_k, 7


@dataclass(frozen=True)
class Opaque(Op):
    """Runs a serialised model, which states the node's shapes and types, in another runtime.

    That is an ONNX model on `cpu`, or a TFLite model on `litert`.
    """

    kind: ClassVar[str] = "opaque"
    primitive: ClassVar[bool] = True
    operands: ClassVar[Operands] = (Operand("inputs", repeated=True),)
    description: str
    model: bytes = field(repr=False)
    varies: bool = False  # Its outputs' shapes may depend on the data, so no node reads them.
    runtime: Literal["cpu", "litert"] = "cpu"
    faults: tuple[str, ...] = ()  # The operators that we cannot run, if `description` says less.
    keeps_state: bool = False  # Its variables carry over from one run to the next.
    signature: str | None = field(default=None, repr=False)  # Unless the first subgraph runs.
