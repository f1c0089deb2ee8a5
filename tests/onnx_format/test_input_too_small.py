"""An input that is smaller than a window is at fault, unless the file fixes its size."""

import numpy as np
import onnx
import pytest

from graph_examples.formats.onnx.read import read_onnx
from graph_examples.support.errors import InputError
from tests.onnx_format.models import Sketch, run_in_runtime


@pytest.mark.parametrize("side", [2, 3, 4])
@pytest.mark.parametrize("is_open", [False, True])
def test_an_input_smaller_than_a_filter(side, is_open, tmp_path):
    s = Sketch()
    model = s.model(s.Conv(s.input(1, 3, side, side), s.random(3, 3, 5, 5)))
    if is_open:
        for axis in model.graph.input[0].type.tensor_type.shape.dim[2:]:
            axis.dim_param = "side"
        with pytest.raises(Exception, match="Invalid input shape"):
            run_in_runtime(model, s.feed)
    onnx.save(model, path := tmp_path / "model.onnx")
    cure = "Give it a larger input" if is_open else "Export the model again"
    with pytest.raises(InputError, match=f"is too small.*{cure}"):
        read_onnx(path, {None: np.shape(s.feed[0])} if is_open else None)
