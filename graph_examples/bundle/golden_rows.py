"""Restates the sets of rows for `c/program/rows.c`, which sees outputs as they are stored."""

from dataclasses import replace

import numpy as np

from graph_examples.backends.native.data_file import Fields
from graph_examples.check import Expectation
from graph_examples.check.allowances import Expected
from graph_examples.check.rows import to_rows
from graph_examples.graph import Array


def as_stored(expectation: Expectation) -> list[Expected]:
    """Give each output's values and allowances in its own order and units."""
    records = expectation.measured.copy()
    for index, (expected, values) in enumerate(zip(records, expectation.values, strict=True)):
        if expected.sets:
            allowed = np.zeros(values.size)
            allowed[_places(expected)] = expected.allowed / expected.tensor.scale
            records[index] = replace(expected, values=values, allowed=allowed)
    return records


def add_row_sets(fields: Fields, expectation: Expectation) -> None:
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
