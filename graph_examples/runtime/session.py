"""A graph prepared for a target, ready to run many times."""

import itertools
import os
import threading
import time
from collections.abc import Generator, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Self, cast

import numpy as np
from numpy.typing import ArrayLike

from graph_examples.backends.base import Device, Options, Program, Step, TimedRun
from graph_examples.graph import Array, Graph, Node, Tensor, ops
from graph_examples.graph.guards import lift_guards
from graph_examples.graph.passes.cached import optimize_cached
from graph_examples.runtime.partition import Placement, partition, place, runs_whole
from graph_examples.runtime.targets import Targets
from graph_examples.support.digest import digest
from graph_examples.support.errors import InputError, TargetError
from graph_examples.support.notices import warn
from graph_examples.support.options import option_name

if TYPE_CHECKING:
    from graph_examples.backends.board.program import BoardProgram

Feed = ArrayLike | Mapping[str, ArrayLike]


@dataclass(frozen=True)
class LayerTime:
    """One row of a profile. Moving data to or from a target has the kind "transfer"."""

    name: str
    kind: str
    target: str
    kernel: str
    milliseconds: float
    flops: int
    bytes_moved: int


class Session:
    """Compiles `graph` for `target`. Threads may share a session: their calls take turns.

    `graph` is then optimised for that target, and `target` and `device` say what really runs it.
    `devices` has the device of each target that runs a part, and `passed_over` those that failed.
    `fallback_nodes` names the layers that run elsewhere, and `fallback_operators` their operators.
    `keeps_state` says that the model has variables, so that each run depends on those before it.
    `runs_file` says that `cpu` or `litert` runs the model's own file, and not our reading of it.
    `file_differs` then says why that computes something else than our layers do, if it does.
    `placement` gives each layer's name the target that runs it.
    With `options.remote`, `on_board` is the program on that board. It runs every layer but a
    detector's last steps, which run here afterwards and count in no time.
    """

    def __init__(
        self,
        graph: Graph,
        target: str = "neon",
        options: Options | None = None,
        *,
        fallback: bool = True,
        op_targets: Mapping[str, str] | None = None,
    ) -> None:
        self.options = options or Options()
        targets = Targets(self.options, fallback)
        pinned = op_targets or {}
        if pinned and self.options.remote:
            raise InputError(
                f"A board runs a model on one target, so {option_name('op_targets')} does not go "
                f"with {option_name('remote')}. Leave it out."
            )
        self.target_requested = target
        unguarded, self._checks = lift_guards(graph)
        parts = None
        while parts is None:  # Each failure takes a device or a target out of the running.
            self.target = targets.start(target)
            optimised = optimize_cached(unguarded, runs_whole(self.target, pinned, targets))
            file = None if pinned else _compile_file(graph, self.target, targets)
            if file:
                placement, parts = Placement({}, [], [], []), [(self.target, graph, file)]
                self._checks = [c for c in self._checks if c.of_indices]
            else:
                placement = place(optimised, self.target, pinned, targets)
                parts = _compile(optimised, placement, targets)
        self.graph = optimised.with_outputs(optimised.outputs[: len(graph.outputs)])
        self.runs_file = file is not None
        self.file_differs = graph.file.differs if file and graph.file else ""
        self.placement = {n.name: placement.targets.get(n, self.target) for n in optimised.nodes}
        self._parts = parts
        self.on_board = cast("BoardProgram", parts[0][2]) if self.options.remote else None
        for warning in placement.warnings:
            warn(warning)
        self.devices = {name: targets[name].device for name, _, _ in parts}
        all_fell = len(placement.fallback_nodes) == len(self.graph.nodes)
        if parts and all_fell and self.target not in self.devices:
            self.target = parts[0][0]
        self.device: Device = targets[self.target].device
        self.fallback_nodes = placement.fallback_nodes
        self.fallback_operators = placement.fallback_operators
        self.keeps_state = any(
            isinstance(node.op, ops.Opaque) and node.op.keeps_state for node in self.graph.nodes
        )
        self.passed_over = targets.passed_over
        self._constant_outputs = {t: t.values() for t in self.graph.outputs if t.constant}
        self._warned: set[Tensor] = set()
        self._lock = threading.Lock()
        self._process = os.getpid()
        self._closed = False

    def run(self, *inputs: Feed) -> list[Array]:
        """Take an array for each input, or one dict of them by name, and return the outputs."""
        with self._running(inputs) as values:
            for _, part, program in self._parts:
                self._run_part(part, program, values)
            return [values[tensor] for tensor in self.graph.outputs]

    def timed_runs(
        self, *inputs: Feed, count: int, duration: float | None = None, rate: float | None = None
    ) -> Generator[TimedRun, None, None]:
        """Run `count` times, or else for `duration` seconds, and at most `rate` times a second.

        A board keeps the pace and the time itself, and the session is busy until its runs end.
        """
        period = 1 / rate if rate else 0.0
        if self.on_board:
            yield from self._runs_on_board(self.on_board, inputs, count, duration or 0.0, period)
            return
        origin, due = time.perf_counter(), 0.0
        for runs in itertools.count(1):
            start = time.perf_counter()
            outputs = self.run(*inputs)
            end = time.perf_counter()
            yield TimedRun(1e3 * (end - start), due, end - origin, outputs)
            # A camera drops the frames that were missed, so no burst makes up for a late run.
            due = max(due + period, end - origin)
            if due >= duration - 1e-9 if duration else runs >= count:
                return
            if (wait := origin + due - time.perf_counter()) > 0:
                time.sleep(wait)

    @property
    def code_digest(self) -> str:
        """A digest of the code that runs, and of the devices and drivers that run it."""
        code = ((part.fingerprint(), program.digest) for _, part, program in self._parts)
        return digest(*itertools.chain(*code), repr(self.devices))

    def profile(self, *inputs: Feed) -> list[LayerTime]:
        """Run, and time every layer and transfer."""
        rows = []
        with self._running(inputs) as values:
            for target, part, program in self._parts[:1] if self.on_board else self._parts:
                given = self._feed(part, values)
                nodes = {node.name: node for node in part.nodes}
                for step in program.profile(given):
                    node = nodes.pop(step.layer or "", None)  # Its work counts once.
                    rows.append(layer_time(step, node, target))
        return rows

    def trace(self, *inputs: Feed) -> dict[str, Array]:
        """Run, and return the output of each node of `graph` that reaches memory, by its name."""
        if self.runs_file:  # A file has none of our layers, so our reading of it runs.
            with self._running(inputs):
                target, graph, _ = self._parts[0]
            with Session(graph.with_nodes(graph.nodes), target, self.options) as ours:
                return ours.trace(*inputs)
        names = {node.name for node in self.graph.nodes}
        layers: dict[str, Array] = {}
        with self._running(inputs) as values:
            for _, part, program in self._parts:
                traced = program.trace(self._feed(part, values))
                layers.update((name, array) for name, array in traced if name in names)
        return layers

    def close(self) -> None:
        """Release the threads and the device's memory now, not when the session is collected."""
        if os.getpid() != self._process:
            return
        with self._lock:
            self._closed = True
            while self._parts:
                self._parts.pop()[2].close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _runs_on_board(
        self,
        board: "BoardProgram",
        feeds: Sequence[Feed],
        count: int,
        duration: float,
        period: float,
    ) -> Iterator[TimedRun]:
        with self._running(feeds) as values:
            (_, sent, _), *here = self._parts
            runs = board.timed_runs([values[t] for t in sent.inputs], count, duration, period)
            finished = None
            with closing(runs):
                for run in runs:
                    if run.outputs is not finished:
                        finished = run.outputs
                        values.update(zip(sent.outputs, finished, strict=True))
                        self._verify(sent.outputs, values)
                        for _, part, program in here:
                            self._run_part(part, program, values)
                        outputs = [values[tensor].copy() for tensor in self.graph.outputs]
                    yield run._replace(outputs=outputs)

    def _feed(self, wanted: Graph, values: dict[Tensor, Array]) -> list[Array]:
        """The inputs of one part, after running those before it whose outputs are not known."""
        for _, part, program in self._parts:
            if part is wanted:
                break
            if any(tensor not in values for tensor in part.outputs):
                self._run_part(part, program, values)
        return [values[tensor] for tensor in wanted.inputs]

    def _run_part(self, part: Graph, program: Program, values: dict[Tensor, Array]) -> None:
        results = program.run([values[tensor] for tensor in part.inputs])
        values.update(zip(part.outputs, results, strict=True))
        self._verify(part.outputs, values)

    def _verify(self, tensors: Sequence[Tensor], values: Mapping[Tensor, Array]) -> None:
        for check in self._checks:
            if check.tensor in tensors:
                check.verify(values[check.tensor])

    @contextmanager
    def _running(self, feeds: Sequence[Feed]) -> Iterator[dict[Tensor, Array]]:
        if os.getpid() != self._process:
            raise TargetError(
                "This session was prepared before a fork, and its threads stayed in the parent. "
                "Prepare the network again in this process."
            )
        pairs = zip(self.graph.inputs, in_order(self.graph.inputs, feeds), strict=True)
        values = {tensor: _checked(tensor, given, self._warned) for tensor, given in pairs}
        self._verify(self.graph.inputs, values)
        values.update((tensor, array.copy()) for tensor, array in self._constant_outputs.items())
        with self._lock:
            if self._closed:
                raise TargetError("This session is closed. Prepare the network again.")
            yield values


def _compile_file(graph: Graph, target: str, targets: Targets) -> Program | None:
    """Open the file that the graph was read from, if it is of the target's own format."""
    if graph.file is None or graph.file.runtime != target:
        return None
    try:
        return targets[target].compile(graph)
    except TargetError as error:
        if not targets.fallback:
            raise
        warn(f"{error} So {target} runs our translation of the model, and not its file.")
    return None


def _compile(
    graph: Graph, placement: Placement, targets: Targets
) -> list[tuple[str, Graph, Program]] | None:
    """Each part with its target and program, or None if one failed and must be placed anew."""
    parts = []
    with ExitStack() as unless_all_compile:
        for target, part in partition(graph, placement.targets):
            program = targets.compile(target, part)
            if program is None:
                return None
            unless_all_compile.callback(program.close)
            parts.append((target, part, program))
        unless_all_compile.pop_all()
    return parts


def layer_time(step: Step, node: Node | None, target: str) -> LayerTime:
    return LayerTime(
        name=step.layer or step.kernel,
        kind=node.op.kind if node else "part" if step.layer else "transfer",
        target=target,
        kernel=step.kernel,
        milliseconds=step.milliseconds,
        flops=node.flops if node else 0,
        bytes_moved=sum(t.nbytes for t in node.inputs + node.outputs) if node else 0,
    )


def in_order(tensors: Sequence[Tensor], feeds: Sequence[Feed]) -> list[Array]:
    """Return an array for each input, from as many arrays or from one dict of them by name."""
    names = [tensor.name for tensor in tensors]
    if len(feeds) == 1 and isinstance(named := feeds[0], Mapping):
        aliases = [tensor.alias or tensor.name for tensor in tensors]
        names = aliases if set(named) == set(aliases) else names
        if set(named) != set(names):
            given = ", ".join(map(repr, named)) or "none"
            raise InputError(f"The model takes {', '.join(map(repr, names))}, but got {given}.")
        feeds = [named[name] for name in names]
    if len(feeds) != len(tensors):
        raise InputError(f"The model takes {len(tensors)} input(s), but got {len(feeds)}.")
    return [np.asarray(feed) for feed in feeds]


def _checked(tensor: Tensor, given: ArrayLike, warned: set[Tensor]) -> Array:
    array = np.asarray(given)
    if array.shape != tensor.shape:
        order = f" ({tensor.layout})" if tensor.layout else ""
        raise InputError(
            f"Input '{tensor.name}' must have shape {tensor.shape}{order}, not {array.shape}."
        )
    if not np.can_cast(array.dtype, tensor.dtype, "same_kind" if tensor.is_float else "safe"):
        raise InputError(f"Input '{tensor.name}' must be {tensor.dtype}, not {array.dtype}.")
    if tensor not in warned and (doubt := _doubt(tensor, array)):
        warned.add(tensor)
        warn(f"Input '{tensor.name}' {doubt}")
    return np.asarray(array, tensor.dtype, order="C")


def _doubt(tensor: Tensor, array: Array) -> str | None:
    if array.dtype == np.uint8 and tensor.is_float and array.ndim == 4:
        return (
            "takes floats, and got uint8 pixels. They are used as they are, with no mean or "
            "deviation. Make the input with preprocess."
        )
    return None
