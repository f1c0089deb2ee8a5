"""Turns float graphs into half-precision and 8-bit ones, and says what that cost in accuracy."""

from graph_examples.quantize.codes import dequantize, paddle_dequantize, paddle_quantize, quantize
from graph_examples.quantize.half import to_half
from graph_examples.quantize.int8 import to_int8

__all__ = [
    "dequantize",
    "paddle_dequantize",
    "paddle_quantize",
    "quantize",
    "to_half",
    "to_int8",
]
