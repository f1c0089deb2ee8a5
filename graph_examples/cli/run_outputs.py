"""How a run ends, here or on a board: its saved outputs, its checks, its costs and its verdict."""

from accessors.writers import save_arrays
from graph_examples.cli.json_output import JsonOptions, WhatRan, model_json, session_json
from graph_examples.cli.run_request import OutputOptions
from graph_examples.cli.run_result import RunResult
from graph_examples.cli.run_setup import RunSetup
from graph_examples.graph import Array, Graph
from graph_examples.measure.phases import Costs
from graph_examples.support.notices import warn
from graph_examples.support.tables import printable


def save_outputs(
    wanted: OutputOptions, graph: Graph, outputs: list[Array], gathered: list[Array]
) -> None:
    """Save one run's `outputs`, or those `gathered` from all the pictures, as was asked."""
    if wanted.save_output:
        save_arrays(wanted.save_output, gathered)
    if wanted.dump:
        from graph_examples.formats.hdf5 import write_tensors

        write_tensors(wanted.dump, graph.outputs, outputs, named=False)


def conclude(
    setup: RunSetup, ran: WhatRan, result: RunResult, costs: Costs, checked: bool, json: JsonOptions
) -> int:
    """Print all that follows the answers, and return the exit status."""
    if result.fault and result.fault.kind == "nan":
        warn(f"The output holds NaN, from '{printable(result.fault.layer)}' on.")
    for section in result.sections():
        print(f"\n{section}")
    if costs.samples_ms:
        print(f"\n{costs.format()}")
    else:
        print(f"\n{costs.format_first_run()} For a steady time, give --iterations.")
    if result.passed and not checked:
        print("\nNothing was compared: give --reference or --compare-with to check the output.")
    else:
        print()
    if json.json:
        spent = {key: getattr(costs, key) for key in ("timing_ms", "memory_mb", "peak_rss_mb")}
        json.write(model_json(setup.model) | session_json(ran) | result.json() | spent)
    print("Test passed" if result.passed else "Test FAILED")
    return 0 if result.passed else 1
