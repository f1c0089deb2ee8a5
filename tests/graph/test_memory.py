"""Views and the arena: tensors share memory only where that is harmless."""

from itertools import combinations

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from graph_examples.backends.ref import RefProgram
from graph_examples.graph import ops
from graph_examples.graph.arena import plan_arena
from graph_examples.graph.views import find_views
from tests.backends import cases


def addresses(view, shape):
    steps = zip(np.indices(shape), view.strides(shape), strict=True)
    return view.offset + sum(index * stride for index, stride in steps)


@pytest.mark.parametrize("name", ["branches", "slices", "concats"])
def test_tensors_written_through_their_views_do_not_disturb_each_other(name):
    graph, feed = cases.build(cases.ANY_TYPE[name], "float32")
    traced = dict(RefProgram(graph).trace(feed))
    values = dict(zip(graph.inputs, feed, strict=True))
    values |= {node.output: traced[node.name] for node in graph.nodes}
    views = find_views(graph)
    memory = {view.storage: np.full(view.storage.size, np.nan) for view in views.values()}
    for tensor, array in values.items():
        memory[views[tensor].storage][addresses(views[tensor], tensor.shape)] = array
    assert any(views[tensor].storage is not tensor for tensor in values)
    for tensor, array in values.items():
        stored = memory[views[tensor].storage][addresses(views[tensor], tensor.shape)]
        np.testing.assert_array_equal(stored, array, tensor.name)


def test_the_parts_of_a_concat_lie_inside_it():
    b = cases.Builder("float32")
    x = b.input(1, 4, 4, 3)
    parts = b.conv(x, 5), b.conv(x, 7)
    whole = b.add(ops.Concat(3), *parts)
    views = find_views(b.finish(whole)[0])
    found = [(views[part].storage, views[part].offset, views[part].pitch) for part in parts]
    assert found == [(whole, 0, 12), (whole, 5, 12)]


@settings(max_examples=100)
@given(
    steps=st.lists(st.lists(st.integers(0, 9), max_size=3), max_size=15),
    sizes=st.lists(st.integers(1, 500), min_size=10, max_size=10),
)
def test_buffers_alive_together_never_overlap(steps, sizes):
    arena = plan_arena(steps, dict(enumerate(sizes)))
    assert set(arena.offsets) == {buffer for step in steps for buffer in step}
    uses = {b: [i for i, step in enumerate(steps) if b in step] for b in arena.offsets}
    for buffer, offset in arena.offsets.items():
        assert offset % 64 == 0
        assert 0 <= offset <= arena.size - sizes[buffer]
    for low, high in combinations(sorted(arena.offsets, key=arena.offsets.get), 2):
        if uses[low][0] <= uses[high][-1] and uses[high][0] <= uses[low][-1]:
            assert arena.offsets[low] + sizes[low] <= arena.offsets[high]


def test_a_chain_needs_two_buffers():
    steps = [(index, index + 1) for index in range(20)]
    assert plan_arena(steps, dict.fromkeys(range(21), 640)).size == 1280
