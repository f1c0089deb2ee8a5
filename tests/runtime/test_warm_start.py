"""A warm start imports nothing that only compiling needs, and runs the code that it ran cold."""

import re
import subprocess
import sys

import pytest

from tests.backends.agreement import require_opencl

PREPARE = """
import sys
import numpy as np
from graph_examples.graph import Graph, Tensor, ops
from graph_examples.runtime import Session
graph = Graph()
x = graph.add_input("x", (1, 8))
weights, bias = Tensor.of("w", np.eye(8, dtype="f4")), Tensor.of("b", np.ones(8, "f4"))
for _ in range(3):
    x = graph.add(ops.Dense(), x, weights, bias)
    x = graph.add(ops.RELU, graph.add(ops.Affine(), x, bias, bias))
with Session(graph.with_outputs([x]), sys.argv[1], fallback=False) as session:
    assert session.run(np.zeros((1, 8), "f4"))[0].tolist() == [[6] * 8]
    print(session.code_digest, *sys.modules)
"""
FOR_COMPILING = re.compile(
    r"llvmlite|graph_examples.*\.(planning|arithmetic|routines|microkernels|kernels|lowering"
    r"|codegen\.(?!machine|linker|host)|plans|tuner|arena|views|passes\.(?!cached))"
)


@pytest.mark.parametrize("target", ["neon", "cl"])
def test_no_generator_planner_or_pass_is_imported(target, tmp_path, monkeypatch):
    if target == "cl":
        require_opencl()
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    command = [sys.executable, "-c", PREPARE, target]
    cold, warm = (subprocess.check_output(command, text=True).split() for _ in range(2))
    assert any(map(FOR_COMPILING.match, cold))
    assert [*filter(FOR_COMPILING.match, warm)] == []
    assert warm[0] == cold[0]
