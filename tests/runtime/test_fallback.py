"""Which target runs what, and what the user is told."""

import numpy as np
import pytest

from graph_examples.backends import open_backend
from graph_examples.backends.base import Options
from graph_examples.backends.ref import RefBackend, RefProgram
from graph_examples.graph import ops
from graph_examples.runtime import Session, targets
from graph_examples.support.errors import InputError, TargetError
from tests.backends import cases


class Lacking(RefBackend):
    def supports(self, node):
        return node.op.kind != "lrn"


@pytest.fixture
def broken(monkeypatch):
    """The names of the targets that cannot start. `neon` and `cl` otherwise lack LRN."""
    names = set()

    def open_mock(target, options):
        if target in names:
            raise TargetError(f"Its driver is absent: install {target}-driver.")
        return Lacking() if target in ("neon", "cl") else open_backend(target, options)

    monkeypatch.setattr(targets, "open_backend", open_mock)
    return names


def network(b):
    first = b.conv(b.input(1, 6, 6, 8), 8)
    return b.conv(b.add(ops.Lrn(alpha=1), first, name="norm"), 8, residual=first), first


def placed(session, graph, feed):
    for actual, expected in zip(session.run(*feed), RefProgram(graph).run(feed), strict=True):
        np.testing.assert_allclose(actual, expected, atol=1e-5)
    assert list(session.trace(*feed)) == [node.name for node in session.graph.nodes]
    return {row.name: row.target for row in session.profile(*feed) if row.kind != "transfer"}


@pytest.mark.parametrize(
    ("asked", "absent", "used"),
    [("cl", {"cl"}, "neon"), ("cl", {"cl", "neon"}, "cpu"), ("armnn", {"armnn"}, "neon")],
)
def test_a_target_that_cannot_start_falls_to_the_next(broken, capsys, asked, absent, used):
    broken.update(absent)
    session = Session(cases.build(network, "float32")[0], asked)
    assert (session.target_requested, session.target) == (asked, used)
    said = capsys.readouterr().err
    assert f"install {asked}-driver" in said
    assert f"Falling back to {used}" in said


@pytest.mark.parametrize("how", [{"fallback": False}, {"options": Options(device="gpu")}])
def test_unless_it_was_demanded(broken, how):
    broken.add("cl")
    with pytest.raises(TargetError, match="install cl-driver"):
        Session(cases.build(network, "float32")[0], "cl", **how)


@pytest.mark.parametrize(("absent", "stand_in"), [((), "cpu"), (["cpu"], "ref")])
def test_only_the_lacking_node_moves(broken, capsys, absent, stand_in):
    broken.update(absent)
    graph, feed = cases.build(network, "float32")
    session = Session(graph, "cl")
    assert (session.target, session.fallback_nodes) == ("cl", ["norm"])
    assert placed(session, graph, feed) == {"conv": "cl", "norm": stand_in, "conv_2": "cl"}
    assert f"'norm' (lrn), so {stand_in} takes over" in capsys.readouterr().err
    with pytest.raises(TargetError, match="no kernel for 'norm'"):
        Session(graph, "cl", fallback=False)


def test_the_target_named_is_one_that_ran_something(broken):
    assert Session(cases.build(cases.FLOAT_ONLY["lrn"], "float32")[0], "neon").target == "cpu"


@pytest.mark.parametrize("name", ["conv_2", "eltwise"])
def test_a_pinned_name_wins_over_a_kind_and_is_no_fallback(broken, name):
    graph, feed = cases.build(network, "float32")
    pins = {"conv": "neon", "lrn": "ref", name: "cpu"}
    session = Session(graph, "cl", fallback=False, op_targets=pins)
    assert placed(session, graph, feed) == {"conv": "neon", "norm": "ref", "conv_2": "cpu"}
    assert session.fallback_nodes == []


@pytest.mark.parametrize(
    ("pins", "cause"), [({"cnov": "ref"}, "'cnov'.*conv, lrn"), ({"conv": "gles"}, "no target")]
)
def test_a_mistaken_pin_is_refused(pins, cause):
    with pytest.raises(InputError, match=cause):
        Session(cases.build(network, "float32")[0], "ref", op_targets=pins)


@pytest.mark.parametrize(
    "error", [TargetError("No threads."), RuntimeError("LLVM ERROR"), OSError(13, "No exec pages")]
)
def test_a_target_that_fails_to_compile_falls_to_the_next(broken, monkeypatch, capsys, error):
    """It fails on its second part, so the first must be released and placed anew."""
    programs, closed = [], []

    def compile_once(self, graph):
        if programs:
            raise error
        programs.append(RefProgram(graph))
        programs[0].close = lambda: closed.append(True)
        return programs[0]

    monkeypatch.setattr(Lacking, "compile", compile_once)
    graph, feed = cases.build(network, "float32")
    session = Session(graph, "neon")
    assert (session.target, session.fallback_nodes, closed) == ("cpu", [], [True])
    assert set(placed(session, graph, feed).values()) == {"cpu"}
    (said,) = capsys.readouterr().err.splitlines()
    assert str(error) in said and said.endswith("Falling back to cpu.")
    with pytest.raises(TargetError, match="neon cannot prepare"):
        Session(graph, "neon", fallback=False, op_targets={"lrn": "ref"})
