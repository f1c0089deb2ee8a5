"""A kernel as text, and the scaffold that shares a layer's indices among work-items."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import DTypeLike

from graph_examples.backends.cl.tiles import Family
from graph_examples.graph import Array, Constant, Tensor
from graph_examples.graph.views import View, row_length
from graph_examples.support.digest import digest
from graph_examples.support.rounding import ceil_div

C_TYPES = {
    "float32": "float", "float16": "half", "int8": "char", "uint8": "uchar", "int32": "int",
    "int64": "long", "bool": "uchar",
}  # fmt: skip
# Enough work for a CPU's work-item to hide the cost of starting it.
_SERIAL_WORK = 40_000
IMAGE_TYPE = "__read_only image2d_t"


class Image(View):
    """A constant of rows by columns by a texel's elements, which a kernel reads as an image."""


@dataclass(frozen=True)
class Kernel:
    """`arguments` become pointers, of which `y` and `between` are written.

    `work` estimates its operations. The body may call the work-items of its `parts`.
    """

    label: str
    body: tuple[str, ...]
    arguments: Mapping[str, View]
    items: int
    group: int
    work: int
    parts: tuple["Kernel", ...] = ()

    @cached_property
    def name(self) -> str:
        """Kernels that differ only in where their tensors lie have one name, and compile once."""
        return f"{self.label.split()[0]}_{digest(str(self._pointers), *self.body)[:12]}"

    @property
    def item_source(self) -> str:
        """The function that does the work of one work-item."""
        own = ", ".join(self._parameter(name, "ITEM_RESTRICT") for name in self.arguments)
        return "\n".join(block(f"WORK_ITEM void {self.name}_item(const uint id, {own})", self.body))

    @property
    def source(self) -> str:
        """The work of one work-item, and the kernel that moves each pointer to its tensor."""
        names = self.arguments
        given = ",\n".join(
            f"    {self._parameter(n, 'restrict')}, const ulong {n}_at" for n in names
        )
        moved = ", ".join(n if isinstance(names[n], Image) else f"{n} + {n}_at" for n in names)
        call = f"{self.name}_item(get_global_id(0), {moved});"
        entry = block(f"__kernel void {self.name}(\n{given})", [call])
        return "\n".join([self.item_source, *entry, ""])

    def _parameter(self, name: str, restrict: str) -> str:
        kind = self._pointers[name]
        return f"{kind} {name}" if kind == IMAGE_TYPE else f"{kind} {restrict} {name}"

    @property
    def _pointers(self) -> dict[str, str]:
        return {name: _parameter_type(name, view) for name, view in self.arguments.items()}


def _parameter_type(name: str, view: View) -> str:
    if isinstance(view, Image):
        return IMAGE_TYPE
    qualifier = "" if name in ("y", "between") else "const "
    return f"__global {qualifier}{C_TYPES[view.storage.dtype.name]}*"


def block(head: str, *parts: Iterable[str]) -> list[str]:
    return [f"{head} {{".lstrip(), *(f"  {line}" for part in parts for line in part), "}"]


def loop(
    index: str, start: int | str, stop: int | str, *parts: Iterable[str], unroll: int = 1
) -> list[str]:
    """A loop that stays rolled: the generators unroll what pays, and the rest spills registers."""
    if (start, stop) == (0, 1):
        return [*block("do", [f"const int {index} = 0;"], *parts), "while (0);"]
    head = f"for (int {index} = {start or 'OPAQUE_ZERO'}; {index} < {stop}; {index}++)"
    return [f"#pragma unroll {unroll}", *block(head, *parts)]


def kernel_over(
    label: str,
    axes: Mapping[str, int],
    body: Sequence[str],
    arguments: Mapping[str, View],
    family: Family,
    *,
    work: int,
    group: int | None = None,
) -> Kernel:
    """Run `body`, of about `work` operations, for every index of `axes`; the last is the fastest.

    A work-item loops over a span of the last axis, so `continue` skips one index.
    """
    fixed = [f"const int {name} = 0;" for name, size in axes.items() if size == 1]
    *outer, (inner, length) = [axis for axis in axes.items() if axis[1] > 1] or [("once", 1)]
    spans = ceil_div(length, ceil_div(_SERIAL_WORK, work)) if family.serial else length
    span = ceil_div(length, spans)
    items = spans = ceil_div(length, span)
    indices: list[str] = []
    for name, size in reversed(outer):
        indices.insert(0, f"const int {name} = id / {items} % {size};")
        items *= size
    first = f"id % {spans} * {span}"
    if not family.serial:
        *indices, first = _peeled([*outer, (inner, length)])
    stop = f"first + {span}" if length % span == 0 else f"min(first + {span}, {length})"
    lines = [
        f"if (id >= {items}) return;",
        *fixed,
        *indices,
        f"const int first = {first};",
        *(loop(inner, "first", stop, body) if span > 1 else _single(inner, body)),
    ]
    total = work * math.prod(axes.values())
    return Kernel(label, tuple(lines), arguments, items, group or family.group, total)


def _peeled(axes: Sequence[tuple[str, int]]) -> list[str]:
    """Declare all indices but the last with one division each, and give the last's expression."""
    rest, limit, lines = "id", math.prod(size for _, size in axes), []
    indices: list[str] = []
    for name, size in reversed(axes[1:]):
        lines.append(f"const uint beyond_{name} = {quotient(rest, size, limit)};")
        indices.insert(0, f"{rest} - beyond_{name} * {size}")
        rest, limit = f"beyond_{name}", limit // size
    *outer, last = rest, *indices
    named = zip(axes[:-1], outer, strict=True)
    return [*lines, *(f"const int {name} = {index};" for (name, _), index in named), last]


def quotient(value: str, divisor: int, limit: int) -> str:
    """Divide a uint that is below `limit`, with one 32-bit product where that is exact.

    A compiler that does not know the limit takes the high half of a product, which is four on Mali.
    """
    twos = (divisor & -divisor).bit_length() - 1
    odd, largest = divisor >> twos, (limit - 1) >> twos
    for shift in range(32):
        factor = ceil_div(1 << shift, odd)
        if (factor * odd - (1 << shift)) * largest < 1 << shift and factor * largest < 2**32:
            return f"({value} >> {twos}) * {factor}u >> {shift}"
    return f"{value} / {divisor}"


def _single(index: str, body: Sequence[str]) -> list[str]:
    return [*block("do", [f"const int {index} = first;"], body), "while (0);"]


def steps_along(length: int, width: int, step: Callable[[int], Iterable[str]]) -> list[str]:
    """Cover `length` elements with a loop of `step(width)`, and then with ever smaller steps.

    A step moves its own pointers on. `width` is a power of two.
    """
    count, spare = divmod(length, width)
    lines = loop("step", 0, count, step(width)) if count else []
    return lines + [line for size in (8, 4, 2, 1) if spare & size for line in block("", step(size))]


def whole(tensor: Tensor) -> View:
    return View(tensor, 0, row_length(tensor))


def table(values: Constant | Array) -> View:
    """A constant that a kernel reads."""
    return whole(Tensor.of("table", values))


def scratch(size: int, dtype: DTypeLike = np.float32) -> Tensor:
    """Values that live only while one layer runs."""
    return Tensor("scratch", (size,), np.dtype(dtype))
