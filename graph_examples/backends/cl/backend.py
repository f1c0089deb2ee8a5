"""The backend: from a graph to a program on the chosen device."""

from graph_examples.backends.base import Device, Options
from graph_examples.backends.cl.device import open_device
from graph_examples.backends.cl.discovery import DeviceInfo
from graph_examples.backends.cl.kernels.convolution import Convolution
from graph_examples.backends.cl.lowering import lower, supports
from graph_examples.backends.cl.probe import probe
from graph_examples.backends.cl.program import ClProgram
from graph_examples.backends.cl.tuner import Tuner
from graph_examples.graph import Graph, Node, ops
from graph_examples.graph.passes.expand_transposed import expand_transposed
from graph_examples.graph.views import find_views
from graph_examples.support.notices import warn


class ClBackend:
    def __init__(self, info: DeviceInfo, options: Options) -> None:
        self._open = open_device(info, options.cl_tiles, options.cl_cache)
        self._tuner, self._tunes = Tuner(self._open, options), options.tuner
        # PoCL has a compute unit for each of its threads. A GPU is driven by one.
        threads = info.compute_units if info.kind == "cpu" else 1
        if info.kind == "cpu" and options.threads not in (0, threads):
            warn(
                f"{info.name} runs {threads} thread(s), not {options.threads}. Only PoCL takes a "
                "number of threads, and only when OpenCL first starts in a process."
            )
        self.device = Device(info.name, info.kind, threads, info.driver, self._open.features.half)

    def supports(self, node: Node) -> bool:
        return supports(node)

    def compile(self, graph: Graph) -> ClProgram:
        if self._tunes:
            probe(self._open)  # The search would take a dead device for one that refuses each plan.
            expanded = expand_transposed(graph)
            views = find_views(expanded)
            weighted = (node for node in expanded.nodes if isinstance(node.op, ops.Weighted))
            self._tuner.tune(Convolution.place(node, views) for node in weighted)
        lowered = lower(graph, self._open.family, self._open.features, self._tuner.plan)
        return ClProgram(self._open, lowered)
