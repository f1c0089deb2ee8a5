"""The work of one benchmark cell. Each function here runs in a process of its own."""

import io
from argparse import Namespace
from collections.abc import Collection
from contextlib import redirect_stderr
from dataclasses import replace

from graph_examples.cli.conversion import read_conversion
from graph_examples.cli.target_flags import open_session
from graph_examples.graph import Array
from graph_examples.measure import machine
from graph_examples.measure.isolation import Failure
from graph_examples.measure.phases import Phases, peak_rss_mb
from graph_examples.measure.profile import profile_layers
from graph_examples.measure.sweep import Measurement
from graph_examples.measure.tolerance import Arithmetic, first_mismatch, output_error
from graph_examples.runtime import Session
from graph_examples.support.notices import warn


def expected_outputs(args: Namespace, judge: str) -> tuple[str, list[Array]] | Failure:
    """The target that really computed them, and the outputs; unless no target could be right."""
    conversion, inputs = read_conversion(args)
    model = conversion.model
    with open_session(model, args, target=judge, fallback=True, op_targets=None) as session:
        outputs = session.run(*inputs.arrays)
        fault = conversion.non_finite_fault(session, inputs.arrays, outputs)
    if fault := fault or conversion.narrowing_fault(inputs, judge):
        return Failure("wrong", fault.message)
    return session.target, outputs


def measure_cell(args: Namespace, judge: str, expected: list[Array]) -> Measurement | Failure:
    """Time the one model, target, type and thread count that `args` names."""
    phases = Phases()
    # The parent has read the model too, and has given the warnings about it once.
    with phases.phase("load"), redirect_stderr(io.StringIO()):
        conversion, given = read_conversion(args)
        inputs = given.arrays
    with phases.phase("prepare"):
        session = open_session(conversion.model, args)
    with session:
        if session.target != args.target:
            return Failure("error", f"Target {args.target} would run none of this model's layers.")
        outputs = phases.run(session, inputs, warmup=args.warmup, iterations=args.iterations)
        record, timing, peak = machine.record(session.device), phases.timing_ms(), peak_rss_mb()
        pinned = dict(args.op_target or ()).values()
        if failure := _check(session, outputs, expected, judge, pinned):
            return failure
        for doubt in machine.doubts(record, phases.samples):
            warn(doubt)
        return Measurement(
            checked_against=judge,
            relative_l2=output_error(session.graph, outputs, expected),
            fallback_nodes=session.fallback_nodes,
            timing_ms=timing,
            samples_ms=phases.samples,
            memory_mb=phases.memory_mb(),
            peak_rss_mb=peak,
            machine=record,
            layers=profile_layers(session, inputs),
        )


def _check(
    session: Session,
    outputs: list[Array],
    expected: list[Array],
    judge: str,
    pinned: Collection[str],
) -> Failure | None:
    arithmetic = replace(Arithmetic.of(session, [judge, *pinned]), against_ref=judge == "ref")
    mismatch = first_mismatch(session.graph, outputs, expected, arithmetic)
    if mismatch is None:
        return None
    tensor, result = mismatch
    return Failure(
        "wrong",
        f"Output '{tensor.name}' differs from that of {judge} in {result.count - result.matches} "
        f"of {result.count} values, by a relative L2 error of {result.relative_l2:.2g}. "
        f"Find the layer with --compare-with={judge}.",
    )
