"""A graph prepared for a target, ready to run many times."""

import copy
import itertools
import os
import threading
import time
from collections import OrderedDict
from collections.abc import Generator, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self, cast

import numpy as np

from graph_examples.backends.base import (
    Device,
    FitsFrames,
    InHostMemory,
    Options,
    Program,
    SharesWeights,
    Step,
    TimedRun,
)
from graph_examples.frames.fitting import FrameInput
from graph_examples.graph import Array, Graph, Node, Shape, Tensor, ops
from graph_examples.graph.guards import lift_guards
from graph_examples.graph.lengths import output_lengths, with_counts
from graph_examples.graph.passes.cached import optimize_cached
from graph_examples.graph.state import lift_state
from graph_examples.runtime.feeds import Feed, in_order, require_shape, typed
from graph_examples.runtime.partition import Placement, partition, place, runs_whole
from graph_examples.runtime.targets import Targets
from graph_examples.support.affinity import confined
from graph_examples.support.digest import digest
from graph_examples.support.errors import InputError, TargetError
from graph_examples.support.notices import warn
from graph_examples.support.options import option_name

if TYPE_CHECKING:
    from accessors.pictures import Picture
    from graph_examples.backends.board.program import BoardProgram
    from graph_examples.model.description import Model
    from graph_examples.runtime.in_place import InPlaceRun
    from graph_examples.runtime.prediction import Answers, Predictor

Form = tuple[tuple[Shape, np.dtype[Any]], ...]  # The shape and type of each input.
Part = tuple[str, Graph, Program]  # With its target's name.
# What a session keeps for other shapes than its first.
MAX_SHAPES, MAX_SHAPES_ON_BOARD, MAX_RESIZED_BYTES = 32, 3, 256 * 2**20

_process = object()  # Stands for this process. Asking for its id would cost each run a system call.


def _note_fork() -> None:
    global _process
    _process = object()


os.register_at_fork(after_in_child=_note_fork)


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
    `graph` is then its first run after a reset, and `recurrence` any run.
    With the graph's `model` it can `predict`. If that has open axes it takes other shapes too, and
    compiles the model again for each.
    Its attributes are those of the first shape, whose graph as it was given is `source`.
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
        model: "Model | None" = None,
    ) -> None:
        self.options = options or Options()
        self._targets, self._pinned = Targets(self.options, fallback), op_targets or {}
        if self._pinned and self.options.remote:
            raise InputError(
                f"A board runs a model on one target, so {option_name('op_targets')} does not go "
                f"with {option_name('remote')}. Leave it out."
            )
        self.target_requested = target
        self.passed_over = self._targets.passed_over
        self._state: list[Array] = []  # Its arrays are changed in place, and never replaced.
        self._prepare(graph)
        self._in_place = self._run_in_place() if self._carried else None
        # What another runtime holds cannot move to the program of another shape.
        self._resizing = model.resizing if model and not self._hides_state else None
        self._model = model
        self._resized: OrderedDict[Form, Session] = OrderedDict()  # The last used is last.
        self._warned: set[Tensor] = set()
        self._lock = threading.RLock()
        self._process = _process
        self._closed = False

    def _prepare(self, graph: Graph, *, is_resized: bool = False) -> None:
        targets, pinned, stated = self._targets, self._pinned, lift_state(graph)
        unguarded, self._checks = lift_guards(stated.graph)
        parts = None
        while parts is None:  # Each failure takes a device or a target out of the running.
            self.target = targets.start(self.target_requested)
            optimised = optimize_cached(unguarded, runs_whole(self.target, pinned, targets))
            optimised = with_counts(optimised)
            file = None if pinned else _compile_file(graph, self.target, targets)
            if file:
                placement, parts = Placement({}, [], [], []), [file]
                self._checks = [c for c in self._checks if c.of_indices]
            else:
                placement = place(optimised, self.target, pinned, targets)
                parts = _compile(optimised, placement, targets, is_resized)
        self.source, self.recurrence = graph, stated.with_layers_of(optimised)
        self.graph = self.recurrence.first_run()
        self.runs_file = file is not None
        self.file_differs = graph.file.differs if file and graph.file else ""
        self.placement = {n.name: placement.targets.get(n, self.target) for n in optimised.nodes}
        self._parts = parts
        self.on_board = cast("BoardProgram", parts[0][2]) if self.options.remote else None
        for warning in () if is_resized and self._has_fallen(placement) else placement.warnings:
            warn(warning)
        self.devices = {name: targets[name].device for name, _, _ in parts}
        all_fell = len(placement.fallback_nodes) == len(self.graph.nodes)
        if parts and all_fell and self.target not in self.devices:
            self.target = parts[0][0]
        self.device: Device = targets[self.target].device
        self.fallback_nodes: list[str] = placement.fallback_nodes
        self.fallback_operators: list[str] = placement.fallback_operators
        self._hides_state = any(_holds_state(part) for _, part, _ in parts)
        self.keeps_state = self._hides_state or bool(stated.initial)
        self._initial = [] if file else stated.initial
        self._carried = [] if file else self.recurrence.carried
        self._fed = [*self.graph.inputs, *(before for before, _ in self._carried)]
        self._form: Form = tuple((tensor.shape, tensor.dtype) for tensor in self.graph.inputs)
        self._lengths = {} if file else output_lengths(self.graph)
        given = [*self.graph.outputs, *(file[1].inputs if file else ())]
        self._constants = {tensor: tensor.values() for tensor in given if tensor.constant}
        if not is_resized:
            self._state += (tensor.values().copy() for tensor in self._initial)
        elif [t.shape for t in self._initial] != [array.shape for array in self._state]:
            raise InputError(
                "The model's state has another shape for these inputs. Load it again with "
                f"{option_name('input_shapes')}, and prepare a session for those."
            )
        self._is_resized = is_resized

    def _run_in_place(self) -> "InPlaceRun | None":
        """Make the quickest way to run a model with state, if nothing has to be done in between."""
        from graph_examples.runtime.in_place import InPlaceRun

        _, part, program = self._parts[0]
        is_plain = not (self._checks or self._lengths) and InPlaceRun.suits(self.recurrence, part)
        if is_plain and isinstance(program, InHostMemory):
            return InPlaceRun(self.recurrence, part, program, self._state)
        return None

    def _has_fallen(self, placement: Placement) -> bool:
        """Whether the first shape has left the same operators to another target."""
        return set(placement.fallback_operators) <= set(self.fallback_operators)

    def run(self, *inputs: Feed) -> list[Array]:
        """Take an array for each input, or one dict of them by name, and return the outputs."""
        # A small model runs in microseconds, so each call on this path counts.
        if self._in_place and not self._is_resized and self._process is _process:
            with self._lock:
                if self._in_place and (outputs := self._in_place.run(inputs)):
                    return outputs
        session, arrays = self._fitting(inputs)
        with self._lock:
            values = session._bind(arrays)
            for _, part, program in session._parts:
                session._run_part(part, program, values)
            if session._carried:
                session._keep_state(values)
            return session._outputs(values)

    def predict(self, *inputs: "Picture | Feed", min_score: float | None = None) -> "Answers":
        """Fit a picture or a `Frame` to the model, run it, and decode its answers.

        A model with more inputs takes its other pictures next, and then the rest as `run` does.
        """
        if self._process is not _process:
            raise _forked()
        with self._lock:
            return self._predictor.predict(self._run_frames, inputs, min_score)

    @cached_property
    def _predictor(self) -> "Predictor":
        from graph_examples.runtime.prediction import Predictor

        self._require_open()
        if self._model is None:
            raise InputError("Only a Model says how it takes pictures. Prepare what load returns.")
        return Predictor(self._model, self._takes_frames)

    def _takes_frames(self, number: int) -> bool:
        """Whether an input can go unmade, as nothing reads it but a program that fits frames."""
        tensor, parts = self.graph.inputs[number], self._parts
        readers = [program for _, part, program in parts if tensor in part.inputs]
        is_read_here = tensor in self.graph.outputs or any(c.tensor is tensor for c in self._checks)
        is_plain = tensor.shape[0] == 1 and not is_read_here and not self._carried
        is_fixed = not self._resizing or len(self.graph.inputs) == 1
        return is_plain and is_fixed and all(isinstance(one, FitsFrames) for one in readers)

    def _run_frames(self, inputs: Sequence[Array | FrameInput]) -> list[Array]:
        arrays: list[Any] = [*inputs]
        if FrameInput not in map(type, inputs):
            return self.run(*arrays)
        for number, (tensor, given) in enumerate(zip(self.graph.inputs, inputs, strict=True)):
            if not isinstance(given, FrameInput):
                require_shape(tensor, given)
                arrays[number] = typed(tensor, given, self._warned)
        values = self._bind(arrays)
        for _, part, program in self._parts:
            self._run_part(part, program, values, with_frames=True)
        return self._outputs(values)

    def reset(self) -> None:
        """Return the model's state to its start. For a model with none, this does nothing."""
        with self._lock:
            for array, tensor in zip(self._current_state(), self._initial, strict=True):
                array[...] = tensor.values()
            for index, (target, part, program) in enumerate(self._parts):
                if self._hides_state and _holds_state(part):
                    self._parts[index] = target, part, self._targets[target].compile(part)
                    program.close()

    def run_from_reset(self, *inputs: Feed) -> list[Array]:
        """Reset and run, so that the outputs depend on these inputs alone."""
        with self._lock:
            self.reset()
            return self.run(*inputs)

    @property
    def state(self) -> list[Array]:
        """A copy of each variable, but for those that another runtime holds."""
        with self._lock:
            return [array.copy() for array in self._current_state()]

    def fitting(self, *inputs: Feed) -> "Session":
        """Return the session that runs inputs of these shapes: this, or one that this one keeps."""
        return self._fitting(inputs)[0]

    def timed_runs(
        self, *inputs: Feed, count: int, duration: float | None = None, rate: float | None = None
    ) -> Generator[TimedRun, None, None]:
        """Run `count` times, or else for `duration` seconds, and at most `rate` times a second.

        A board keeps the pace and the time itself, and the session is busy until its runs end.
        """
        period = 1 / rate if rate else 0.0
        if self.on_board:
            session, arrays = self._fitting(inputs)
            yield from session._runs_on_board(arrays, count, duration or 0.0, period)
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
        (session, arrays), rows = self._fitting(inputs), []
        with self._lock, confined(self._targets.cores):
            values = session._bind(arrays)
            for target, part, program in session._parts[: 1 if self.on_board else None]:
                given = session._feed(part, values)
                nodes = {node.name: node for node in part.nodes}
                for step in program.profile(given):
                    node = nodes.pop(step.layer or "", None)  # Its work counts once.
                    rows.append(layer_time(step, node, target))
        return rows

    def trace(self, *inputs: Feed) -> dict[str, Array]:
        """Reset and run. Returns the output of each node that reaches memory, by its name."""
        session, arrays = self._fitting(inputs)
        names, layers = {node.name for node in session.graph.nodes}, dict[str, Array]()
        with self._lock:
            self.reset()
            values, source = session._bind(arrays), session.source
            if session.runs_file:  # A file has none of our layers, so our reading of it runs.
                with Session(source.with_nodes(source.nodes), session.target, self.options) as ours:
                    return ours.trace(*arrays)
            for _, part, program in session._parts:
                traced = program.trace(session._feed(part, values))
                layers.update((name, array) for name, array in traced if name in names)
        return layers

    def close(self) -> None:
        """Release the threads and the device's memory now, not when the session is collected."""
        if self._process is not _process:
            return
        with self._lock:
            self._current_state()
            self._closed, self._in_place = True, None
            while self._resized:
                self._resized.popitem()[1].close()
            while self._parts:
                self._parts.pop()[2].close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _fitting(self, feeds: Sequence[Feed]) -> "tuple[Session, Sequence[Array]]":
        """Find the session for some inputs, and make them arrays just as its programs take them."""
        if self._process is not _process:
            raise _forked()
        arrays: Sequence[Any] = feeds
        if (form := _form_of(feeds)) == self._form:
            return self, arrays
        if form not in self._resized:
            tensors, given = self.graph.inputs, in_order(self.graph.inputs, feeds)
            axes = self._resizing.open_axes if self._resizing else [()] * len(tensors)
            for tensor, array, open_axes in zip(tensors, given, axes, strict=True):
                require_shape(tensor, array, open_axes)
            arrays = [
                typed(t, array, self._warned) for t, array in zip(tensors, given, strict=True)
            ]
            if (form := _form_of(arrays)) == self._form:
                return self, arrays
        with self._lock:
            if form not in self._resized:
                self._add_shape(form)
            self._resized.move_to_end(form)
            return self._resized[form], arrays

    def _add_shape(self, form: Form) -> None:
        """Compile for other shapes, and forget those that were used longest ago."""
        self._require_open()
        assert self._resizing
        other = copy.copy(self)  # It has the same targets, lock and state.
        other._resizing, other._resized = None, OrderedDict()
        other._prepare(self._resizing.graph_for([shape for shape, _ in form]), is_resized=True)
        room = MAX_RESIZED_BYTES - other._own_bytes
        while self._resized and (
            len(self._resized) >= (MAX_SHAPES_ON_BOARD if self.on_board else MAX_SHAPES)
            or sum(kept._own_bytes for kept in self._resized.values()) > room
        ):
            self._resized.popitem(last=False)  # Another thread may be about to run it.
        self._resized[form] = other

    @cached_property
    def _own_bytes(self) -> int:
        """Estimate the memory that this shape adds: its arena, and weights that are not shared."""
        size = 3 * max((node.output.nbytes for node in self.graph.nodes), default=0)
        for target, part, _ in self._parts:
            if not isinstance(self._targets[target], SharesWeights):
                size += sum(tensor.nbytes for tensor in part.constants())
        return size

    def _require_open(self) -> None:
        if self._closed:
            raise TargetError("This session is closed. Prepare the network again.")

    def _bind(self, arrays: Sequence[Array]) -> dict[Tensor, Array]:
        """Gather what is known before a run: the inputs, the state and some constants."""
        self._require_open()
        values = dict(zip(self._fed, (*arrays, *self._current_state()), strict=False))
        if self._checks:
            self._verify(self._fed, values)
        for tensor, array in self._constants.items():
            values[tensor] = array.copy()
        return values

    def _runs_on_board(
        self, arrays: Sequence[Array], count: int, duration: float, period: float
    ) -> Iterator[TimedRun]:
        assert self.on_board
        with self._lock:
            values, ((_, sent, _), *here) = self._bind(arrays), self._parts
            carried = [
                (sent.inputs.index(before), sent.outputs.index(after))
                for before, after in self._carried
                if before in sent.inputs
            ]
            given, finished = [values[tensor] for tensor in sent.inputs], None
            with closing(self.on_board.timed_runs(given, count, duration, period, carried)) as runs:
                for run in runs:
                    if run.outputs is not finished:
                        finished = run.outputs
                        values.update(zip(sent.outputs, finished, strict=True))
                        self._verify(sent.outputs, values)
                        for _, part, program in here:
                            self._run_part(part, program, values)
                        self._keep_state(values)
                        outputs = [array.copy() for array in self._outputs(values)]
                    yield run._replace(outputs=outputs)

    def _current_state(self) -> list[Array]:
        if self._in_place:
            self._in_place.release()
        return self._state

    def _keep_state(self, values: Mapping[Tensor, Array]) -> None:
        for array, (_, after) in zip(self._state, self._carried, strict=True):
            array[...] = values[after]

    def _outputs(self, values: Mapping[Tensor, Array]) -> list[Array]:
        """Return the outputs, and of a list only as many rows as its count says."""
        if self._lengths:
            cut = {t: n.trim(values[t], values[n.count]) for t, n in self._lengths.items()}
            values = {**values, **cut}
        return [*map(values.__getitem__, self.graph.outputs)]

    def _feed(self, wanted: Graph, values: dict[Tensor, Array]) -> list[Array]:
        """The inputs of one part, after running those before it whose outputs are not known."""
        for _, part, program in self._parts:
            if part is wanted:
                break
            if any(tensor not in values for tensor in part.outputs):
                self._run_part(part, program, values)
        return [values[tensor] for tensor in wanted.inputs]

    def _run_part(
        self, part: Graph, program: Program, values: dict[Tensor, Array], with_frames: bool = False
    ) -> None:
        inputs = [*map(values.__getitem__, part.inputs)]
        has_frames = with_frames and FrameInput in map(type, inputs)
        run = cast(FitsFrames, program).run_frames if has_frames else program.run
        if cores := self._targets.cores:  # Only then, as a small model would notice the block.
            with confined(cores):
                results = run(inputs)
        else:
            results = run(inputs)
        values.update(zip(part.outputs, results, strict=True))
        if self._checks:
            self._verify(part.outputs, values)

    def _verify(self, tensors: Sequence[Tensor], values: Mapping[Tensor, Array]) -> None:
        for check in self._checks:
            if check.tensor in tensors:
                check.verify(values[check.tensor])


def _forked() -> TargetError:
    return TargetError(
        "This session was prepared before a fork, and its threads stayed in the parent. "
        "Prepare the network again in this process."
    )


def _form_of(feeds: Sequence[Any]) -> Form:
    """Give the shapes and types of dense arrays. Anything else has a form that no session has."""
    form: Form = ()
    for feed in feeds:
        if type(feed) is not np.ndarray or not feed.flags.c_contiguous:
            return (((), np.dtype(object)),)
        form += ((feed.shape, feed.dtype),)
    return form


def _holds_state(part: Graph) -> bool:
    """Whether another runtime keeps variables for a part, or for the whole file."""
    return any(
        isinstance(op, ops.ReadState) or (isinstance(op, ops.Opaque) and op.keeps_state)
        for op in (node.op for node in part.nodes)
    )


def _compile_file(graph: Graph, target: str, targets: Targets) -> Part | None:
    """Open the file that the graph was read from, if it is of the target's own format."""
    if graph.file is None or graph.file.runtime != target:
        return None
    whole = graph.with_nodes(graph.nodes)
    whole.file = graph.file
    for index, tensor in sorted(graph.file.fixed_inputs.items()):
        whole.inputs.insert(index, tensor)
    try:
        return target, whole, targets[target].compile(whole)
    except TargetError as error:
        if not targets.fallback:
            raise
        warn(f"{error} So {target} runs our translation of the model, and not its file.")
    return None


def _compile(
    graph: Graph, placement: Placement, targets: Targets, is_resized: bool
) -> list[Part] | None:
    """Each part with its target and program, or None if one failed and must be placed anew."""
    parts = []
    with ExitStack() as unless_all_compile:
        for target, part in partition(graph, placement.targets):
            program = targets.compile(target, part, is_resized=is_resized)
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
