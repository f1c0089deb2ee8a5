"""Compiling is apart from loading, and only what has a lowering is compiled."""

import pickle
from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np
import pytest

from graph_examples.backends import neon
from graph_examples.backends.base import Options
from graph_examples.backends.neon import compiler, microkernels
from graph_examples.backends.neon.compiler import compile_graph
from graph_examples.backends.neon.loader import LoadedModel
from graph_examples.backends.neon.microkernels.record import GemmMicrokernel
from graph_examples.backends.neon.settings import CompileSettings
from graph_examples.backends.ref import RefProgram
from graph_examples.graph import Graph, Node, ops
from graph_examples.runtime import Session
from graph_examples.support import cpu
from graph_examples.support.errors import TargetError
from tests.backends import cases
from tests.backends.agreement import assert_agrees_with_ref
from tests.neon.machines import MACHINE


def small():
    return cases.build(cases.conv((2, 5, 5, 12), 20, (3, 3)), "int8")


@pytest.mark.parametrize("as_ir", [False, True])
def test_a_compiled_model_is_data_that_runs_without_its_graph(as_ir):
    graph, feed = small()
    model = compile_graph(graph, CompileSettings.of("host", Options(threads=2)), as_ir=as_ir)
    loaded = LoadedModel(replace(pickle.loads(pickle.dumps(model)), threads=1))
    np.testing.assert_array_equal(loaded.run(feed), RefProgram(graph).run(feed))


def test_a_model_for_another_machine_compiles_but_is_not_loaded():
    name = "avx2" if cpu.is_arm() else "neoverse-n2"
    model = compile_graph(small()[0], CompileSettings.of(name, Options()))
    assert model.form == "ir" and model.machine.i8mm == (name == "neoverse-n2")
    for routine, module in zip(model.routines, model.modules[1:], strict=True):
        assert f"@{routine}(" in module.decode()
    with pytest.raises(TargetError, match="this processor lacks"):
        LoadedModel(model)


def test_a_warm_start_compiles_nothing_and_loads_no_constant(monkeypatch):
    graph, feed = small()
    assert_agrees_with_ref(graph, feed, "neon")
    expected = RefProgram(graph).run(feed)
    for tensor in graph.constants():
        object.__setattr__(tensor.constant, "load", pytest.fail)
    monkeypatch.setattr(compiler, "compile_graph", pytest.fail)
    with Session(graph, "neon", Options(threads=2), fallback=False) as session:
        np.testing.assert_array_equal(session.run(*feed), expected)


@dataclass(frozen=True)
class Unheard(ops.Op):
    kind: ClassVar[str] = "unheard"


@pytest.mark.parametrize("dtype", ["float32", "int8"])
@pytest.mark.parametrize(
    "op",
    [
        Unheard(),
        ops.Activation("unheard"),
        ops.Pool("unheard", (1, 1)),
        ops.Eltwise("unheard"),
        ops.Eltwise("add", ops.Activation("unheard")),
    ],
    ids=["operator", "activation", "pool", "eltwise", "fused"],
)
def test_what_has_no_lowering_is_refused_by_name(op, dtype):
    x = cases.Builder(dtype).input(1, 2, 2, 4)
    node = Node("odd", op, (x,), (replace(x, name="y"),))
    backend = neon.open_backend(Options())
    assert not backend.supports(node)
    with pytest.raises(TargetError, match=rf"no kernel for layer 'odd' \({op.kind}\)"):
        backend.compile(Graph([x], [node], [node.output]))


@pytest.mark.parametrize(("needs", "chosen"), [((), True), (("unheard",), False)])
def test_a_cheaper_microkernel_is_chosen_if_the_machine_can_run_it(needs, chosen, monkeypatch):
    (usual,) = microkernels.candidates(GemmMicrokernel, MACHINE, "float32")
    added = replace(
        usual, name="added", needs=needs, step_cycles=lambda *tile: usual.step_cycles(*tile) / 2
    )
    monkeypatch.setattr(microkernels, "MICROKERNELS", [*microkernels.MICROKERNELS, added])
    graph, feed = cases.build(cases.conv((1, 3, 3, 20), 40), "float32")
    model = compile_graph(graph, CompileSettings(MACHINE, threads=1))
    assert ("added" in model.nodes[0].kernel) == chosen
    np.testing.assert_allclose(LoadedModel(model).run(feed), RefProgram(graph).run(feed), atol=1e-5)


def test_microkernels_have_names_of_their_own():
    """A routine is named by a digest of its description, which names its microkernel."""
    assert len(set(map(repr, microkernels.MICROKERNELS))) == len(microkernels.MICROKERNELS)
