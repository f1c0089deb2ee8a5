"""The `run` command, which is also what each network's module does."""

from argparse import ArgumentParser, Namespace
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

import numpy as np

from accessors.writers import save_arrays
from graph_examples.cli import inspection
from graph_examples.cli.accuracy import add_accuracy_arguments, measure_accuracy
from graph_examples.cli.banner import print_banner
from graph_examples.cli.flags import number, output_file
from graph_examples.cli.input_flags import add_input_arguments, picture_batch
from graph_examples.cli.json_output import model_json, session_json, write_json
from graph_examples.cli.legacy import add_legacy_arguments, apply_legacy_arguments
from graph_examples.cli.model_flags import add_model_arguments
from graph_examples.cli.plan import Plan, make_plan
from graph_examples.cli.reference import format_matches, matches_json
from graph_examples.cli.target_flags import add_target_arguments, open_session
from graph_examples.cli.terminal import above
from graph_examples.cli.verdict import OutputWatch
from graph_examples.graph import Array
from graph_examples.measure.phases import Phases, peak_rss_mb
from graph_examples.measure.tables import printable
from graph_examples.runtime import Session
from graph_examples.support.notices import progress, warn
from graph_examples.zoo import Network

if TYPE_CHECKING:
    from graph_examples.quantize.soundness import Fault


def add_arguments(parser: ArgumentParser, network: Network | None = None) -> None:
    add_model_arguments(parser, network)
    add_input_arguments(parser)
    add = parser.add_argument_group("output").add_argument
    add("--labels", metavar="FILE", help="class names, one a line")
    add("--reference", metavar="FILE", help="compare with a .npy, .npz or expected.h5")
    add(
        "--atol",
        metavar="X",
        type=number(0),
        help="absolute tolerance, replacing the default",
    )
    add("--rtol", metavar="X", type=number(0), help="relative tolerance, likewise")
    add("--save-output", metavar="FILE", type=output_file, help=".npy, or .npz for several outputs")
    add("--save-image", metavar="FILE", type=output_file, help="the boxes, or the output picture")
    add("--dump", metavar="FILE.h5", type=output_file, help="the outputs, in Samsung ONE's form")
    add_target_arguments(parser)
    inspection.add_inspection_arguments(parser)
    add_accuracy_arguments(parser)
    add_legacy_arguments(parser)


def run(args: Namespace) -> int:
    phases = Phases()
    apply_legacy_arguments(args)
    with phases.phase("load"):
        plan = make_plan(args)
    with phases.phase("prepare"):
        session = open_session(plan.model, args)
    with session:
        print_banner(args, plan.model, session)
        result = _carry_out(args, plan, session, phases)
    if args.iterations:
        print(f"\n{phases.format()}")
    if args.csv:
        phases.write_csv(args.csv, plan.model.name, session.target)
    if result["passed"] and not (plan.reference or plan.other_side or plan.validation):
        print("\nNothing was compared: give --reference or --compare-with to check the output.")
    else:
        print()
    result |= {
        "timing_ms": phases.timing_ms(),
        "memory_mb": phases.memory_mb(),
        "peak_rss_mb": peak_rss_mb(),
    }
    write_json(args, model_json(plan.model) | session_json(session) | result)
    print("Test passed" if result["passed"] else "Test FAILED")
    return 0 if result["passed"] else 1


def _carry_out(args: Namespace, plan: Plan, session: Session, phases: Phases) -> dict[str, Any]:
    """Everything that needs the session. Returns its part of the JSON."""
    inputs = plan.inputs.arrays
    outputs = phases.run(session, inputs, warmup=args.warmup, iterations=args.iterations)
    machine = inspection.record_machine(args, session, phases)
    quantization = _report_quantization(args, plan)
    watch = OutputWatch(plan.conversion, session)
    accuracy = match = None
    if plan.validation:
        accuracy = measure_accuracy(session, plan.validation, watch)
    else:
        watch.see(inputs, outputs)
        gathered = _show_all(args, plan, watch, outputs)
        _save(args, session, outputs, gathered)
        if plan.reference:
            pinned = dict(args.op_target or ()).values()
            matches = plan.reference.compare(session, gathered, args.atol, args.rtol, pinned)
            print(f"\n{format_matches(matches, plan.reference.name)}")
            match = matches_json(matches)
    profile = inspection.profile(args, session, inputs)
    layers, passed = inspection.check_layers(args, plan.model, session, inputs, plan.other_side)
    drifts = _report_drifts(plan, session)
    fault = watch.fault or _narrowing_fault(plan)
    if fault and fault.kind == "nan":
        warn(f"The output holds NaN, from '{printable(fault.layer)}' on.")
    if fault:
        print(f"\n{printable(fault.message)}")
    passed &= (not match or bool(match["passed"])) and not fault
    first = plan.answers.rows[0] if plan.answers.rows else {}
    return {
        "passed": passed,
        "input": plan.inputs.source,
        "top": first.get("top"),
        "detections": first.get("detections"),
        "rows": plan.answers.rows if len(plan.answers.rows) > 1 else None,
        "match": match,
        "accuracy": accuracy,
        "fault": fault and asdict(fault),
        "layers": layers,
        "against_float": drifts,
        "profile": profile,
        "quantization": quantization,
        "machine": machine,
    }


def _report_drifts(plan: Plan, session: Session) -> object:
    if plan.other_side != inspection.FLOAT:
        return None
    drifts = plan.conversion.drifts(session, plan.inputs.arrays)
    print(f"\n{inspection.format_drifts(drifts)}")
    return [asdict(drift) for drift in drifts]


def _narrowing_fault(plan: Plan) -> "Fault | None":
    """Whoever compares with a folder has no time for `ref`, and judged the type where it ran."""
    if not isinstance(plan.other_side, str):
        return None
    target = "ref" if plan.other_side in ("ref", inspection.FLOAT) else "cpu"
    return plan.conversion.narrowing_fault(plan.inputs, target)


def _show_all(args: Namespace, plan: Plan, watch: OutputWatch, outputs: list[Array]) -> list[Array]:
    """Show the first batch's answers, and run and show the rest of a folder.

    Returns the outputs to save or compare, which for a folder have a row for each picture.
    """
    pictures = plan.inputs.pictures
    if plan.inputs.source == "random":
        print("The input is seeded random. Give --image or --input for a real one.\n")
    if len(pictures) <= 1:
        plan.answers.show(plan.model, outputs, pictures)
        return outputs
    batch, kept = len(plan.inputs.arrays[0]), []
    for start in (bar := progress(range(0, len(pictures), batch), "Running")):
        paths = pictures[start : start + batch]
        if start:
            outputs = watch.run(*picture_batch(plan.model, paths))
        with above(bar):
            plan.answers.show(plan.model, outputs, paths)
        if args.save_output or plan.reference:
            kept.append([array[: len(paths)] for array in outputs])
    return [np.concatenate(parts) for parts in zip(*kept, strict=True)]


def _save(args: Namespace, session: Session, outputs: list[Array], gathered: list[Array]) -> None:
    if args.save_output:
        save_arrays(args.save_output, gathered)
    if args.dump:
        from graph_examples.formats.hdf5 import write_tensors

        write_tensors(args.dump, session.graph.outputs, outputs, named=False)


def _report_quantization(args: Namespace, plan: Plan) -> object:
    if not plan.samples:
        return None
    from graph_examples.quantize import error_report

    report = error_report(plan.stored.graph, plan.model.graph, plan.samples)
    print(*[report.table()] * args.profile, report.summary(), sep="\n", end="\n\n")
    return asdict(report)
