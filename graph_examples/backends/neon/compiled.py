"""A compiled model as plain data: all that a loader needs, on this machine or on another."""

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from itertools import accumulate
from typing import Literal

import numpy as np

from graph_examples.backends.compiler import TensorPlace
from graph_examples.codegen.machine import Machine
from graph_examples.graph import Array
from graph_examples.support import cache
from graph_examples.support.digest import digest

WEIGHTS_CACHE, _MODEL_CACHE = "neon-weights", "neon-plan"
_TABLES = ("steps", "groups", "tasks", "loops", "input_words")


@dataclass(frozen=True)
class CompiledNode:
    """A node's share of the work: the steps from `first_step` up to `end_step`."""

    kernel: str
    first_step: int
    end_step: int
    output: TensorPlace | None  # None if it never reaches the arena.


@dataclass(frozen=True, eq=False)
class CallTable:
    """The calls of a run, as 64-bit words.

    `steps`: for each step, its first word in `groups`, and how many tasks it runs.
    `groups`: for each group, its first task, its tasks, and those times their repeats.
    `tasks`: each task's first word in `loops`, and one more for the end.
    `loops`: for each loop, its iterations, the words of its body, and then the body's calls.
    `input_words`: pairs of an input and a word of `loops` that points into it. A loader may point
    all of an input's words at the caller's array, and not copy that.

    A call is its routine, its node, the number of its arguments, and three words for each of them:
    the first value, what each repeat of the task adds, and what each iteration of the loop adds.
    The top byte of that total is a `layout.Region`.
    """

    most_arguments: int
    steps: Array
    groups: Array
    tasks: Array
    loops: Array
    input_words: Array

    @property
    def step_count(self) -> int:
        return len(self.steps) // 2

    @property
    def most_tasks(self) -> int:
        """The most tasks in any step, and so the most threads that can have work."""
        return int(self.steps[1::2].max(initial=1))


@dataclass(frozen=True, eq=False)
class CompiledModel:
    """Code, calls and packed weights for one machine.

    `modules` are the thread pool's and then one for each of `routines`, as object code or LLVM IR.
    The work is divided for `threads`, but any number can run it. `nodes` follow the graph's.
    """

    machine: Machine
    threads: int
    form: Literal["object", "ir"]
    modules: list[bytes]
    routines: list[str]
    table: CallTable
    nodes: list[CompiledNode]
    inputs: list[TensorPlace]
    outputs: list[TensorPlace]
    arena_bytes: int
    scratch_bytes: int  # For each thread.
    weights: Array  # With `layout.SLACK_BYTES` to spare, as the arena and the scratch need too.
    weights_key: str
    offsets: dict[str, int]  # Of each constant among the weights, by its digest.
    pieces: Sequence[Array] = ()  # In place of `weights`, shared ones, which calls name by address.

    @property
    def digest(self) -> str:
        """A digest of the code, the calls and the weights."""
        names = _TABLES[:3] if self.pieces else _TABLES  # Addresses differ in each process.
        tables = (getattr(self.table, name).data for name in names)
        return digest(*self.modules, *tables, self.weights_key)

    def store(self, key: str) -> None:
        """Keep the model in the cache. Its weights are there already, under their own key."""
        fields = asdict(replace(self, weights=np.empty(0)))
        del fields["weights"]
        blobs = [*(fields["table"].pop(name).tobytes() for name in _TABLES), *fields.pop("modules")]
        header = json.dumps([fields, [len(blob) for blob in blobs]]).encode()
        header += b" " * (-len(header) % 8)
        cache.store(
            _MODEL_CACHE, key, b"".join([len(header).to_bytes(8, "little"), header, *blobs])
        )

    @staticmethod
    def cached(key: str) -> "CompiledModel | None":
        """The model that was stored under `key`, if it and its weights are still there."""
        if (content := cache.load(_MODEL_CACHE, key)) is None:
            return None
        start = 8 + int.from_bytes(content[:8], "little")
        fields, sizes = json.loads(bytes(content[8:start]))
        if (weights := cache.load(WEIGHTS_CACHE, fields["weights_key"])) is None:
            return None
        starts = accumulate(sizes, initial=start)
        blobs = [content[first : first + size] for first, size in zip(starts, sizes, strict=False)]
        tables = {name: np.frombuffer(blobs.pop(0), np.int64) for name in _TABLES}
        for node in fields["nodes"]:
            node["output"] = node["output"] and TensorPlace(*node["output"])
        fields.update(
            machine=Machine(**fields["machine"]),
            modules=[bytes(blob) for blob in blobs],
            table=CallTable(fields["table"]["most_arguments"], **tables),
            nodes=[CompiledNode(**node) for node in fields["nodes"]],
            inputs=[TensorPlace(*place) for place in fields["inputs"]],
            outputs=[TensorPlace(*place) for place in fields["outputs"]],
            weights=np.frombuffer(weights, np.uint8),
        )
        return CompiledModel(**fields)
