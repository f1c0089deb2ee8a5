"""Compiles for the chosen device, and loads the result on it."""

from dataclasses import replace
from functools import partial

from graph_examples.backends.base import Device, Options
from graph_examples.backends.cl.device import open_device
from graph_examples.backends.cl.discovery import DeviceInfo
from graph_examples.backends.cl.program import ClProgram
from graph_examples.graph import Graph, Node
from graph_examples.support.notices import warn


class ClBackend:
    def __init__(self, info: DeviceInfo, options: Options) -> None:
        self._open = open_device(info, options.cl_tiles, options.cl_cache)
        self._compiler = self._open.compiler(options)
        # PoCL has a compute unit for each of its threads. A GPU is driven by one.
        threads = info.compute_units if info.kind == "cpu" else 1
        if info.kind == "cpu" and options.threads not in (0, threads):
            warn(
                f"{info.name} runs {threads} thread(s), not {options.threads}. Only PoCL takes a "
                "number of threads, and only when OpenCL first starts in a process."
            )
        self.device = Device(info.name, info.kind, threads, info.release, self._open.features.half)

    def supports(self, node: Node) -> bool:
        return self._compiler.supports(node)

    def compile(self, graph: Graph) -> ClProgram:
        if self._compiler.options.tuner:
            from graph_examples.backends.cl.probe import probe

            probe(self._open)  # The search would take a dead device for one that refuses each plan.
            self._compiler.tune(graph, partial(ClProgram, replace(self._open, use_cache=False)))
        return ClProgram(self._open, self._compiler.compile(graph))
