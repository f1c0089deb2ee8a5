"""Turns float graphs into half-precision and 8-bit ones, and says what that cost in accuracy."""

from graph_examples.quantize.codes import dequantize, paddle_dequantize, paddle_quantize, quantize
from graph_examples.quantize.half import to_half
from graph_examples.quantize.int8 import to_int8
from graph_examples.quantize.report import ErrorReport, LayerError, error_report

__all__ = [
    "ErrorReport",
    "LayerError",
    "dequantize",
    "error_report",
    "paddle_dequantize",
    "paddle_quantize",
    "quantize",
    "to_half",
    "to_int8",
]
