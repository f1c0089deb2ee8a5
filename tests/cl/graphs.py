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
