"""Looks inside a run: its timing, its profile, and its layers against another target's."""

from argparse import ArgumentParser, ArgumentTypeError, Namespace
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING

from graph_examples.cli.flags import Toggle, output_file, output_folder, whole_number
from graph_examples.cli.target_flags import open_session, target_name
from graph_examples.graph import Array, Graph, ops
from graph_examples.measure.phases import Phases
from graph_examples.measure.tables import format_table, printable
from graph_examples.runtime import Session
from graph_examples.support.notices import warn
from graph_examples.zoo.model import Model

if TYPE_CHECKING:
    from graph_examples.measure.layer_files import LayerDump
    from graph_examples.quantize.twin import LayerDrift

FLOAT = "float"


def add_inspection_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument_group("timing and layers").add_argument
    add("--iterations", metavar="N", type=whole_number(1), default=0, help="timed runs")
    add("--warmup", metavar="N", type=whole_number(0), default=0, help="untimed runs before them")
    add("--csv", metavar="FILE", type=output_file, help="write the phases, in ONE's columns")
    add("--profile", action=Toggle, default=False, help="time, GFLOP/s and kernel of each layer")
    add(
        "--trace", metavar="FILE", type=output_file, help="also write the profile as a Chrome trace"
    )
    add("--compare-with", metavar="TARGET|float|DIR", help="find the first layer that goes wrong")
    add("--dump-layers", metavar="DIR", type=output_folder, help="save every layer as .npy")


def read_other_side(args: Namespace) -> "str | LayerDump | None":
    """What --compare-with names: a target, the float model, or the layers in a folder."""
    if not args.compare_with:
        return None
    if args.compare_with.lower() == FLOAT:
        return FLOAT
    with suppress(ArgumentTypeError):
        return target_name(args.compare_with)
    from graph_examples.measure.layer_files import read_layers

    return read_layers(args.compare_with)


def record_machine(args: Namespace, session: Session, phases: Phases) -> object:
    """Call it straight after the timed runs, while the clocks and temperatures are theirs."""
    if not (args.iterations or args.json):
        return None
    from graph_examples.measure import machine

    record = machine.record(session.device)
    if args.iterations:
        print(machine.format_record(record), end="\n\n")
        for doubt in machine.doubts(record, phases.samples):
            warn(doubt)
    return record


def profile(args: Namespace, session: Session, inputs: Sequence[Array]) -> object:
    if not (args.profile or args.trace):
        return None
    from graph_examples.measure import profile as profiles

    rows = profiles.profile_layers(session, inputs)
    print(f"\n{profiles.format_profile(rows)}")
    if args.trace:
        profiles.write_chrome_trace(args.trace, rows)
    return profiles.profile_json(rows)


def check_layers(
    args: Namespace,
    model: Model,
    session: Session,
    inputs: Sequence[Array],
    other: "str | LayerDump | None",
) -> tuple[object, bool]:
    """Dump and compare the layers. Returns the JSON's `layers`, and whether they passed."""
    other = None if other == FLOAT else other
    if not (args.dump_layers or other):
        return None, True
    from graph_examples.measure.layer_files import write_layers
    from graph_examples.measure.layers import compare_layers, trace_layers
    from graph_examples.measure.tolerance import Tolerance

    layers = trace_layers(session, inputs)
    if args.dump_layers:
        write_layers(args.dump_layers, session.graph, inputs, layers)
    if other is None:
        return None, True
    if isinstance(other, str):
        # Layers may fall back, but not the target, lest one be compared with itself unawares.
        empty = replace(model, graph=Graph(model.graph.inputs, [], model.graph.inputs))
        open_session(empty, args, target=other, fallback=False, op_targets=None).close()
        pins = {ops.Opaque.kind: "cpu"}
        with open_session(model, args, target=other, fallback=True, op_targets=pins) as second:
            expected = trace_layers(second, inputs)
        if other == session.target and not args.op_target:
            warn(f"{other} is being compared with itself, which proves little. Compare with ref.")
        elif shared := _on_cpu(session) & _on_cpu(second):
            warn(f"{len(shared)} layer(s) ran on cpu in both runs, so only their inputs differ.")
    else:
        other.warn_if_foreign(session.graph, inputs)
        expected = other.layers
    is_given = args.atol is not None or args.rtol is not None
    tolerance = Tolerance(args.atol or 0, args.rtol or 0) if is_given else None
    comparison = compare_layers(session.graph, layers, expected, tolerance)
    print(f"\n{comparison.format()}")
    return comparison.json(), comparison.passed


def format_drifts(drifts: "Sequence[LayerDrift]") -> str:
    rows = [
        [layer.name, layer.kind, *(f"{x:.2e}" for x in (layer.own, layer.inherited, layer.total))]
        for layer in drifts
    ]
    table = format_table(["Layer", "Kind", "Own", "Inherited", "Total"], rows, "<<>>>")
    lines = ["Relative L2 error against float:", table]
    if worst := max(drifts, key=lambda layer: layer.own, default=None):
        lines.append(f"Largest own error: {printable(worst.name)}")
    return "\n".join(lines)


def _on_cpu(session: Session) -> set[str]:
    return {
        node.name
        for node in session.graph.nodes
        if session.target == "cpu"
        or node.name in session.fallback_nodes
        or isinstance(node.op, ops.Opaque)
    }
