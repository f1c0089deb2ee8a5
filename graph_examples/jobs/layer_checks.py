"""Opens the target that a session's layers are compared with."""

from dataclasses import replace

from graph_examples.check.layers import compare_layers as compare_layers
from graph_examples.check.layers import dump_layers as dump_layers
from graph_examples.graph import Graph, ops
from graph_examples.jobs.options import SessionOptions
from graph_examples.jobs.running import open_session
from graph_examples.runtime import Session


def open_other_side(graph: Graph, target: str, options: SessionOptions) -> Session:
    """Prepare a graph on the target that it is to be compared with.

    Layers may fall back, but not the whole target, lest one be compared with itself unawares.
    """
    if options.remote and target in ("neon", "cl"):
        return open_session(graph, target, replace(options, fallback=False))
    options = replace(options, remote=None)
    empty = Graph(graph.inputs, [], graph.inputs)
    open_session(empty, target, replace(options, fallback=False, op_targets=None)).close()
    pins = {ops.Opaque.kind: "cpu"}
    return open_session(graph, target, replace(options, fallback=True, op_targets=pins))
