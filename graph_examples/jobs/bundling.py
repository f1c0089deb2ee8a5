"""Computes a bundle's golden."""

from graph_examples.bundle.division import Division
from graph_examples.bundle.golden_file import Golden
from graph_examples.jobs.inputs import Inputs
from graph_examples.jobs.verdict import Conversion
from graph_examples.runtime import Session
from graph_examples.support.errors import Fault


def compute_golden(conversion: Conversion, division: Division, inputs: Inputs) -> Golden | Fault:
    """Run what is bundled on `ref`. It fails if the model is at fault, so no board could pass."""
    with Session(division.bundled, "ref") as session:
        outputs = session.run(*inputs.arrays)
        fault = None
        if not division.left.nodes:
            fault = conversion.non_finite_fault(session, inputs.arrays, outputs)
    rows = len(inputs.pictures) or (1 if inputs.source == "random" else None)
    return fault or conversion.narrowing_fault(inputs) or Golden(inputs.arrays, outputs, rows)
