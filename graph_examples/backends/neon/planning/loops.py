"""Rolls a task's calls up into loops, wherever their arguments advance evenly.

The rows of a band become a loop, as do a layer's groups and the points of a transform. Rows that
pass through a ring repeat only after a lap of it, so a loop's body may be many calls.
"""

from collections.abc import Sequence
from typing import NamedTuple

_LONGEST_BODY = 48
_FEWEST_ITERATIONS = 3  # Any two calls of one routine would pass for a loop.


class EncodedCall(NamedTuple):
    routine: int
    node: int
    repeat_strides: list[int]  # How far each argument moves with each repeat of the task.
    inputs: list[int | None]  # The movable input that each argument lies in, if any.
    words: list[int]


class InputWord(int):
    """An address within an input that a loader may move to the caller's own array."""

    input: int

    @staticmethod
    def of(word: int, input_number: int) -> "InputWord":
        marked = InputWord(word)
        marked.input = input_number
        return marked


def encode_loops(calls: Sequence[EncodedCall]) -> list[int]:
    """Write calls as the words of `CallTable.loops`."""
    words: list[int] = []
    start = unwritten = 0
    while start < len(calls):
        length, iterations = _best_loop(calls, start)
        if iterations > 1:
            middle = start + length
            words += _loop(1, calls[unwritten:start], calls[unwritten:start])
            words += _loop(iterations, calls[start:middle], calls[middle : middle + length])
            unwritten = start + length * iterations
        start += length * iterations
    return words + _loop(1, calls[unwritten:], calls[unwritten:])


def _best_loop(calls: Sequence[EncodedCall], start: int) -> tuple[int, int]:
    """The body's length and the iterations of the loop at `start` that saves many calls."""
    left, best, saved = len(calls) - start, (1, 1), 0
    for length in range(1, min(_LONGEST_BODY, left // _FEWEST_ITERATIONS) + 1):
        if saved > left // 2:  # Good enough, and each further try may read all the calls.
            break
        iterations = (_even_run(calls, start, length) - start) // length
        if iterations >= _FEWEST_ITERATIONS and length * (iterations - 1) > saved:
            best, saved = (length, iterations), length * (iterations - 1)
    return best


def _even_run(calls: Sequence[EncodedCall], start: int, length: int) -> int:
    """Where the calls from `start` stop being a loop whose body has `length` of them."""
    for index in range(start + length, len(calls)):
        this, before = calls[index], calls[index - length]
        if this[:4] != before[:4]:
            return index
        if index >= start + 2 * length:
            earliest = calls[index - 2 * length].words
            if this.words != [2 * b - a for a, b in zip(earliest, before.words, strict=True)]:
                return index
    return len(calls)


def _loop(
    iterations: int, first: Sequence[EncodedCall], second: Sequence[EncodedCall]
) -> list[int]:
    body: list[int] = []
    for one, other in zip(first, second, strict=True):
        body += [one.routine, one.node, len(one.words)]
        for word, number, repeat_stride, later in zip(
            one.words, one.inputs, one.repeat_strides, other.words, strict=True
        ):
            start = word if number is None else InputWord.of(word, number)
            body += [start, repeat_stride, later - word]
    return [iterations, len(body), *body] if body else []
