"""The public functions, with the cases of Paddle's own tests for its convention."""

import numpy as np
import pytest

from graph_examples.quantize import dequantize, paddle_dequantize, paddle_quantize, quantize
from graph_examples.support.errors import InputError


def test_ties_go_away_from_zero_and_codes_saturate():
    values = [-1000, -0.75, -0.25, 0, 0.25, 1.25, np.inf]
    assert quantize(values, 0.5, 3).tolist() == [-128, 1, 2, 3, 4, 6, 127]
    assert quantize(values, 0.5, 3, np.uint8).tolist() == [0, 1, 2, 3, 4, 6, 255]


def test_dequantize_does_not_wrap():
    real = dequantize(np.int8([-128, 127]), 0.5, 127)
    assert (real.dtype, real.tolist()) == (np.float32, [-127.5, 0])


@pytest.mark.parametrize("shape", [(1, 1, 5, 5), (2, 3), (2, 3, 4)])
@pytest.mark.parametrize(
    ("dtype", "low", "high", "scale", "shift"),
    [
        (np.int8, -50, 50, 2.0, 0),
        (np.int8, -50, 50, 1.5, 0),
        (np.uint8, 0, 100, 0.8, 0),
        (np.uint8, 0, 256, 255.0, 128),
        (np.int8, -128, 128, 127.0, 10),
    ],
)
def test_paddle(shape, dtype, low, high, scale, shift):
    codes = np.random.default_rng(0).integers(low, high, shape).astype(dtype)
    real = paddle_dequantize(codes, scale, shift)
    assert real.dtype == np.float32
    np.testing.assert_allclose(real, (codes.astype(float) - shift) * (1 / scale), rtol=1e-6)
    np.testing.assert_array_equal(paddle_quantize(real, scale, shift, dtype), codes, strict=True)


def test_paddle_truncates_its_shift_which_may_pass_int8():
    assert paddle_dequantize(np.int8([0]), 2, 200.9).tolist() == [-100]


@pytest.mark.parametrize("shift", [-10, 300, np.nan])
def test_paddle_shift_out_of_range(shift):
    with pytest.raises(InputError, match="0 to 255"):
        paddle_dequantize(np.uint8([1]), 1, shift)


@pytest.mark.parametrize("scale", [0, -1, np.inf, np.nan])
@pytest.mark.parametrize("function", [quantize, dequantize, paddle_quantize, paddle_dequantize])
def test_bad_scale(function, scale):
    with pytest.raises(InputError, match="positive and finite"):
        function(np.int8([1]), scale)


def test_bad_type_or_zero_point():
    with pytest.raises(InputError, match="int8 or uint8, not int32"):
        dequantize(np.int32([1]), 1)
    with pytest.raises(InputError, match="-128 to 127, not 128"):
        quantize([1], 1, 128)
