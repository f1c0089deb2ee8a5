"""A product whose input has a scale for each row, as a function of standard ONNX operators.

DynamicQuantizeLinear has one scale for a whole tensor. The exporter writes this function instead,
which any runtime can inline, and the reader knows it again by its text.
"""

from functools import cache

import onnx

from graph_examples.graph.ops.dynamic import LEAST_WIDTH, STEPS

DOMAIN, NAME = "graph_examples", "MatMulWithRowScales"
_AXES_BECOME_AN_INPUT = 18


@cache
def row_scales_function(opset: int) -> onnx.FunctionProto:
    """It takes a matrix, uint8 weights of inputs × outputs, their scales and their zero point."""
    along_rows = "(x, second)" if opset >= _AXES_BECOME_AN_INPUT else "<axes = [1]> (x)"
    return onnx.parser.parse_function(f"""
        <domain: "{DOMAIN}", opset_import: ["": {opset}]>
        {NAME} (x, weights, scales, weight_zero) => (y) {{
            first = Constant <value_ints = [0]> ()
            second = Constant <value_ints = [1]> ()
            zero = Constant <value_float = 0.0> ()
            steps = Constant <value_float = {STEPS}.0> ()
            least_width = Constant <value_float = {LEAST_WIDTH!r}> ()
            minima = ReduceMin {along_rows}
            maxima = ReduceMax {along_rows}
            lowest = Min (minima, zero)
            highest = Max (maxima, zero)
            reach = Sub (highest, lowest)
            width = Max (reach, least_width)
            gain = Div (steps, width)
            lowest_steps = Mul (lowest, gain)
            lowest_code = Round (lowest_steps)
            scaled = Mul (x, gain)
            centred = Round (scaled)
            moved = Sub (centred, lowest_code)
            clamped = Min (moved, steps)
            codes = Cast <to = {onnx.TensorProto.UINT8}> (clamped)
            products = MatMulInteger (codes, weights, "", weight_zero)
            wide_weights = Cast <to = {onnx.TensorProto.INT32}> (weights)
            wide_zero = Cast <to = {onnx.TensorProto.INT32}> (weight_zero)
            centred_weights = Sub (wide_weights, wide_zero)
            weight_totals = ReduceSum (centred_weights, first)
            offset = Cast <to = {onnx.TensorProto.INT32}> (lowest_code)
            correction = Mul (offset, weight_totals)
            sums = Add (products, correction)
            real_sums = Cast <to = {onnx.TensorProto.FLOAT}> (sums)
            step = Div (width, steps)
            by_row = Mul (real_sums, step)
            y = Mul (by_row, scales)
        }}
    """)
