"""Compares a session's layers with another session's, or with those saved in a folder."""

from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from accessors.base import FilePath
from graph_examples.check import layers
from graph_examples.check.layer_files import LayerDump, read_layers, write_layers
from graph_examples.check.layers import LayerComparison, trace_layers
from graph_examples.check.tolerance import Arithmetic, Tolerance
from graph_examples.graph import Array, Graph, ops
from graph_examples.jobs.options import SessionOptions
from graph_examples.jobs.running import open_session
from graph_examples.runtime import Session
from graph_examples.support.notices import warn
from graph_examples.support.outputs import require_replaceable


def compare_layers(
    session: Session,
    other: Session | FilePath | LayerDump,
    *inputs: ArrayLike,
    atol: float | None = None,
    rtol: float | None = None,
) -> LayerComparison:
    """Run `session`, and judge each layer against `other`: a session, or a folder of `dump_layers`.

    By default a layer may be off by what its rounding and its inputs explain. `atol` and `rtol`
    replace that rule, and the one that is left out is 0.
    """
    if not isinstance(other, Session | LayerDump):
        other = read_layers(other)
    arrays = _as_fed(session, inputs)
    actual = trace_layers(session, arrays)
    if isinstance(other, Session):
        expected = trace_layers(other, arrays)
        if session.devices == other.devices and session.target == other.target:
            warn(f"{other.target} is being compared with itself, which proves little. Try ref.")
        elif shared := _on_cpu(session) & _on_cpu(other):
            warn(f"{len(shared)} layer(s) ran on cpu in both runs, so only their inputs differ.")
    else:
        other.warn_if_foreign(session.graph, arrays)
        expected = other.layers
    tolerance = None if atol is None and rtol is None else Tolerance(atol or 0, rtol or 0)
    sides = [Arithmetic.of(side) for side in (session, other) if isinstance(side, Session)]
    return layers.compare_layers(session.graph, actual, expected, tolerance, sides)


def dump_layers(
    session: Session, folder: FilePath, *inputs: ArrayLike, force: bool = False
) -> None:
    """Run, and save each layer's output in `folder`, to compare with on another machine.

    Without `force`, it replaces no file that it did not write, or that has been changed since.
    """
    require_replaceable(folder, "layers", force)
    arrays = _as_fed(session, inputs)
    write_layers(folder, session.graph, arrays, trace_layers(session, arrays), force=force)


def open_other_side(graph: Graph, target: str, options: SessionOptions) -> Session:
    """Prepare a graph on the target that it is to be compared with.

    Layers may fall back, but not the whole target, lest one be compared with itself unawares.
    """
    empty = Graph(graph.inputs, [], graph.inputs)
    open_session(empty, target, replace(options, fallback=False, op_targets=None)).close()
    pins = {ops.Opaque.kind: "cpu"}
    return open_session(graph, target, replace(options, fallback=True, op_targets=pins))


def _as_fed(session: Session, inputs: tuple[ArrayLike, ...]) -> list[Array]:
    """Give floats the type that the session will, so that their digests are those of its inputs."""
    arrays = list(map(np.asarray, inputs))
    for index, (array, tensor) in enumerate(zip(arrays, session.graph.inputs, strict=False)):
        if tensor.is_float and array.dtype.kind == "f":
            arrays[index] = array.astype(tensor.dtype, copy=False)
    return arrays


def _on_cpu(session: Session) -> set[str]:
    return {
        node.name
        for node in session.graph.nodes
        if session.target == "cpu"
        or node.name in session.fallback_nodes
        or isinstance(node.op, ops.Opaque)
    }
