"""The float functions, over the whole range of float32."""

import numpy as np
import pytest

from graph_examples.graph import ops
from graph_examples.graph.functions import activate
from graph_examples.runtime import Session
from tests.backends import cases

SIZES = np.concatenate([np.linspace(0, 12, 3001), np.geomspace(1e-30, 3e38, 1500), [87, 88, 89]])
POINTS = np.concatenate([SIZES, -SIZES, [np.inf, np.nan]]).astype(np.float32)


@pytest.mark.parametrize(
    ("function", "relative", "absolute"),
    [("logistic", 2e-6, 1e-37), ("swish", 2e-6, 1e-35), ("tanh", 1e-6, 0), ("gelu", 2e-7, 1.5e-6)],
)
def test_a_function_is_accurate_everywhere(function, relative, absolute):
    activation = ops.Activation(function, 1.0, 1.0)
    graph, _ = cases.build(cases.unary(activation, len(POINTS)), "float32")
    with Session(graph, "neon", fallback=False) as session:
        (actual,) = session.run(POINTS)
    expected = activate(activation, POINTS.astype(np.float64))
    np.testing.assert_allclose(actual, expected, rtol=relative, atol=absolute)
    small = np.abs(POINTS) < 0.5
    np.testing.assert_allclose(actual[small], expected[small], rtol=6e-6)


def test_a_masked_class_gets_no_share():
    graph, (x,) = cases.build(cases.softmax(2, 37), "float32")
    x[:, ::3] = -np.inf
    with Session(graph, "neon", fallback=False) as session:
        (shares,) = session.run(x)
    assert not shares[:, ::3].any()
    np.testing.assert_allclose(shares.sum(axis=1), 1, rtol=1e-6)


@pytest.mark.parametrize(
    ("function", "power"),
    [(name, 0) for name in cases.RARER] + [("pow", power) for power in (-3, -0.5, 2.5, 5, 21)],
)
def test_a_rarer_function_is_right_everywhere(function, power):
    points = np.append(POINTS, [-np.inf, 0.5, 1.5, 2.5, -0.5]).astype(np.float32)
    activation = ops.Activation(function, float(power))
    graph, _ = cases.build(cases.unary(activation, len(points)), "float32")
    with Session(graph, "neon", fallback=False) as session, np.errstate(over="ignore"):
        (actual,) = session.run(points)
        expected = activate(activation, points.astype(np.float64)).astype(np.float32)
    np.testing.assert_allclose(actual, expected, rtol=2e-5 if power else 1e-6, atol=2e-38)
