"""Compiles for a board's processor or GPU, and loads the result there."""

from dataclasses import replace
from itertools import pairwise

from graph_examples.backends.base import Device, Options
from graph_examples.backends.board.machine import Board, reach
from graph_examples.backends.board.program import BoardProgram
from graph_examples.backends.cl.compiler import ClCompiler
from graph_examples.backends.cl.discovery import by_preference, select
from graph_examples.backends.compiler import COMPILED_TARGETS
from graph_examples.backends.neon import NeonCompiler
from graph_examples.codegen.machine import machine_of
from graph_examples.graph import Graph, Node
from graph_examples.support import cpu
from graph_examples.support.affinity import require_cores
from graph_examples.support.errors import BoardError, DeviceError, NotApplicableError, TargetError
from graph_examples.support.options import option_name


class NeonOnBoard:
    def __init__(self, board: Board, options: Options) -> None:
        chosen = [core for core in board.cores if core.index in (options.chosen_cores or ())]
        core = (cpu.big_cores(chosen) if chosen else board.big_cores)[0]
        machine = machine_of(core, board.features, board.caches[core], options.isa)
        self._board, self._compiler = board, NeonCompiler.for_machine(machine, options)
        name, half = f"{core.model} ({machine.title})", self._compiler.native_half
        self.device = Device(name, "cpu", options.threads, native_half=half)

    def supports(self, node: Node) -> bool:
        return self._compiler.supports(node)

    def compile(self, graph: Graph) -> BoardProgram:
        return BoardProgram(self._board, self._compiler, self._compiler.compile(graph))


class ClOnBoard:
    def __init__(self, board: Board, options: Options) -> None:
        self._board, self._opencl = board, board.opencl(options.threads)
        self._info = info = select(self._opencl.devices, options.device, self._opencl.advice)
        options = replace(options, device=str(info.index))
        self._compiler = ClCompiler.probed(info, board.features, board.architecture, options)
        threads = info.compute_units if info.kind == "cpu" else 1
        self.device = Device(
            info.name, info.kind, threads, info.release, self._compiler.native_half
        )

    def supports(self, node: Node) -> bool:
        return self._compiler.supports(node)

    def compile(self, graph: Graph) -> BoardProgram:
        board, compiler = self._board, self._compiler
        uncached = replace(compiler, options=replace(compiler.options, cl_cache=False))
        try:
            compiler.tune(graph, lambda candidate: BoardProgram(board, uncached, candidate))
            return BoardProgram(board, compiler, compiler.compile(graph), self._info.settings)
        except BoardError:
            raise
        except TargetError as error:
            following = dict(pairwise(by_preference(self._opencl.devices))).get(self._info)
            next_device = str(following.index) if following else None
            raise DeviceError(str(error), self._info.name, next_device) from error


def open_on_board(target: str, url: str, options: Options) -> NeonOnBoard | ClOnBoard:
    if target not in COMPILED_TARGETS:
        raise NotApplicableError(
            f"{option_name('remote')} has the targets {' and '.join(COMPILED_TARGETS)}, and not "
            f"{target}, which needs Python on the board."
        )
    board = reach(url)
    if cores := options.chosen_cores:
        require_cores(cores, frozenset(core.index for core in board.cores), url)
    options = replace(options, threads=options.thread_count)
    return ClOnBoard(board, options) if target == "cl" else NeonOnBoard(board, options)
