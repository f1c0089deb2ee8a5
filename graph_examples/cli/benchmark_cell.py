"""The work of one benchmark cell. Each function here runs in a process of its own."""

import io
from argparse import Namespace
from contextlib import redirect_stderr

from graph_examples.cli.input_flags import read_inputs
from graph_examples.cli.model_flags import load_model
from graph_examples.cli.target_flags import open_session
from graph_examples.graph import Array
from graph_examples.measure import machine
from graph_examples.measure.isolation import Failure
from graph_examples.measure.phases import Phases, peak_rss_mb
from graph_examples.measure.profile import profile_layers
from graph_examples.measure.sweep import Measurement
from graph_examples.measure.tolerance import BENCHMARK_ERROR, output_error
from graph_examples.support.notices import warn


def expected_outputs(args: Namespace, judge: str) -> tuple[str, list[Array]]:
    """The target that really computed them, and the outputs."""
    model = load_model(args)
    with open_session(model, args, target=judge, fallback=True, op_targets=None) as session:
        return session.target, session.run(*read_inputs(args, model).arrays)


def measure_cell(args: Namespace, judge: str, expected: list[Array]) -> Measurement | Failure:
    """Time the one model, target, type and thread count that `args` names."""
    phases = Phases()
    # The parent has read the model too, and has given the warnings about it once.
    with phases.phase("load"), redirect_stderr(io.StringIO()):
        model = load_model(args)
        inputs = read_inputs(args, model).arrays
    with phases.phase("prepare"):
        session = open_session(model, args)
    with session:
        if session.target != args.target:
            return Failure("error", f"Target {args.target} would run none of this model's layers.")
        outputs = phases.run(session, inputs, warmup=args.warmup, iterations=args.iterations)
        record, timing, peak = machine.record(session.device), phases.timing_ms(), peak_rss_mb()
        error = output_error(session.graph, outputs, expected)
        if not error <= BENCHMARK_ERROR[model.data_type]:
            return Failure(
                "wrong",
                f"The output differs from that of {judge} by a relative L2 error of {error:.2g}. "
                f"Find the layer with --compare-with={judge}.",
            )
        for doubt in machine.doubts(record, phases.samples):
            warn(doubt)
        return Measurement(
            checked_against=judge,
            relative_l2=error,
            fallback_nodes=session.fallback_nodes,
            timing_ms=timing,
            samples_ms=phases.samples,
            memory_mb=phases.memory_mb(),
            peak_rss_mb=peak,
            machine=record,
            layers=profile_layers(session, inputs),
        )
