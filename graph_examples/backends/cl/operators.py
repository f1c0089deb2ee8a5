"""The table from operator to lowering. An operator that it does not name is not supported."""

from graph_examples.graph import Node, ops

_COPIES = (
    ops.Reshape, ops.Transpose, ops.Concat, ops.Slice, ops.Pad, ops.ChannelShuffle, ops.Upsample,
    ops.Prefix,
)  # fmt: skip
# Each value names one of `lowering.EMITTERS`, which a warm start does not import.
LOWERINGS: dict[type[ops.Op], str] = {
    **dict.fromkeys((ops.Conv, ops.Dense), "convolution"),
    **dict.fromkeys(_COPIES, "copies"),
    **dict.fromkeys(
        (ops.Activation, ops.Affine, ops.Convert, ops.Eltwise, ops.Yolo), "elementwise"
    ),
    **dict.fromkeys((ops.Cast, ops.Compare, ops.IntegerEltwise), "integer_elementwise"),
    ops.Pool: "pool",
    ops.Softmax: "softmax",
    ops.Lrn: "lrn",
    ops.LayerNorm: "layer_norm",
    ops.MatMul: "matmul",
    ops.Attention: "attention",
    ops.Reduce: "reduce",
    ops.ArgMax: "arg_max",
    ops.TopK: "top_k",
    ops.Suppression: "suppression",
    ops.Gather: "gather",
    ops.Resize: "resize",
}


def supports(node: Node) -> bool:
    """Whether `cl` has a kernel for a node. A transposed convolution becomes ordinary ones."""
    if isinstance(node.op, ops.Reduce):
        # An 8-bit average must round as the pooling that it decomposes into.
        return node.output.is_float or node.op.selects
    return type(node.op) in LOWERINGS or isinstance(node.op, ops.ConvTranspose)
