"""Copies the slices that indices name."""

from dataclasses import dataclass

from graph_examples.codegen.function import Function
from graph_examples.codegen.values import I32
from graph_examples.codegen.vectors import Element, nest, spans


@dataclass(frozen=True)
class GatherRuns:
    """For each place in `shape`, reads an index and copies the `run` of elements that it names.

    `strides` are the output's, the input's and the indices'. An index picks among `choices` runs,
    which lie `choice_stride` apart. It counts from the end if negative, and never leaves them.
    """

    arguments = ("output", "input", "indices")

    shape: tuple[int, ...]
    strides: tuple[tuple[int, ...], ...]
    run: int
    element: Element
    choices: int
    choice_stride: int

    def emit(self, f: Function) -> None:
        element, starts = self.element, [f.pointer(name) for name in self.arguments]
        for target, first, place in nest(self.shape, starts, self.strides):
            index = f.load(place, I32).to("i64")
            index = (index < 0).choose(index + self.choices, index)
            source = first + index.at_least(0).at_most(self.choices - 1) * self.choice_stride
            for start, count in spans(f, self.run, f.machine.vector_bytes // element.size):
                offset = start * element.size
                f.store(target + offset, element.load(source + offset, count, count))
