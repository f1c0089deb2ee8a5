"""A pretrained network in half arithmetic, compiled for a Cortex-A76 and run under qemu."""

import numpy as np
import pytest

import graph_examples
from graph_examples.backends.ref import RefProgram
from graph_examples.check import Arithmetic, Expectation
from graph_examples.graph.passes import optimize
from utils.arm_cycles.ours import run_ours
from utils.arm_cycles.tools import CORES, missing_programs
from utils.quantization_accuracy import with_logits

pytestmark = pytest.mark.skipif(bool(missing_programs()), reason="needs qemu-user and LLVM's tools")


@pytest.mark.parametrize(("fast_math", "tile"), [(False, "2x2"), (True, "4x4")])
def test_resnet18_keeps_its_logits_within_one_percent(fast_math, tile, downloads):
    single, half = (
        graph_examples.load("resnet18", weights="pretrained", data_type=name)
        for name in ("F32", "F16")
    )
    feed = [graph_examples.preprocess(single, "cat.ppm")]
    _, exact = RefProgram(with_logits(single.graph)).run(feed)
    graph = optimize(with_logits(half.graph))
    run = run_ours(graph, CORES["cortex-a76"], feed, fast_math=fast_math, multiply=True)

    assert f"winograd {tile} + gemm f16" in " ".join(run.step_layers)
    error = run.outputs[1] - exact
    assert np.linalg.norm(error) < 0.01 * np.linalg.norm(exact)
    assert np.abs(error).max() < 0.01 * np.abs(exact).max()
    arithmetic = Arithmetic(half_sums=True, half_winograd=fast_math)
    assert Expectation(graph, feed, arithmetic).judge(run.outputs).passed
