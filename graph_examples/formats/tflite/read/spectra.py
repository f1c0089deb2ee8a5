"""The real Fourier transform. A complex tensor is held as its real and its imaginary parts."""

from copy import copy

from graph_examples.formats.tflite.read import movement
from graph_examples.formats.tflite.read.reader import OperatorReader
from graph_examples.graph import Tensor, ops
from graph_examples.support.errors import GraphError

OPERATORS = ("RFFT2D", "COMPLEX_ABS", "REAL", "IMAG")
_MOVES = ("EXPAND_DIMS", "RESHAPE", "SLICE", "SQUEEZE", "STRIDED_SLICE", "TRANSPOSE")


def parts(layer: OperatorReader, given: list[Tensor] | None) -> list[Tensor]:
    """Translate an operator whose result is complex. `given` has its input's parts, if any."""
    if layer.operator.name == "RFFT2D":
        return _transform(layer)
    if not given or layer.operator.name not in _MOVES:
        raise GraphError("it computes with complex numbers")
    moved = []
    for part in given:
        alone = copy(layer)
        alone.inputs = [part, *layer.inputs[1:]]
        moved.append(movement.TRANSLATIONS[layer.operator.name](alone))
    return [part for part in moved if isinstance(part, Tensor)]


def real_result(layer: OperatorReader, given: list[Tensor]) -> Tensor:
    """Translate an operator that makes floats of a complex tensor's parts."""
    if layer.operator.name == "COMPLEX_ABS":
        return layer(ops.Magnitude(), *given)
    return given[("REAL", "IMAG").index(layer.operator.name)]


def _transform(layer: OperatorReader) -> list[Tensor]:
    """Transform rows. That is how the converter writes a transform along one axis."""
    height, length = layer.integers(1)
    if (height, layer.x.shape[-2]) != (1, 1):
        raise GraphError("it transforms along two axes")
    both, axis = layer(ops.Fourier(length), layer.x), len(layer.x.shape) - 1
    shape = *layer.x.shape[:-1], -1
    return [layer.reshape(layer.cut(both, axis, part, 1), shape) for part in (0, 1)]
