"""Lays out golden.bin, which `c/program/golden.c` reads: all that `run` knows beyond the library.

The rules stay in Python. The C gets each value's tolerance, as a table.
"""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from accessors.decoding.decoders import Decoder
from graph_examples.backends.compiler import Compiler
from graph_examples.backends.native.data_file import DataFile, Fields
from graph_examples.backends.native.part import CompiledPart
from graph_examples.bundle.answers import decoder_trials
from graph_examples.bundle.frame_trial import frame_trial
from graph_examples.check import Expectation
from graph_examples.check.allowances import Expected
from graph_examples.check.rows import to_rows
from graph_examples.frames.fitting import Fitting
from graph_examples.graph import Array
from graph_examples.graph.state import CHECKED_RUNS
from graph_examples.model.description import Model
from graph_examples.model.tasks import planar_shape
from graph_examples.runtime.session import layer_time
from graph_examples.support.tables import printable

_TARGET_NAMES = {"neon": "Neon", "cl": "CL"}
# The keys of `run`'s JSON for what a bundle does not do.
_NULL_KEYS = ("check", "accuracy", "layers", "against_float", "quantization", "soak")


@dataclass(frozen=True)
class Golden:
    """What a bundle runs to check itself. `rows` of the inputs are distinct enough to show.

    For a model with state, `later` expects the outputs and the state after `CHECKED_RUNS` runs.
    """

    inputs: Sequence[Array]
    expectation: Expectation
    rows: int | None = None
    later: Expectation | None = None


def golden_file(
    model: Model,
    fittings: Mapping[int, Fitting],
    decoder: Decoder | None,
    golden: Golden,
    compiled: CompiledPart,
    compiler: Compiler,
    owner: DataFile,
) -> DataFile:
    """`model` has the graph that was compiled, and `owner` is its model.bin."""
    graph, target = model.graph, compiler.target
    fields = Fields().numbers(owner.checksum)
    fields.texts(target, _banner(model, compiler), _identity(model, target))
    fields.numbers(model.data_type != "F32", golden.rows or 0)
    _add_picture_output(fields, model)
    for array in golden.inputs:
        fields.array(array)
    _add_expected(fields, golden.expectation)
    fields.numbers(CHECKED_RUNS if golden.later else 0)
    if golden.later:
        _add_expected(fields, golden.later)
    weak = golden.expectation.weak if not golden.later or golden.later.weak else None
    fields.texts(f"Nothing was checked. {weak}" if weak else "")
    nodes = {node.name: node for node in graph.nodes}
    for step in compiled.steps:
        row = layer_time(step, nodes.pop(step.layer or "", None), target)
        fields.texts(row.name, row.kind, row.kernel).numbers(row.flops, row.bytes_moved)
    fields.pieces += frame_trial(graph, fittings).pieces
    fields.array(decoder_trials(decoder, [one.values for one in _as_stored(golden.expectation)]))
    _add_row_sets(fields, golden.expectation)
    return DataFile.of(*fields.pieces)


def _banner(model: Model, compiler: Compiler) -> str:
    weights = model.weights
    rows = {
        "Target": _TARGET_NAMES[compiler.target],
        "Data type": model.data_type,
        "Fast math enabled?": str(compiler.options.fast_math).lower(),
        "Network": model.name + (f" ({model.variant} variant)" if model.variant else ""),
        "Weights": f"{f'{weights.source} {weights.origin}'.strip()}, digest {weights.digest}",
        "Compiled for": compiler.name,
    }
    return "\n".join(f"{name} : {printable(value)}" for name, value in rows.items())


def _identity(model: Model, target: str) -> str:
    members: dict[str, object] = {
        "model": model.name,
        "variant": model.variant,
        "weights": vars(model.weights),
        "type": model.data_type,
        "target_requested": target,
        "target": target,
        "fallback_nodes": [],
        "fallback_operators": [],
        "passed_over": [],
    }
    return json.dumps(members | dict.fromkeys(_NULL_KEYS), indent=1)[1:-1].strip()


def _add_picture_output(fields: Fields, model: Model) -> None:
    if model.task != "image":
        fields.numbers(0)
        return
    first, fit = model.graph.outputs[0], model.preprocessing
    fields.numbers(
        *planar_shape(first)[1:], first.shape[0], first.layout == "NHWC", bool(fit and fit.bgr)
    )
    for level in model.output_range or (np.nan, np.nan):
        fields.real(level)


def _add_expected(fields: Fields, expectation: Expectation) -> None:
    for expected in _as_stored(expectation):
        fields.array(expected.values).array(expected.allowed)
        fields.numbers(len(expected.ties)).array(expected.ties).texts(expected.rule)


def _as_stored(expectation: Expectation) -> list[Expected]:
    """Give each output's values and allowances in its own order and units."""
    records = expectation.measured.copy()
    for index, (expected, values) in enumerate(zip(records, expectation.values, strict=True)):
        if expected.sets:
            allowed = np.zeros(values.size)
            allowed[_places(expected)] = expected.allowed / expected.tensor.scale
            records[index] = replace(expected, values=values, allowed=allowed)
    return records


def _add_row_sets(fields: Fields, expectation: Expectation) -> None:
    """Restate the sets of rows for `c/program/rows.c`, which sees outputs as they are stored."""
    records, groups = expectation.measured, dict[int, dict[int, int]]()
    for index, expected in enumerate(records):
        if expected.sets:  # The outputs of one ranking share their sets.
            groups.setdefault(id(expected.sets), {}).setdefault(id(expected.tensor), index)
    members = [list(group.values()) for group in groups.values()]
    fields.numbers(sum(len(records[group[0]].sets) for group in members))
    for group in members:
        places = np.concatenate([_places(records[index]) for index in group], axis=2)
        outputs = [index for index in group for _ in range(records[index].values.shape[2])]
        scales = np.array([records[index].tensor.scale for index in outputs])
        zeros = np.array([records[index].tensor.zero_point for index in outputs])
        for rows, own in zip(records[group[0]].sets, places, strict=True):
            fields.numbers(*own.shape).words(outputs).array(own).array(rows.steady.astype(np.int64))
            fields.array(rows.low / scales + zeros).array(rows.high / scales + zeros)


def _places(expected: Expected) -> Array:
    """Give each column of each row of each list its flat place in the output."""
    tensor = expected.tensor
    return to_rows(np.arange(tensor.size), tensor, expected.ranked).astype(np.int64)
