"""An operator that is defined once runs everywhere, and a broken pass is named."""

import re
from dataclasses import dataclass, replace
from pathlib import Path
from typing import ClassVar

import numpy as np
import pytest

import graph_examples as ge
from graph_examples.backends import open_backend, ref
from graph_examples.backends.base import Options
from graph_examples.backends.ref import RefProgram
from graph_examples.formats import write_model
from graph_examples.formats.tflite.write import to_tflite
from graph_examples.formats.tosa import to_tosa
from graph_examples.graph import Graph, Tensor, layers, ops
from graph_examples.graph.passes.decompose import decompose
from graph_examples.graph.rewrite import rewrite
from graph_examples.graph.verify import graph_pass
from graph_examples.quantize import to_int8
from graph_examples.runtime import Session
from graph_examples.support.errors import GraphError, InputError, TargetError
from tests.backends import cases
from tests.backends.agreement import require_opencl
from tests.formats.oracles import run_litert, run_onert, run_tosa
from tests.onnx_format.models import run_in_runtime, to_model

X = np.random.default_rng(0).uniform(-3, 3, (1, 200)).astype(np.float32)
MISH = X * np.tanh(np.log1p(np.exp(X)))
TARGETS = ["ref", "cpu", "neon", "cl", "armnn"]
ALLOWED = {"F32": 1e-5, "F16": 1e-2, "QASYMM8_SIGNED": 0.05}


@dataclass(frozen=True)
class Mish(ops.Op):
    kind: ClassVar[str] = "mish"

    def decompose(self, steps, node):
        x = node.operand("x")
        gate = steps(ops.Activation("tanh", 1, 1), steps(ops.Activation("soft_relu"), x))
        return steps.combine("mul", x, gate)


@dataclass(frozen=True)
class Unheard(ops.Op):
    kind: ClassVar[str] = "unheard"


@dataclass(frozen=True)
class Mirror(ops.Movement):
    """Reverses the last axis. It takes codes, and has no decomposition."""

    kind: ClassVar[str] = "mirror"
    primitive: ClassVar[bool] = True


def require(target):
    if target == "cl":
        require_opencl()
    elif target == "armnn":
        try:
            open_backend(target, Options())
        except TargetError as error:
            pytest.skip(str(error))


def graph_of(*operators):
    graph = Graph()
    x = graph.add_input("x", X.shape)
    for op in operators:
        x = graph.add(op, x)
    graph.outputs = [x]
    return graph


@pytest.fixture(scope="module", params=ALLOWED)
def mish(request, tmp_path_factory):
    """The operator as the only layer of a network, in each type, and the error that it may have."""

    class MishLayer(layers.Layer):
        kind = "mish"

        def attach(self, stream, name):
            return stream.graph.add(Mish(), stream.tail, name=name)

    samples = tmp_path_factory.mktemp("calibration")
    np.save(samples / "x.npy", X)
    network = ge.Network(name="mish", acl=ge.Example(lambda g: g << MishLayer(), (200,), None))
    narrowed = {"calibration": samples, "io_type": "F32"} if "8" in request.param else {}
    graph = ge.load(network, weights="random", data_type=request.param, **narrowed).graph
    assert any(node.output.quantization for node in graph.nodes) == bool(narrowed)
    return graph, [X.astype(graph.inputs[0].dtype)], ALLOWED[request.param]


@pytest.mark.parametrize("target", TARGETS)
def test_a_decomposed_operator_runs_on_every_target(mish, target):
    require(target)
    graph, feed, allowed = mish
    # Arm NN has no logarithm, so one of the pieces falls back there.
    with Session(graph, target, fallback=target == "armnn") as session:
        np.testing.assert_allclose(session.run(*feed)[0], MISH, atol=allowed)
        assert session.target == target or graph.outputs[0].dtype == np.float16


def test_a_decomposed_operator_exports(mish, tmp_path):
    graph, feed, allowed = mish
    np.testing.assert_allclose(run_in_runtime(to_model(graph), feed)[0], MISH, atol=allowed)
    np.testing.assert_allclose(run_litert(to_tflite(graph), [X])[0], MISH, atol=allowed)
    assert to_tosa(graph)[4:8] == b"TOSA"
    write_model(graph, tmp_path / "mish.nnpkg")
    packaged = (tmp_path / "mish.nnpkg/model.tflite").read_bytes()
    np.testing.assert_allclose(run_litert(packaged, [X])[0], MISH, atol=allowed)


@pytest.mark.slow
def test_a_decomposed_operator_runs_in_onert(mish, tmp_path):
    graph, _, allowed = mish
    write_model(graph, tmp_path / "mish.nnpkg")
    np.testing.assert_allclose(run_onert(tmp_path / "mish.nnpkg", [X])[0], MISH, atol=allowed)


@pytest.mark.slow
def test_a_decomposed_operator_runs_in_tosa(mish, tmp_path):
    graph, feed, allowed = mish
    (raw,) = run_tosa(tmp_path, {"mish": (to_tosa(graph), feed)})["mish"]
    np.testing.assert_allclose(raw.view(graph.outputs[0].dtype), MISH, atol=allowed)


@pytest.fixture(params=["float32", "int8"])
def mirrored(request):
    """An operator that no table has, after one that all have."""
    graph = graph_of(ops.RELU, Mirror())
    if request.param == "float32":
        return graph
    with pytest.MonkeyPatch.context() as patch:  # Calibration has to run it.
        give_to_ref(patch)
        narrowed = to_int8(graph, [[X]], signed=True, io_type="float32")
    assert [n.output.dtype for n in narrowed.nodes if n.op == Mirror()] == [np.int8]
    return narrowed


def give_to_ref(monkeypatch):
    monkeypatch.setitem(ref.movement.KERNELS, Mirror, lambda node, op, x: x[..., ::-1])


@pytest.mark.parametrize("suffix", ["onnx", "tflite", "tosa", "nnpkg"])
def test_a_format_refuses_an_unknown_operator_by_name(mirrored, suffix, tmp_path):
    with pytest.raises(InputError, match="no operator for mirror"):
        write_model(mirrored, tmp_path / f"model.{suffix}")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("target", TARGETS)
def test_a_target_refuses_an_unknown_operator_by_name(mirrored, target):
    require(target)
    with pytest.raises(TargetError, match="No target can run 'mirror'"):
        Session(mirrored, target)


@pytest.mark.parametrize("target", TARGETS[1:])
def test_an_operator_that_only_ref_has_falls_back_by_name(mirrored, target, monkeypatch):
    require(target)
    give_to_ref(monkeypatch)
    with Session(mirrored, target) as session:
        assert session.fallback_nodes == ["mirror"]
        np.testing.assert_allclose(session.run(X)[0], X.clip(0)[:, ::-1], atol=0.05)
    with pytest.raises(TargetError, match=f"{target} has no kernel for 'mirror'"):
        Session(mirrored, target, fallback=False)


def test_the_example_in_the_manual_runs(tmp_path, monkeypatch):
    page = Path(__file__).parents[2] / "docs/internals/operators.md"
    (example,) = re.findall(r"^```py\n(.*?)^```$", page.read_text(), re.MULTILINE | re.DOTALL)
    monkeypatch.chdir(tmp_path)
    exec(example, {"ge": ge, "layers": layers, "ops": ops})
    assert {path.suffix for path in tmp_path.iterdir()} == {".onnx", ".tflite", ".tosa", ".nnpkg"}


def test_only_what_is_unsupported_is_decomposed_and_it_keeps_its_name():
    graph = graph_of(Mish(), ops.Activation("square"), Unheard())
    result = decompose(graph, lambda node: isinstance(node.op, ops.Activation | ops.Eltwise))
    assert [node.name for node in result.nodes][2:] == ["mish", "activation", "unheard"]
    assert (result.nodes[3:], result.outputs) == (graph.nodes[1:], graph.outputs)


def test_decompositions_agree_with_the_kernels_of_ref():
    kinds = set()
    for case in (cases.ANY_TYPE | cases.FLOAT_ONLY).values():
        graph, feed = cases.build(case, "float32")
        pieces = decompose(graph, lambda node: False)
        if gone := {node.op.kind for node in set(graph.nodes).difference(pieces.nodes)}:
            kinds |= gone
            for ours, theirs in zip(
                *(RefProgram(g).run(feed) for g in (pieces, graph)), strict=True
            ):
                np.testing.assert_allclose(ours, theirs, rtol=1e-5, atol=1e-5)
    assert kinds >= {"activation", "affine", "channel_shuffle", "conv_transpose", "pool", "yolo"}


def test_operands_have_names():
    b = cases.Builder("float32")
    x = b.input(1, 3, 3, 2)
    b.conv(x, 2)
    (conv,) = b.graph.nodes
    assert (list(conv.operands), conv.residual) == (["x", "weights", "bias"], None)
    fused = conv.with_operands(residual=x)
    assert fused.residual is x and fused.with_operands(residual=None).inputs == conv.inputs
    with pytest.raises(GraphError, match="no operand 'shortcut'"):
        conv.with_operands(shortcut=x)


def test_a_rule_may_change_a_type_and_its_readers_follow():
    def halve(steps, node):
        if node.output.dtype == np.float16:
            return None
        x = steps(ops.Convert(), node.operand("x"), dtype=np.float16)
        return replace(node, inputs=(x,), outputs=(replace(node.output, dtype=x.dtype),))

    result = graph_pass(rewrite)(graph_of(ops.RELU, ops.RELU6), [halve])
    np.testing.assert_array_equal(RefProgram(result).run([X])[0], np.float16(X.clip(0, 6)))


def stray(tensor):
    return Tensor("stray", tensor.shape, tensor.dtype)


@pytest.mark.parametrize(
    ("spoil", "complaint"),
    [
        (lambda first, last: [last, first], "before it is made"),
        (lambda first, last: [first], "Nothing makes the output"),
        (lambda first, last: [first, replace(last, name=first.name)], "Two layers are named"),
        (lambda first, last: [first, replace(first, name="again"), last], "already made"),
        (lambda first, last: [first, replace(last, op=ops.Reshape((200,)))], r"shape \(200,\)"),
        (lambda first, last: [first, replace(last, op=ops.Eltwise("add"))], "first, second"),
        (lambda first, last: [first, last.with_operands(x=stray(first.output))], "'stray'"),
        (
            lambda first, last: [first, last.with_operands(x=Tensor.of("h", np.float16(X)))],
            "one type",
        ),
    ],
)
def test_the_verifier_names_the_pass_and_the_fault(spoil, complaint):
    @graph_pass
    def careless(graph):
        return graph.with_nodes(spoil(*graph.nodes))

    with pytest.raises(GraphError, match=f"pass careless.*{complaint}"):
        careless(graph_of(ops.RELU, ops.RELU6))


def test_a_decomposition_into_itself_is_stopped():
    class Circular(Mish):
        def decompose(self, steps, node):
            return steps(self, *node.inputs)

    with pytest.raises(GraphError, match="mish never ends"):
        decompose(graph_of(Circular()), lambda node: False)
