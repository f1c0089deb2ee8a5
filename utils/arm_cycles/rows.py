"""The rows of the table: a core, a type, the peers to beat, and by how much."""

from dataclasses import dataclass

from graph_examples.model.description import DataType


@dataclass(frozen=True)
class Row:
    name: str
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
_A72_LIMITS = {"resnet18": 0.9, "mobilenet_v2": 0.9}
_FAST_F16_LIMITS = {"resnet50": 1.0, "mobilenet_v2": 0.95}
_F16_LIMITS = {"resnet50": 1.0, "mobilenet_v2": 0.95}
_F32_LIMITS = {"resnet50": 1.0, "mobilenet_v2": 0.97}
ROWS = {
    row.name: row
    for row in (
        Row("a53-int8", "cortex-a53", "QASYMM8_SIGNED", ("litert",), {"mobilenet_v2": 0.9}),
        Row("a53-f32", "cortex-a53", "F32", ("litert",), {"mobilenet_v2": 0.95}),
        Row("a55-int8", "cortex-a55", "QASYMM8_SIGNED", ("litert",), {"mobilenet_v2": 0.9}),
        Row("a72-int8", "cortex-a72", "QASYMM8_SIGNED", ("litert",), _A72_LIMITS),
        Row("a76-int8", "cortex-a76", "QASYMM8_SIGNED", ("litert",), _INT8_LIMITS),
        Row("n2-int8", "neoverse-n2", "QASYMM8_SIGNED", ("litert",), _INT8_LIMITS),
        Row("a76-f16-fast", "cortex-a76", "F16", ("ncnn",), _FAST_F16_LIMITS, fast_math=True),
        Row("a76-f16", "cortex-a76", "F16", ("ncnn",), _F16_LIMITS),
        Row("a76-f32", "cortex-a76", "F32", ("litert", "ncnn"), _F32_LIMITS),
    )
}
