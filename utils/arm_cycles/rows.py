"""The rows of the table: a core, a type, the peers to beat, and by how much."""

from dataclasses import dataclass

from graph_examples.zoo.model import DataType


@dataclass(frozen=True)
class Row:
    core: str
    data_type: DataType
    peers: tuple[str, ...]
    limits: dict[str, float]  # By network: the most of the best peer's cycles that ours may take.
    fast_math: bool = False

    @property
    def stored_type(self) -> DataType:
        """The type of the files. Every runner narrows F32 to F16 by itself."""
        return "F32" if self.data_type == "F16" else self.data_type


_INT8_LIMITS = {"resnext50": 0.9, "mobilenet_v2": 0.9}
ROWS = {
    "a76-int8": Row("cortex-a76", "QASYMM8_SIGNED", ("litert",), _INT8_LIMITS),
    "n2-int8": Row("neoverse-n2", "QASYMM8_SIGNED", ("litert",), _INT8_LIMITS),
    "a76-f16-fast": Row(
        "cortex-a76", "F16", ("ncnn",), {"resnet50": 1.0, "mobilenet_v2": 0.95}, fast_math=True
    ),
    "a76-f16": Row("cortex-a76", "F16", ("ncnn",), {"resnet50": 1.1, "mobilenet_v2": 1.1}),
    "a76-f32": Row(
        "cortex-a76", "F32", ("litert", "ncnn"), {"resnet50": 1.06, "mobilenet_v2": 0.97}
    ),
}
