"""One-operator TFLite models, built from records and not by our exporter."""

from dataclasses import replace

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema

from graph_examples.formats.tflite.subgraph import SAME, VALID, Operator, Subgraph
from graph_examples.formats.tflite.write.encode import encode
from graph_examples.graph import Quantization, Tensor
from tests.backends.cases import Builder


def ints(*values):
    return Tensor.of("ints", np.array(values, np.int32))


def scalar(value):
    return Tensor.of("scalar", np.array(value, np.int32))


class Model(Builder):
    """Outputs have no shape in the file: every reader infers them."""

    def __init__(self, dtype, seed=0):
        super().__init__(dtype, seed)
        self.operators = []

    def op(self, name, *inputs, like=None, count=1, **options):
        """The outputs are typed like `like`, or get a quantisation of their own."""
        like = like or Tensor("", (), self.dtype, self.quantization(0.05))
        outputs = tuple(Tensor("y", (), like.dtype, like.quantization) for _ in range(count))
        self.operators.append(Operator(name, inputs, outputs, options))
        return outputs[0]

    def move(self, name, shape, *parameters, **options):
        x = self.input(*shape)
        self.op(name, x, *parameters, like=x, **options)

    def weighted(self, x, *shape):
        weights, bias = self.parameters(*shape)
        if self.integer:
            scales = tuple(x.scale * scale for scale in weights.quantization.scales)
            bias = replace(bias, quantization=Quantization(scales))
        return weights, bias

    def fixed(self, scale, lowest_code_steps):
        if not self.integer:
            return None
        zero_point = np.iinfo(self.dtype).min + lowest_code_steps
        return Tensor("", (), self.dtype, Quantization((scale,), zero_point))


def build(case, dtype, seed=0):
    model = Model(dtype, seed)
    case(model)
    outputs = list(model.operators[-1].outputs)
    return encode(Subgraph(model.graph.inputs, model.operators, outputs)), model.feed


def edited(case, dtype, edit):
    """A model, after `edit` has changed it in ways that our encoder has no words for."""
    content, feed = build(case, dtype)
    model = schema.ModelT.InitFromPackedBuf(content)
    edit(model)
    return packed(model), feed


def packed(model):
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), b"TFL3")
    return bytes(builder.Output())


def as_custom(name, options=b""):
    """Our encoder writes no custom operator, so this edit turns a model's last one into it."""

    def edit(model):
        code, operator = model.operatorCodes[-1], model.subgraphs[0].operators[-1]
        code.builtinCode = code.deprecatedBuiltinCode = schema.BuiltinOperator.CUSTOM
        code.customCode, operator.customOptions = name, list(options)

    return edit


def moving(name, shape, *parameters, **options):
    return lambda m: m.move(name, shape, *parameters, **options)


def unary(name, **options):
    return lambda m: m.op(name, m.input(4, 500), **options)


def binary(name, **options):
    return lambda m: m.op(name, m.input(2, 3, 4, 5), m.constant(4, 1), **options)


def transposed(padding, size):
    def case(m):
        x = m.input(1, 4, 5, 3)
        weights, bias = m.weighted(x, 6, 3, 4, 3)
        options = {"Padding": padding, "StrideH": 2, "StrideW": 3, "FusedActivationFunction": 0}
        m.op("TRANSPOSE_CONV", ints(1, *size, 6), weights, x, bias, **options)

    return case


def dense(with_bias, **options):
    def case(m):
        x = m.input(2, 3, 8)
        weights, bias = m.weighted(x, 5, 8)
        m.op("FULLY_CONNECTED", x, weights, bias if with_bias else None, **options)

    return case


def flatten_by_shape(m):
    """As Keras flattens a tensor whose batch is open."""
    x, whole = m.input(2, 3, 4), scalar(0)
    shape = m.op("SHAPE", x, like=whole, OutType=2)
    batch = m.op("STRIDED_SLICE", shape, ints(0), ints(1), ints(1), like=whole, ShrinkAxisMask=1)
    m.op("RESHAPE", x, m.op("PACK", batch, scalar(-1), like=whole, ValuesCount=2), like=x)


def joining(name, **options):
    def case(m):
        x = m.input(2, 3, 4)
        m.op(name, x, m.input(2, 3, 4, like=x), like=x, **options)

    return case


def split(m):
    x = m.input(2, 6, 3)
    m.op("SPLIT", scalar(-2), x, like=x, count=3, NumSplits=3)


def pad_with_value(m):
    x = m.input(2, 3)
    m.op("PADV2", x, ints([1, 0], [2, 1]), Tensor.of("v", m.values(1), x.quantization), like=x)


def pooling(name):
    window = {"FilterHeight": 3, "FilterWidth": 2, "StrideH": 2, "StrideW": 1}
    return moving(name, (2, 8, 7, 3), Padding=SAME, FusedActivationFunction=3, **window)


def resizing(name, size, corners=False, centres=False):
    options = {"AlignCorners": corners, "HalfPixelCenters": centres}
    return moving(name, (2, 4, 5, 3), ints(*size), **options)


def reducing(name, *axes, keep=False):
    return lambda m: m.op(name, m.input(2, 3, 4, 50), ints(*axes), KeepDims=keep)


def stored_narrow(dtype, quantization=None):
    def case(m):
        codes = (m.rng.standard_normal((4, 6)) * 30).astype(dtype)
        weights = m.op("DEQUANTIZE", Tensor.of("w", codes, quantization))
        m.op("FULLY_CONNECTED", m.input(2, 6), weights, None)

    return case


WHOLE, LONG, TRUTH = (Tensor("", (), np.dtype(name)) for name in ("int32", "int64", "bool"))


def arg_max(m, x, name="ARG_MAX", like=WHOLE):
    return m.op(name, x, scalar(-1), like=like, OutputType=2 if like is WHOLE else 4)


def on_integers(name, **options):
    def case(m):
        x = m.op("SUB", arg_max(m, m.input(30, 19)), scalar(9), like=WHOLE)
        m.op(name, x, ints([4], [-3]), like=WHOLE, **options)

    return case


def comparing(name):
    def case(m):
        x = m.input(3, 40)
        m.op(name, x, m.op("REDUCE_MAX", x, ints(0), like=x), like=TRUTH)

    return case


def selecting(m):
    x = m.input(3, 40)
    other = m.input(40, like=x)
    above = m.op("GREATER", x, other, like=TRUTH)
    below = m.op("LOGICAL_NOT", above, like=TRUTH)
    some = m.op("REDUCE_ANY", above, ints(0), like=TRUTH)
    m.op("SELECT_V2", m.op("LOGICAL_AND", below, some, like=TRUTH), x, other, like=x)


def gathering(like=WHOLE, **options):
    def case(m):
        x = m.input(2, 7, 3)
        m.op("GATHER", x, arg_max(m, m.input(2, 5, 7), like=like), like=x, **options)

    return case


def filling(m):
    x = m.input(2, 3)
    value = Tensor.of("v", m.values(1).reshape(()), x.quantization)
    m.op("ADD", x, m.op("FILL", m.op("SHAPE", x, like=WHOLE, OutType=2), value, like=x))


def multiplying(left, right, constant=False, **options):
    def case(m):
        second = m.constant(*right) if constant else m.input(*right)
        like = Tensor("", (), m.dtype, m.quantization(0.4))
        m.op("BATCH_MATMUL", m.input(*left), second, like=like, **options)

    return case


def casting(*types):
    def case(m):
        x = m.op("MUL", m.input(50), Tensor.of("gain", np.float32([99])))
        for name in types:
            x = m.op("CAST", x, like=Tensor("", (), np.dtype(name)))

    return case


def floats(*values):
    return Tensor.of("floats", np.array(values, np.float32))


IMAGE = (2, 4, 6, 8)
EXACT = {
    "transposed_same": transposed(SAME, (8, 14)),
    "transposed_valid": transposed(VALID, (9, 16)),
    "dense_flattened": dense(False, FusedActivationFunction=2),
    "dense_rank_kept": dense(True, KeepNumDims=True),
    "max_pool": pooling("MAX_POOL_2D"),
    "average_pool": pooling("AVERAGE_POOL_2D"),
    "stride_beyond_image": moving(
        "MAX_POOL_2D", IMAGE, FilterHeight=2, FilterWidth=2, StrideH=3000, StrideW=7
    ),
    "mean_image": reducing("MEAN", 2, 1),
    "mean_apart": reducing("MEAN", 0, -2, keep=True),
    "reduce_max": moving("REDUCE_MAX", IMAGE, ints(-1)),
    **{name.lower(): binary(name, FusedActivationFunction=1) for name in ("ADD", "SUB", "MUL")},
    "relu_n1_to_1": unary("RELU_N1_TO_1"),
    "relu_0_to_1": unary("RELU_0_TO_1"),
    "logistic": lambda m: m.op("LOGISTIC", m.input(2000), like=m.fixed(1 / 256, 0)),
    "tanh": lambda m: m.op("TANH", m.input(2000), like=m.fixed(1 / 128, 128)),
    "reshape": moving("RESHAPE", IMAGE, ints(4, -1)),
    "reshape_by_option": moving("RESHAPE", IMAGE, NewShape=(-1, 8)),
    "flatten_by_shape": flatten_by_shape,
    "squeeze": moving("SQUEEZE", (1, 3, 1, 2), SqueezeDims=(-2,)),
    "squeeze_all": moving("SQUEEZE", (1, 3, 1, 2)),
    "expand_dims": moving("EXPAND_DIMS", (3, 2), scalar(-1)),
    "transpose": moving("TRANSPOSE", IMAGE, ints(2, 0, 3, 1)),
    "concatenation": joining("CONCATENATION", Axis=-1),
    "pack": joining("PACK", Axis=1, ValuesCount=2),
    "unpack": moving("UNPACK", (2, 3, 4), count=3, Axis=1, Num=3),
    "split": split,
    "split_v": moving("SPLIT_V", IMAGE, ints(1, -1, 2), scalar(3), count=3, NumSplits=3),
    "slice": moving("SLICE", IMAGE, ints(0, 1, 2, 3), ints(1, -1, 2, -1)),
    "strided_slice": moving(
        *("STRIDED_SLICE", IMAGE, ints(1, -3, 9, 1), ints(0, 99, -1, 0), ints(1, 1, 2, 3)),
        ShrinkAxisMask=1,
        BeginMask=4,
        EndMask=8,
    ),
    "strided_slice_ellipsis": moving(
        *("STRIDED_SLICE", (2, 3, 8), ints(0, 0, 2), ints(0, 0, 5), ints(1, 1, 1)),
        NewAxisMask=1,
        EllipsisMask=2,
    ),
    "pad_with_value": pad_with_value,
    "reflect": moving("MIRROR_PAD", (3, 4), ints([1, 2], [3, 0]), Mode=0),
    "symmetric": moving("MIRROR_PAD", (3, 4), ints([1, 2], [0, 4]), Mode=1),
    "depth_to_space": moving("DEPTH_TO_SPACE", IMAGE, BlockSize=2),
    "space_to_depth": moving("SPACE_TO_DEPTH", IMAGE, BlockSize=2),
    "space_to_batch": moving("SPACE_TO_BATCH_ND", IMAGE, ints(2, 3), ints([1, 1], [0, 3])),
    "batch_to_space": moving("BATCH_TO_SPACE_ND", (12, 3, 2, 2), ints(2, 3), ints([1, 0], [0, 2])),
    "nearest_whole": resizing("RESIZE_NEAREST_NEIGHBOR", (8, 15), centres=True),
    "nearest": resizing("RESIZE_NEAREST_NEIGHBOR", (7, 3)),
    "nearest_corners": resizing("RESIZE_NEAREST_NEIGHBOR", (7, 11), corners=True),
    "backwards": moving("STRIDED_SLICE", (5, 8), ints(3, 0), ints(0, 2), ints(-1, -2), BeginMask=2),
    "reverse": moving("REVERSE_V2", IMAGE, ints(1)),
    "reduce_min": moving("REDUCE_MIN", IMAGE, ints(0, 2)),
    "arg_max": lambda m: arg_max(m, m.input(1, 4, 5, 21)),
    "arg_min": lambda m: arg_max(m, m.input(4, 21), "ARG_MIN", LONG),
    "gather": gathering(Axis=1),
    "gather_by_int64": gathering(LONG, Axis=-2),
    "gather_in_batches": gathering(Axis=1, BatchDims=1),
    "gather_nd": moving("GATHER_ND", IMAGE, ints([1, 3], [0, 2], [1, 0])),
    "tile": moving("TILE", (2, 3), ints(3, 2)),
    "broadcast_to": moving("BROADCAST_TO", (3, 1), ints(2, 3, 4)),
    "select": selecting,
    **{name.lower(): comparing(name) for name in ("EQUAL", "NOT_EQUAL", "LESS", "GREATER_EQUAL")},
}
WITHIN_A_STEP = {
    "bilinear": resizing("RESIZE_BILINEAR", (8, 7)),
    "bilinear_corners": resizing("RESIZE_BILINEAR", (9, 3), corners=True),
    "bilinear_centres": resizing("RESIZE_BILINEAR", (8, 10), centres=True),
    "mean_same_scale": moving("MEAN", IMAGE, ints(1, 2)),
    "sum": reducing("SUM", 1),
    "maximum": joining("MAXIMUM"),
    "minimum": joining("MINIMUM"),
    "prelu": binary("PRELU"),
    "gelu_by_tanh": unary("GELU", Approximate=True),
    "l2_normalization": lambda m: m.op(
        "L2_NORMALIZATION", m.input(3, 9), like=m.fixed(1 / 128, 128)
    ),
}
FLOAT_ONLY = {
    "l2_pool": pooling("L2_POOL_2D"),
    "div": binary("DIV", FusedActivationFunction=3),
    "squared_difference": binary("SQUARED_DIFFERENCE"),
    "rsqrt": lambda m: m.op("RSQRT", m.op("EXP", m.input(50))),
    **{name.lower(): unary(name) for name in ("ELU", "SQUARE", "NEG")},
    "half_weights": stored_narrow(np.float16),
    "int8_weights": stored_narrow(np.int8, Quantization((0.1,))),
}
FLOAT_ONLY |= {
    **{
        name.lower(): unary(name)
        for name in ["SIN", "COS", "FLOOR", "CEIL", "ROUND", "SIGN", "LOG_SOFTMAX"]
    },
    **{
        f"integer_{name.lower()}": on_integers(name)
        for name in ("MUL", "DIV", "FLOOR_DIV", "FLOOR_MOD", "MAXIMUM")
    },
    "integer_add_relu": on_integers("ADD", FusedActivationFunction=1),
    "floor_div": binary("FLOOR_DIV"),
    "log": lambda m: m.op("LOG", m.op("EXP", m.input(50))),
    "pow": lambda m: m.op("POW", m.op("ABS", m.input(50)), floats(1.5)),
    "add_n": lambda m: m.op("ADD_N", *(m.input(3, 4) for _ in range(3))),
    "product": reducing("REDUCE_PROD", 1, 3),
    "running_sum": moving("CUMSUM", (3, 11), scalar(1), Exclusive=True, Reverse=True),
    "zeros_like": lambda m: m.op("ADD", m.op("ZEROS_LIKE", m.input(3, 4)), m.input(4)),
    "one_hot": lambda m: m.op(
        "ONE_HOT", arg_max(m, m.input(3, 5)), scalar(5), floats(2), floats(-1), Axis=0
    ),
    "range": lambda m: m.op(
        "GATHER", m.input(9), m.op("RANGE", scalar(8), scalar(1), scalar(-3), like=WHOLE)
    ),
    "embedding": lambda m: m.op("EMBEDDING_LOOKUP", arg_max(m, m.input(3, 5)), m.constant(5, 4)),
    "dense_of_activations": lambda m: m.op(
        "FULLY_CONNECTED", m.input(3, 8), m.input(5, 8), m.constant(5), FusedActivationFunction=1
    ),
    "casts": casting("int64", "int32", "float32"),
    "cast_to_bytes": casting("int32", "int8"),
    "cast_to_truth": casting("int32", "bool"),
}
NOT_UINT8 = {
    "fill": filling,
    "matmul": multiplying((2, 1, 5, 7), (3, 7, 4)),
    "matmul_turned": multiplying((3, 7, 5), (3, 4, 7), AdjX=True, AdjY=True),
    "matmul_by_weights": multiplying((2, 5, 7), (7, 4), constant=True),
}
ALL = EXACT | WITHIN_A_STEP | FLOAT_ONLY | NOT_UINT8
TYPED = [
    (name, dtype)
    for name in ALL
    for dtype in ("float32", "int8", "uint8")
    if (name not in FLOAT_ONLY or dtype == "float32")
    and (name not in NOT_UINT8 or dtype != "uint8")
]
