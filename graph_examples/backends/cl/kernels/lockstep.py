"""Walks several tensors in step, a vector at a time."""

import math
from collections.abc import Sequence

from graph_examples.backends.cl.kernels.source import Kernel, kernel_over
from graph_examples.backends.cl.kernels.vectors import Access, Lanes, register_type
from graph_examples.backends.cl.tiles import Family
from graph_examples.backends.copies import Walk, merge_axes
from graph_examples.graph import Shape
from graph_examples.graph.views import View

_SHORT_AXIS = 16


class Lockstep:
    """Visits each index of `shape` in all the walks. The last is written, and the others are read.

    A vector has several lanes only if every walk is contiguous along it, or stands still.
    """

    def __init__(self, shape: Shape, walks: Sequence[Walk], width: int, family: Family) -> None:
        self._walks, self._family = walks, family
        self._names = [*(f"in{n}" for n in range(len(walks) - 1)), "y"]
        shape, strides = merge_axes(shape, *(walk.strides for walk in walks))
        axes = list(zip(shape, *strides, strict=True))
        contiguous = axes[-1][-1] == 1 and set(axes[-1][1:]) <= {0, 1}
        if family.serial and not contiguous and shape[-1] < _SHORT_AXIS and len(axes) > 1:
            axes[-2:] = axes[-1], axes[-2]  # The inner loop must be long enough to pay.
        self._axes = axes
        self.lanes = Lanes.fit(axes[-1][0], width if contiguous else 1)

    def kernel(self, label: str, steps: Sequence[str], cost: int = 8, **tables: View) -> Kernel:
        """`steps` compute the variable `v`, in about `cost` operations for each lane."""
        last = len(self._walks) - 1
        body = [
            f"const int c = {self.lanes.start('vector')};",
            *steps,
            *self.lanes.store(self.access(last), "v", self._address(last), "vector"),
        ]
        pairs = zip(self._names, self._walks, strict=True)
        views = {name: View(walk.storage, walk.offset, 0) for name, walk in pairs}
        axes = {f"i{n}": axis[0] for n, axis in enumerate(self._axes[:-1])}
        axes["vector"] = self.lanes.tiles
        work = cost * self.lanes.width
        return kernel_over(label, axes, body, tables | views, self._family, work=work)

    def loads(self, *zero_points: int) -> list[str]:
        """Declare the sources as the vectors x0, x1…, less their zero points."""
        return [
            f"const {register_type(self._walks[n].storage.dtype, self.lanes.width)} x{n} = "
            f"{self.load(n, zero_point)};"
            for n, zero_point in enumerate(zero_points)
        ]

    def load(self, walk: int, zero_point: int = 0) -> str:
        return self.access(walk).load(self._address(walk), self.width_of(walk), zero_point)

    def width_of(self, walk: int) -> int:
        """The lanes that a walk loads: one, if it stands still along the vector."""
        return self.lanes.width if self._axes[-1][1 + walk] else 1

    def pointer(self, walk: int, name: str) -> str:
        """Declare a pointer to a source's place, for a kernel that reads on from there."""
        return self.access(walk).pointer(name, self._address(walk))

    def access(self, walk: int, *further: int) -> Access:
        """For a walk's places, and any multiples of `further` elements beyond them."""
        path, (*steps, along) = self._walks[walk], (axis[1 + walk] for axis in self._axes)
        multiple = math.gcd(path.offset, self.lanes.multiple * along, *steps, *further)
        return Access(path.storage.dtype, multiple)

    def _address(self, walk: int) -> str:
        indices = [*(f"i{n}" for n in range(len(self._axes) - 1)), "c"]
        steps = zip(indices, (axis[1 + walk] for axis in self._axes), strict=True)
        offset = " + ".join(f"{index} * {step}" for index, step in steps if step)
        return f"{self._names[walk]} + ({offset or 0})"
