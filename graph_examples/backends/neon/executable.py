"""A planned and compiled graph as plain data, so that a warm start generates nothing."""

import json
from dataclasses import asdict, dataclass
from itertools import accumulate

import numpy as np

from graph_examples.graph import Array

_TABLES = ("steps", "tasks", "calls")


@dataclass(frozen=True)
class Place:
    """Where a tensor lies in the arena. The offset and the strides are in bytes."""

    offset: int
    shape: list[int]
    strides: list[int]
    dtype: str

    def within(self, arena: Array) -> Array:
        return np.ndarray(self.shape, self.dtype, arena.data, self.offset, self.strides)


@dataclass(frozen=True)
class Layer:
    """A node's share of the plan: the steps from `first_step` up to `end_step`."""

    kernel: str
    first_step: int
    end_step: int
    output: Place | None  # None if it never reaches the arena.


@dataclass(frozen=True, eq=False)
class Executable:
    """`steps`, `tasks` and `calls` are the tables that `layout.Job` describes."""

    steps: Array
    tasks: Array
    calls: Array
    objects: list[bytes]
    routines: list[str]
    layers: list[Layer]
    inputs: list[Place]
    outputs: list[Place]
    arena_bytes: int
    scratch_bytes: int
    most_arguments: int
    weights_key: str

    @property
    def step_count(self) -> int:
        return len(self.steps) - 1

    def serialise(self) -> bytes:
        fields = asdict(self)
        blobs = [*(fields.pop(name).tobytes() for name in _TABLES), *fields.pop("objects")]
        header = json.dumps([fields, [len(blob) for blob in blobs]]).encode()
        header += b" " * (-len(header) % 8)
        return b"".join([len(header).to_bytes(8, "little"), header, *blobs])

    @staticmethod
    def parse(content: memoryview) -> "Executable":
        start = 8 + int.from_bytes(content[:8], "little")
        fields, sizes = json.loads(bytes(content[8:start]))
        starts = accumulate(sizes, initial=start)
        blobs = [content[first : first + size] for first, size in zip(starts, sizes, strict=False)]
        fields.update({name: np.frombuffer(blobs.pop(0), np.int64) for name in _TABLES})
        for layer in fields["layers"]:
            layer["output"] = layer["output"] and Place(**layer["output"])
        fields["layers"] = [Layer(**layer) for layer in fields["layers"]]
        for ends in ("inputs", "outputs"):
            fields[ends] = [Place(**place) for place in fields[ends]]
        return Executable(objects=[bytes(blob) for blob in blobs], **fields)
