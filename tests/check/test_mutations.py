"""Spoils outputs as a driver could, and checks that the judge tells."""

from collections import Counter
from functools import cache

import numpy as np
import pytest

from graph_examples import check, jobs
from graph_examples.graph import Tensor, ops
from graph_examples.graph.fixed_point import to_codes
from graph_examples.model.imported import imported_model
from tests.backends.agreement import require_opencl
from tests.backends.cases import SAME, Builder

TYPES = "F32", "F16", "QASYMM8", "QASYMM8_SIGNED"
LOGISTIC = ops.Activation("logistic")


def classifier(b):
    """Four pictures, and the probabilities of ten classes."""
    x = b.conv(b.input(4, 2, 2, 8), 16, (2, 2), activation=ops.RELU)
    logits = b.add(ops.Dense(), b.add(ops.Reshape((4, 16)), x), *b.parameters(10, 16))
    return b.add(ops.Softmax(), logits)


def detector(b):
    """Rows of four pixel coordinates and six scores, in one tensor. Most classes are rare."""
    x = b.input(1, 8, 8, 8)
    boxes = b.add(ops.Activation("linear", 640.0), b.conv(x, 4, activation=LOGISTIC))
    rarity = Tensor.of("rarity", np.float32([0, 0, -2, -4, -6, -8]))
    logits = b.add(ops.Eltwise("add"), b.conv(x, 6), rarity)
    joined = b.add(ops.Concat(3), boxes, b.add(LOGISTIC, logits))
    return b.add(ops.Reshape((1, 64, 10)), joined)


def image_network(b):
    x = b.conv(b.input(1, 12, 12, 3), 8, (3, 3), pads=SAME, activation=ops.RELU)
    return b.conv(x, 3, (3, 3), pads=SAME)


NETWORKS = {"Classifier": classifier, "Detector": detector, "Image": image_network}


@cache
def case(network, data_type):
    """The model, an input and the one before it, and `ref`'s outputs for the input."""
    b = Builder("float32")
    graph, feed = b.finish(NETWORKS[network](b))
    earlier = [b.values(feed[0].shape)]
    model = jobs.convert(imported_model(graph, network), data_type, [feed, earlier])
    return model, feed, earlier, jobs.prepare(model, "ref").run(*feed)


def mutants(right, stale):
    """Channels are the last axis, and rows the first one longer than 1."""

    def changed(where, values):
        spoilt = right.copy()
        spoilt[where] = values
        return spoilt

    channels = right.shape[-1]
    for first in range(channels):
        yield "zeroed", changed((..., first), 0)
        for second in range(first):
            yield "swapped", changed((..., [first, second]), right[..., [second, first]])
    lead = (0,) * (len(right) == 1)
    for row in range(right.shape[len(lead)]):
        yield "stale", changed((*lead, row), stale[*lead, row])
    is_score = ((right >= 0) & (right <= 1)).reshape(-1, channels).all(axis=0)
    if is_score.any():
        yield "inverted", changed((..., is_score), 1 - right[..., is_score])
    yield "scaled", right * 1.1


def rounding(tensor, right, data_type):
    """One step of an 8-bit output. Else four units in the last place of each channel's peak."""
    if tensor.quantization:
        return 1.001 * tensor.scale
    unit = {"F32": 2**-23, "F16": 2**-10}.get(data_type, 2**-8)
    return 4 * unit * np.abs(right).reshape(-1, right.shape[-1]).max(axis=0)


@cache
def tally(network, data_type, target, spoils="run"):
    model, feed, earlier, expected = case(network, data_type)
    counts = Counter()
    with jobs.prepare(model, target, fallback=False) as session:
        (tensor,) = session.graph.outputs
        reference = None if spoils == "run" else check.Reference("golden", expected)
        expectation = check.expect(session, feed, reference=reference)

        def passes(array):
            if spoils == "golden":
                spoilt = check.Reference("golden", [array])
                return check.expect(session, feed, reference=spoilt).judge([output]).passed
            verdict = expectation.judge([array])
            assert not verdict.weak or target == "cpu"
            return verdict.passed

        (stale,), (output,) = session.run(*earlier), session.run(*feed)
        counts["sound"] = passes(output)
        right, stale = (tensor.real(array).astype(np.float32) for array in (output, stale))
        for kind, spoilt in mutants(right, stale):
            spoilt = (
                to_codes(spoilt, tensor) if tensor.quantization else spoilt.astype(output.dtype)
            )
            if (np.abs(tensor.real(spoilt) - right) > rounding(tensor, right, data_type)).any():
                counts["moved"] += 1
                counts[f"missed {kind}" if passes(spoilt) else "caught"] += 1
    return counts


@pytest.mark.parametrize(
    ("target", "spoils"),
    [
        ("neon", "run"),
        ("cl", "run"),
        ("ref", "run"),
        ("neon", "run with golden"),
        ("neon", "golden"),
    ],
)
@pytest.mark.parametrize("data_type", TYPES)
@pytest.mark.parametrize("network", NETWORKS)
def test_every_mutant_fails_and_the_sound_output_passes(network, data_type, target, spoils):
    if target == "cl":
        require_opencl()
    counts = tally(network, data_type, target, spoils)
    assert counts["moved"] > 15
    assert counts == Counter(sound=True, moved=counts["moved"], caught=counts["moved"])


@pytest.mark.parametrize("data_type", TYPES)
@pytest.mark.parametrize("network", NETWORKS)
def test_onnx_runtime_is_a_sound_target(network, data_type):
    assert tally(network, data_type, "cpu")["sound"]


@pytest.mark.parametrize("network", NETWORKS)
def test_f16_passes_against_the_float_model(network):
    model, feed, *_ = case(network, "F16")
    with jobs.prepare(model, "neon") as session:
        reference = check.Reference("float", case(network, "F32")[-1])
        assert check.expect(session, feed, reference=reference).judge(session.run(*feed)).passed
