"""int64 never wraps at 32 bits, and an index outside a gather is an error."""

from pathlib import Path

import numpy as np
import onnx
import pytest

from graph_examples.cli import main
from graph_examples.formats.tflite.read import read_tflite
from graph_examples.graph import Tensor
from graph_examples.graph.guards import input_bounds, lift_guards
from graph_examples.quantize import to_half, to_int8
from graph_examples.runtime import Session
from graph_examples.support.errors import InputError
from tests.backends.agreement import require_opencl
from tests.formats import operators
from tests.formats.oracles import run_litert
from tests.onnx_format.models import Sketch, opaque_nodes, read, run, run_in_runtime

FAULTS = Path(__file__).parents[1] / "faults"
INT64, FLOAT = onnx.TensorProto.INT64, onnx.TensorProto.FLOAT
TABLE = np.arange(40, dtype=np.float32).reshape(10, 4)


@pytest.fixture(params=["neon", "cl", "cpu", "ref"])
def target(request):
    if request.param == "cl":
        require_opencl()
    return request.param


def integers(s, *values):
    return s.input(len(values), values=np.int64(values))


def test_wide_integers_match(target):
    name = FAULTS / "wide_integers"
    data = [f"--input={name}.in.npz", f"--reference={name}.expected.npz"]
    assert main(["run", f"{name}.onnx", *data, f"--target={target}"]) == 0


def test_an_index_past_the_end_names_its_layer(target, capsys):
    name = FAULTS / "index_past_end"
    assert main(["run", f"{name}.onnx", f"--input={name}.in.npz", f"--target={target}"]) == 2
    assert "'Gather0'" in capsys.readouterr().err


WIDE = {
    "hash": lambda s, x: s.Mod(s.Mul(x, np.int64(1_000_003)), np.int64(97)),
    "cube": lambda s, x: s.Mul(s.Mul(x, x), x),
    "product": lambda s, x: s.ReduceProd(x),
    "large constant": lambda s, x: s.Sub(s.Add(x, np.int64(2**40)), x),
    "after a node on cpu": lambda s, x: s.Add(s.Pow(x, np.int64(3)), np.int64(1)),
    "near the limit": lambda s, x: s.Add(x, np.int64(2**31 - 9)),
}


@pytest.mark.parametrize("name", WIDE)
def test_what_needs_64_bits_gets_them(name, tmp_path):
    s = Sketch()
    model = s.model(WIDE[name](s, integers(s, 3, 70_000, -90_000)), INT64)
    actual = run(read(model, tmp_path), s.feed, "neon")
    np.testing.assert_array_equal(actual[0], run_in_runtime(model, s.feed)[0], strict=True)


LIMITED = {
    "copy": (lambda s, x: s.Concat(x, x, axis=0), np.int64, 2**31 - 1, 2**31),
    "increment": (lambda s, x: s.Add(x, np.int64(1)), np.int64, 2**30 - 1, 2**31 - 1),
    "square": (lambda s, x: s.Mul(x, x), np.int64, 2**15 - 1, 70_000),
    "sum": (lambda s, x: s.ReduceSum(x), np.int64, 2**29 - 1, 2**30),
    "from int32": (lambda s, x: s.Mul(s.Cast(x, to=INT64), np.int64(4)), np.int32, 2**28, 2**30),
    "from floats": (lambda s, x: s.Cast(x, to=INT64), np.float32, 1e9, 3e9),
}


@pytest.mark.parametrize("name", LIMITED)
def test_our_kernels_give_the_right_value_or_an_error(name, tmp_path):
    build, dtype, fits, wraps = LIMITED[name]
    s = Sketch()
    model = s.model(build(s, s.input(4, values=np.full(4, fits, dtype))), INT64)
    graph, large = read(model, tmp_path), [np.full(4, wraps, dtype)]
    with Session(graph, "neon", fallback=False) as session:
        np.testing.assert_array_equal(session.run(*s.feed), run_in_runtime(model, s.feed))
        with pytest.raises(InputError, match=r"32 bits.*--target=cpu"):
            session.run(*large)
    with Session(graph, "cpu") as session:
        np.testing.assert_array_equal(session.run(*large), run_in_runtime(model, large))


def test_ids_masks_and_positions_need_checks_of_the_inputs_alone(tmp_path):
    s = Sketch()
    ids, mask = integers(s, 5, 9, 1, 1), integers(s, 1, 1, 0, 0)
    is_word = s.Cast(s.Not(s.Equal(ids, np.int64(1))), to=INT64)
    positions = s.Add(s.Mul(s.CumSum(is_word, np.int64(0)), is_word), np.int64(1))
    words = s.Add(s.Gather(TABLE, ids), s.Gather(TABLE, positions))
    model = s.model(s.Add(words, s.Cast(s.Sub(np.int64(1), mask), to=FLOAT)))
    graph = read(model, tmp_path)
    assert not opaque_nodes(graph) and lift_guards(graph)[0].outputs == graph.outputs
    assert input_bounds(graph)[graph.inputs[0]] == (-10, 9)
    np.testing.assert_array_equal(run(graph, s.feed, "neon"), run_in_runtime(model, s.feed))


def test_a_proven_index_costs_no_check(tmp_path):
    s = Sketch()
    graph = read(s.model(s.Gather(TABLE, s.ArgMax(s.input(2, 10), axis=1))), tmp_path)
    assert lift_guards(graph) == (graph, [])


GATHERS = {
    "Gather": (lambda s, x: s.Gather(TABLE, x), [[-10, 9]], [[-11, 0]]),
    "GatherND": (lambda s, x: s.GatherND(TABLE, x), [[9, 3]], [[3, 4]]),
    "GatherElements": (lambda s, x: s.GatherElements(TABLE, x, axis=1), [[3, -4]], [[0, 4]]),
    "computed": (lambda s, x: s.Gather(TABLE, s.Add(x, x)), [[4, -5]], [[5, 0]]),
}


@pytest.mark.parametrize("name", GATHERS)
def test_every_gather_refuses_a_stray_index(name, target, tmp_path):
    build, inside, outside = GATHERS[name]
    s = Sketch()
    model = s.model(build(s, s.input(1, 2, values=np.int64(inside))))
    model.graph.node[-1].name = "lookup"
    graph = read(model, tmp_path)
    with Session(graph.with_nodes(graph.nodes), target, fallback=False) as session:
        assert len(session.graph.outputs) == 1
        np.testing.assert_array_equal(session.run(*s.feed), run_in_runtime(model, s.feed))
        with pytest.raises(InputError, match="'lookup' has an index outside"):
            session.run(np.int64(outside))


def test_narrow_types_keep_the_check(tmp_path):
    s = Sketch()
    graph = read(s.model(s.MatMul(s.Gather(TABLE, integers(s, 1, 9)), s.filters(4, 4))), tmp_path)
    for narrow in (to_half(graph), to_int8(graph, [s.feed], signed=True)):
        with pytest.raises(InputError, match="index outside"):
            run(narrow, [np.int64([1, 10])], "neon")


def tflite_model(operator, constant, first=False):
    def case(m):
        x, other = m.graph.add_input("x", (2,), np.int64), Tensor.of("c", constant)
        m.op(operator, *((other, x) if first else (x, other)), like=other)

    return operators.build(case, "float32")[0]


@pytest.mark.parametrize(("factor", "runs_on"), [(3, "neon"), (100_000, "litert")])
def test_tflite_multiplies_in_64_bits(factor, runs_on):
    content, x = tflite_model("MUL", np.int64([factor])), np.int64([3, 70_000])
    with Session(read_tflite(content, "m"), "neon") as session:
        assert session.target == runs_on
        np.testing.assert_array_equal(session.run(x), run_litert(content, [x]))


@pytest.mark.parametrize("stray", [-1, 10, 2**32])
@pytest.mark.parametrize("target", ["neon", "litert"])
def test_tflite_refuses_a_stray_index(stray, target):
    with Session(read_tflite(tflite_model("GATHER", TABLE, first=True), "m"), target) as session:
        np.testing.assert_array_equal(session.run(np.int64([9, 0]))[0], TABLE[[9, 0]])
        with pytest.raises(InputError, match="'y' has an index outside"):
            session.run(np.int64([0, stray]))


def test_random_inputs_stay_inside_a_table_of_one_entry(tmp_path):
    s = Sketch()
    read(s.model(s.Gather(TABLE[:1], integers(s, *[0] * 64))), tmp_path)
    assert main(["run", str(tmp_path / "model.onnx")]) == 0
