"""Many small layers in one graph, since each OpenCL program is slow to build."""

from graph_examples.graph import ops
from tests.backends import cases
from tests.backends.cases import SAME, conv


def together(*parts):
    """Each part has its own inputs and outputs, and so buffers that end where its tensors do."""

    def build(b):
        results = [part(b) for part in parts]
        return [t for r in results for t in (r if isinstance(r, list | tuple) else [r])]

    return build


def sliced(shape, filters, kernel, offset, **attributes):
    """A convolution that reads from within a wider tensor, and writes into a concat."""

    def build(b):
        x = b.input(*shape[:3], offset + shape[3])
        y = b.conv(b.add(ops.Slice((0, 0, 0, offset), shape), x), filters, kernel, **attributes)
        return b.add(ops.Concat(3), b.input(*y.shape[:3], offset or 16, like=y), y)

    return build


UNALIGNED = together(
    sliced((1, 3, 5, 16), 8, (1, 1), 2), sliced((1, 4, 5, 3), 8, (3, 3), 4, pads=SAME)
)
GROUPED = conv((1, 3, 8, 16), 16, (3, 3), pads=SAME, groups=2)
PRODUCTS = together(
    conv((1, 3, 5, 32), 19, activation=ops.RELU),
    conv((2, 5, 4, 16), 10, (2, 2), stride=(2, 1), pads=(1, 0, 0, 1)),
)
CONVOLUTIONS = together(
    PRODUCTS,
    conv((1, 7, 9, 3), 9, (3, 3), stride=(2, 2), pads=SAME),
    conv((1, 3, 9, 19), 19, (3, 3), pads=SAME, groups=19),
    conv((1, 3, 5, 20), 20, (3, 3), pads=SAME, groups=10),
    GROUPED,
    conv((1, 7, 6, 20), 18, (3, 3), pads=SAME),
)
OTHERS = together(
    *(cases.ANY_TYPE[name] for name in ("average_pool", "pad", "transpose", "branches")),
    cases.ANY_TYPE["transposed_2x2"],
    cases.softmax(2, 21),
    cases.eltwise("add"),
)


def separable(shape, filters, kernel=(3, 3), residual=False, **attributes):
    """A depthwise layer and a pointwise one."""

    def build(b):
        x = b.conv(b.input(*shape), shape[3], kernel, groups=shape[3], **attributes)
        added = b.input(*x.shape[:3], filters) if residual else None
        return b.conv(x, filters, residual=added)

    return build


def gate(b):
    """Elementwise layers in a row, with operands that are broadcast or read twice."""
    x = b.input(2, 3, 5, 7)
    y = b.add(ops.Activation("logistic"), b.add(ops.Eltwise("sub"), b.input(1, 1, 1, 7), x))
    return b.add(ops.Eltwise("add"), b.add(ops.Eltwise("mul"), x, y), b.input(2, 3, 5, 1))


FUSED = together(
    separable((1, 3, 7, 16), 10, pads=SAME, activation=ops.RELU6),
    separable((2, 7, 11, 8), 24, stride=(2, 2), residual=True),
    gate,
)


def inside(b, *shape, offset=1):
    """An input that starts at `offset` in the rows of a wider tensor."""
    x = b.input(*shape[:-1], offset + shape[-1])
    return b.add(ops.Slice((0,) * (len(shape) - 1) + (offset,), shape), x) if offset else x


def attention(queries, keys, heads, inputs, outputs, mask=None, offset=0):
    def build(b):
        sizes = (queries, inputs), (keys, inputs), (keys, outputs)
        operands = [inside(b, 2, tokens, heads * size, offset=offset) for tokens, size in sizes]
        masks = [b.input(*mask)] if mask else []
        return b.add(ops.Attention(heads, inputs**-0.5), *operands, *masks)

    return build


def gathers(b):
    x, wild = b.input(3, 6, 5), b.plain([0, 2, -1, -(2**31), 2**31 - 1, 7])
    return [b.add(ops.Gather(axis), x, wild) for axis in (0, 2)]


MATMULS = together(
    cases.matmul((2, 1, 7, 21), (3, 21, 10)),
    cases.matmul((2, 5, 32), (2, 9, 32), transposed=True),
    cases.matmul((5, 7), (7, 12)),
)
LOOKUPS = together(
    gathers,
    cases.unary(ops.Resize((5, 3)), 1, 3, 4, 7),
    cases.unary(ops.ArgMax(1), 3, 7),
    cases.unary(ops.Reduce("min", (0, 2)), 3, 2, 7),
    cases.unary(ops.Reduce("max", (0,)), 1025, 5),
)
TRANSFORMER = together(attention(19, 15, 2, 6, 38, mask=(1, 2, 19, 15)), cases.layer_norm(3, 23))
