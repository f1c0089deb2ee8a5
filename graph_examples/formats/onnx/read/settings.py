"""Inputs that are settings, such as a rate or a scale: fixes them, or finds which to fix."""

from collections.abc import Sequence

from graph_examples.formats.fixed_inputs import (
    MOST_SETTING_VALUES,
    FixedInputs,
    fixed_values,
    require_inputs_left,
)
from graph_examples.formats.onnx.protos import declared_shape
from graph_examples.formats.onnx.read.inputs import element_type, input_values
from graph_examples.formats.onnx.read.source import Source
from graph_examples.graph import Tensor

# The first of the operands that must be constants, for each operator that has any.
_FIRST_SETTING = {
    **dict.fromkeys(("If", "ConstantOfShape", "Range"), 0),
    **dict.fromkeys(("Resize", "Upsample", "Reshape", "Expand", "Tile", "Slice", "Split"), 1),
    **dict.fromkeys(("Pad", "Squeeze", "Unsqueeze", "TopK", "OneHot", "Trilu", "CumSum"), 1),
    "NonMaxSuppression": 2,
}


def fixed_tensors(source: Source, fixed: FixedInputs) -> dict[int, Tensor]:
    """Make a constant for each fixed input, by its place among the file's inputs."""
    values, found = input_values(source), {}
    names = [value.name for value in values]
    require_inputs_left(fixed, [name for name in fixed if name not in names], names)
    for place, value in enumerate(values):
        if value.name in fixed:
            axes = declared_shape(value.type)
            sizes = None if axes is None else [a if isinstance(a, int) else None for a in axes]
            array = fixed_values(value.name, fixed[value.name], sizes, element_type(value))
            found[place] = Tensor.of(value.name, array)
    return found


def open_settings(source: Source, inputs: Sequence[Tensor]) -> list[str]:
    """Name the small inputs that, with nothing but constants, decide a branch or a size."""
    causes: dict[str, set[str]] = {name: set() for name in ("", *source.constants)}
    causes.update((x.name, {x.name}) for x in inputs if x.size <= MOST_SETTING_VALUES)
    found: set[str] = set()
    for node in source.model.graph.node:
        first = _FIRST_SETTING.get(node.op_type, len(node.input))
        found.update(*(causes.get(name, ()) for name in node.input[first:]))
        read = () if node.op_type in ("Shape", "Size") else node.input
        if all(name in causes for name in read) and node.op_type not in ("If", "Loop", "Scan"):
            causes.update(
                dict.fromkeys(node.output, set[str]().union(*map(causes.__getitem__, read)))
            )
    return [x.name for x in inputs if x.name in found] if len(found) < len(inputs) else []
