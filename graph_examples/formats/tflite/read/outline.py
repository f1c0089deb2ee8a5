"""What a TFLite file says of the subgraph to run, whichever operators it has."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from graph_examples.formats.tflite import DEFAULT_SIGNATURE
from graph_examples.graph import Layout, Shape
from graph_examples.support.errors import InputError, OpenShapeError

InputShapes = Mapping[str | None, Sequence[int]]


@dataclass(frozen=True)
class Port:
    """An input or an output: its tensor's number and name, and its name in the signature."""

    index: int
    name: str
    alias: str | None
    shape: Shape
    open_axes: tuple[int, ...]  # Those whose size the converter left open.
    channels_first: bool

    def layout(self, shape: Shape) -> Layout | None:
        return None if len(shape) != 4 else "NCHW" if self.channels_first else "NHWC"

    @property
    def unsized_axes(self) -> list[int]:
        """The open axes that have only the converter's placeholder, 1, for a size."""
        return [axis for axis in self.open_axes if self.shape[axis : axis + 1] == (1,)]


@dataclass(frozen=True)
class Outline:
    """A subgraph's inputs and outputs, and whether it has variables."""

    inputs: list[Port]
    outputs: list[Port]
    keeps_state: bool
    signatures: tuple[str, ...]
    signature: str | None
    subgraph: int

    @property
    def varying_axes(self) -> list[tuple[int, ...]]:
        """Each output's open axes, but for a first one where an input has an open batch."""
        first = int(any(0 in port.open_axes for port in self.inputs))
        return [tuple(axis for axis in port.open_axes if axis >= first) for port in self.outputs]

    def shapes(self, given: InputShapes) -> dict[int, Shape]:
        """Key the given shapes by their inputs' places, and refuse to guess an open size.

        An open first axis is a batch of 1, unless it may be a length or another input has more.
        """
        shapes = {self._place(key): tuple(map(int, shape)) for key, shape in given.items()}
        batched = [p for p, port in enumerate(self.inputs) if 0 in port.open_axes]
        is_batch_of_one = any(len(self.inputs[p].shape) > 1 for p in batched) and all(
            shapes[p][:1] == (1,) for p in batched if p in shapes
        )
        for place, port in enumerate(self.inputs):
            unsized = [axis for axis in port.unsized_axes if axis or not is_batch_of_one]
            if unsized and place not in shapes:
                sizes = ["SIZE" if a in unsized else str(n) for a, n in enumerate(port.shape)]
                name = f"{port.alias or port.name}:" if len(self.inputs) > 1 else ""
                axes = [None if size == "SIZE" else int(size) for size in sizes]
                raise OpenShapeError(
                    f"It leaves the shape of '{port.name}' open. "
                    f"Fix it with --input-shape={name}{','.join(sizes)}.",
                    axes if len(self.inputs) - len(shapes) == 1 else [],
                )
        return shapes

    def _place(self, key: str | None) -> int:
        """Find an input by either of its names. None is the only one, or the only open one."""
        ports = self.inputs
        if key is None:
            found = [port for port in ports if port.open_axes] or ports
        else:
            found = [p for p in ports if p.name == key] or [p for p in ports if p.alias == key]
        if len(found) != 1:
            names = ", ".join(port.alias or port.name for port in ports)
            raise InputError(f"A shape must name one of its inputs: {names}.")
        return ports.index(found[0])


def choose_signature(names: Sequence[str], wanted: str | None) -> str | None:
    """Return the signature that is wanted, or else the default or the only one, if there is any."""
    listed = ", ".join(names)
    if wanted is not None and wanted not in names:
        cure = f"Give --signature one of: {listed}" if names else "Leave out --signature"
        raise InputError(f"It has no signature '{wanted}'. {cure}.")
    if wanted is None and len(names) > 1 and DEFAULT_SIGNATURE not in names:
        raise InputError(f"It has several signatures: {listed}. Choose one with --signature=NAME.")
    if wanted is None and names:
        return names[0] if len(names) == 1 else DEFAULT_SIGNATURE
    return wanted
