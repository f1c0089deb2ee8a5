"""A compiled model that is loaded on a board. Every time that it gives is the board's own."""

import math
import struct
from collections.abc import Generator, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from enum import IntEnum

import numpy as np

from graph_examples.backends.base import Step, TimedRun
from graph_examples.backends.board.link import Piece
from graph_examples.backends.board.machine import Board
from graph_examples.backends.board.server import Server
from graph_examples.backends.compiler import Compiled, Compiler
from graph_examples.backends.native.model_file import NativeModel
from graph_examples.backends.native.programs import server_program
from graph_examples.graph import Array
from graph_examples.support.digest import digest

# The structures of `native/c/board/server.c`.
_LOADED = struct.Struct("<3d")
_PACE = struct.Struct("<5d")
_BATCH = struct.Struct("<7d")
_RUN = struct.Struct("<3d")
_PART = struct.Struct("<5q")
_SENSORS = ("clock_mhz", "gpu_clock_mhz", "temperature_c")
_REPORTS = 120  # In a soak, as many as its plots have points.
_REPORT_SECONDS = (0.02, 1.0)


class _Task(IntEnum):
    REPEAT = 0  # Takes a pace, the state's pairs and the inputs. Gives batches of runs.
    PROFILE = 1  # Takes the inputs. Gives each step's time.
    FEED = 2  # Takes the inputs, and runs nothing.
    ADVANCE = 3  # Runs a part of the model, and gives a stretch of its memory.

    def request(self, *pieces: Piece) -> list[Piece]:
        return [self.to_bytes(8, "little"), *pieces]


class BoardProgram:
    """`seconds` is the time that the board has spent on it: `load_ms`, and then the runs.

    `memory_kb` has the resident and the peak memory of its process there, at the last report.
    """

    def __init__(
        self, board: Board, compiler: Compiler, compiled: Compiled, driver_settings: str = ""
    ) -> None:
        self._board, self._compiler, self._compiled = board, compiler, compiled
        self._model = model = NativeModel(compiled.graph, compiled, compiler)
        self._code = server_program(board.architecture, compiler.target, model.part.assembly)
        self.digest = digest(self._code, str(model.calls.checksum), driver_settings, board.identity)
        self._server: Server | None = self._start()
        resident, peak, self.load_ms = _LOADED.unpack(self._server.greeting)
        self.seconds: float = self.load_ms / 1e3
        self.memory_kb = int(resident), int(peak)
        self._unfused: BoardProgram | None = None

    def run(self, inputs: Sequence[Array]) -> list[Array]:
        (run,) = self.timed_runs(inputs, 1)
        return [array.copy() for array in run.outputs]

    def timed_runs(
        self,
        inputs: Sequence[Array],
        count: int,
        duration: float = 0.0,
        period: float = 0.0,
        carried: Sequence[tuple[int, int]] = (),
    ) -> Generator[TimedRun, None, None]:
        """Do the work of `Session.timed_runs`, with no word from this machine between two runs.

        The board compares each run's outputs with those before, and sends them only if they differ.
        Runs that gave the same bytes share one list of outputs. Each pair of `carried` has the
        place of an input, and that of the output which the next run takes for it.
        """
        length, (least, most) = duration or count * period, _REPORT_SECONDS
        report_seconds = min(max(length / _REPORTS, least), most) if length else 0.0
        pace = _PACE.pack(count, duration, period, report_seconds, len(carried))
        pace += np.array(carried, "<i8").tobytes()
        request, began, is_last = _Task.REPEAT.request(pace, *_bytes(inputs)), self.seconds, False
        with self._serving() as server:
            while not is_last:
                batch, request = memoryview(server.ask(*request)), []
                resident, peak, *sensed, runs, is_last = _BATCH.unpack_from(batch)
                self.memory_kb = int(resident), int(peak)
                known = (None if math.isnan(value) else value for value in sensed)
                sensors = dict(zip(_SENSORS, known, strict=True))
                end = _BATCH.size + int(runs) * _RUN.size
                if len(batch) > end:
                    self._outputs = self._split(batch[end:])
                for milliseconds, due, ended in _RUN.iter_unpack(batch[_BATCH.size : end]):
                    self.seconds = began + ended
                    yield TimedRun(milliseconds, due, ended, self._outputs, sensors)

    def profile(self, inputs: Sequence[Array]) -> list[Step]:
        with self._serving() as server:
            times = np.frombuffer(server.ask(*_Task.PROFILE.request(*_bytes(inputs)))).tolist()
        steps = zip(self._model.part.steps, times, strict=True)
        return [replace(step, milliseconds=milliseconds) for step, milliseconds in steps]

    def trace(self, inputs: Sequence[Array]) -> Iterator[tuple[str, Array]]:
        """Yield each node's output. One that fusion hides comes from an unfused program."""
        compiled, reached = self._compiled, 0
        if not self._unfused and (traceable := compiled.traceable()) is not compiled:
            self._unfused = BoardProgram(self._board, self._compiler, traceable)
        unfused = dict(self._unfused.trace(inputs)) if self._unfused else {}
        layers = zip(compiled.graph.nodes, compiled.layers, self._model.part.stops, strict=True)
        with self._serving() as server:
            server.ask(*_Task.FEED.request(*_bytes(inputs)))
            for node, layer, stop in layers:
                place, first, reached = layer.output, reached, max(reached, stop)
                wanted = 0, 0, 0
                if place and node.output.size:
                    wanted = place.buffer, place.offset, place.span
                part = _PART.pack(first, reached, *wanted)
                span = np.frombuffer(server.ask(*_Task.ADVANCE.request(part)), np.uint8)
                if place:
                    yield node.name, place.read(span, node.output)
                elif node.name in unfused:
                    yield node.name, unfused[node.name]

    def close(self) -> None:
        for running in (self._server, self._unfused):
            if running:
                running.close()

    def _start(self) -> Server:
        model, options = self._model, self._compiler.options
        self._outputs = self._split(memoryview(bytes(sum(t.nbytes for t in model.graph.outputs))))
        cache_folder = "." if options.cl_cache else ""
        arguments = str(options.threads), options.device or "", cache_folder, options.cores or ""
        return Server(self._board.workspace, self._code, [model.calls, model.weights], *arguments)

    @contextmanager
    def _serving(self) -> Iterator[Server]:
        """A server that is left in the midst of a task is stopped, and a new one takes the next."""
        server, self._server = self._server or self._start(), None
        try:
            yield server
        except BaseException:
            server.close()
            raise
        self._server = server

    def _split(self, content: memoryview) -> list[Array]:
        arrays, start = [], 0
        for tensor in self._model.graph.outputs:
            values = np.frombuffer(content[start : start + tensor.nbytes], tensor.dtype)
            arrays.append(values.reshape(tensor.shape).copy())
            start += tensor.nbytes
        return arrays


def _bytes(arrays: Sequence[Array]) -> list[Piece]:
    return [array.tobytes() for array in arrays]
