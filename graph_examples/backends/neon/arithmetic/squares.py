"""Reads a matrix by columns, transposing squares of it in registers."""

from graph_examples.codegen.values import Value
from graph_examples.codegen.vectors import Element, concatenate

_SQUARE_BYTES = 16  # Shuffles that stay within so many bytes are cheap on every machine.


def square_side(element: Element) -> int:
    return _SQUARE_BYTES // element.size


def load_columns(element: Element, corner: Value, pitch: int, rows: int, lanes: int) -> list[Value]:
    """Load a square's side of columns, with a lane for each row. Spare lanes repeat the last."""
    side = square_side(element)
    lines = [element.load(corner + row * pitch, side, side) for row in range(rows)]
    lines += lines[-1:] * (max(lanes, side) - rows)
    squares = [concatenate(lines[first::side]) for first in range(side)]
    return [column.resize(lanes) for column in _transpose_squares(squares)]


def _transpose_squares(lines: list[Value]) -> list[Value]:
    """Transpose each of the squares that lie side by side in as many vectors as one has rows."""
    side, lanes = len(lines), lines[0].type.lanes
    half = side // 2
    low = [lane // side * side + lane % side // 2 + lane % 2 * lanes for lane in range(lanes)]
    for _ in range(side.bit_length() - 1):
        lines = [
            lines[index].shuffle([pick + start for pick in low], lines[index + half])
            for index in range(half)
            for start in (0, half)
        ]
    return lines
