"""Sparse weights, MediaPipe's own operator, and public models that need integers."""

import struct

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema

from graph_examples.backends.ref import RefProgram
from graph_examples.formats.tflite.read import from_tflite
from graph_examples.graph import Tensor
from graph_examples.support.errors import InputError
from tests.formats import operators
from tests.formats.oracles import assert_close, run_litert
from tests.formats.test_tflite_import import assert_model_agrees

WEIGHTS = np.float32([[1, 2, 0, 0, 3, 4], [0, 0, 0, 0, 0, 0], [0, 0, 5, 6, 0, 0]])


def sparse_model(blocks=(0, 2, 1)):
    """A dense layer whose weights are stored as rows of blocks of two."""

    def case(m):
        stored = m.op("DENSIFY", Tensor.of("stored", WEIGHTS))
        m.op("FULLY_CONNECTED", m.input(2, 6), stored, None)

    def level(size, **indices):
        made = schema.DimensionMetadataT()
        made.format, made.denseSize = int(bool(indices)), size
        for name, values in indices.items():
            vector = schema.Uint8VectorT()
            vector.values = list(values)
            setattr(made, f"array{name}", vector)
            setattr(made, f"array{name}Type", schema.SparseIndexVector.Uint8Vector)
        return made

    def edit(model):
        (stored,) = (t for t in model.subgraphs[0].tensors if t.name == b"stored")
        model.buffers[stored.buffer].data = WEIGHTS[WEIGHTS != 0].view(np.uint8)
        stored.sparsity = sparsity = schema.SparsityParametersT()
        sparsity.traversalOrder, sparsity.blockMap = [0, 1, 2], [1]
        sparsity.dimMetadata = [level(3), level(0, Segments=[0, 2, 2, 3], Indices=blocks), level(2)]

    return operators.edited(case, "float32", edit)


def test_sparse_weights():
    content, feed = sparse_model()
    actual = RefProgram(from_tflite(content, "model")).run(feed)
    assert_close(actual, [feed[0] @ WEIGHTS.T])
    assert_close(actual, run_litert(content, feed))


@pytest.mark.parametrize("blocks", [(0, 3, 1), (0, 2), (0, 2, 1, 1)])
def test_sparse_indices_that_do_not_fit_are_refused(blocks):
    with pytest.raises(InputError, match="damaged"):
        from_tflite(sparse_model(blocks)[0], "model")


@pytest.mark.parametrize(("padding", "kept"), [(1, np.s_[:, :8, :14]), (2, np.s_[:])])
def test_mediapipes_transposed_convolution(padding, kept):
    """LiteRT lacks it, so NumPy spreads each pixel. SAME cuts one row and one column here."""
    parameters = []

    def case(m):
        x = m.input(1, 4, 5, 3)
        parameters.extend(m.weighted(x, 6, 3, 3, 3))
        m.op("SIN", x, *parameters)

    edit = operators.as_custom("Convolution2DTransposeBias", struct.pack("<3i", padding, 3, 2))
    content, (x,) = operators.edited(case, "float32", edit)
    weights, bias = (tensor.values() for tensor in parameters)
    full = np.zeros((1, 9, 15, 6), np.float32) + bias
    for row, column in np.ndindex(4, 5):
        spread = (weights @ x[0, row, column]).transpose(1, 2, 0)
        full[0, 2 * row : 2 * row + 3, 3 * column : 3 * column + 3] += spread
    assert_close(RefProgram(from_tflite(content, "model")).run([x]), [full[kept]])


@pytest.mark.parametrize("target", ["neon", "cl"])
@pytest.mark.parametrize(
    "name", ["movenet_lightning_int8", "arm_kws_lstm_int8", "deeplabv3_mnv2_uint8"]
)
def test_public_model(name, target, shared):
    assert_model_agrees(shared / "models" / f"{name}.tflite", target, seeds=1)
