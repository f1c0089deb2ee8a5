"""Kernels that look up where to read: gather in its indices, and resize in a table per axis."""

from collections.abc import Mapping

import numpy as np

from graph_examples.backends.cl.kernels.lockstep import Lockstep
from graph_examples.backends.cl.kernels.source import Kernel, kernel_over, table
from graph_examples.backends.cl.kernels.vectors import (
    Access,
    Lanes,
    lanes_of,
    register_type,
    suffix,
)
from graph_examples.backends.cl.tiles import Family
from graph_examples.backends.copies import Walk, broadcast
from graph_examples.graph import Node, Tensor, ops
from graph_examples.graph.views import View


def gather(node: Node, views: Mapping[Tensor, View], family: Family) -> Kernel:
    """Every index is brought into its axis, so no value can lead outside the tensor."""
    op, (x, indices), out = node.op, node.inputs, node.output
    assert isinstance(op, ops.Gather)
    source, places, target = (broadcast(t, views[t], t.shape) for t in (x, indices, out))
    before, stride, after = (
        source.strides[: op.axis],
        source.strides[op.axis],
        source.strides[op.axis + 1 :],
    )
    walks = [
        Walk(source.storage, source.offset, (*before, *[0] * len(indices.shape), *after)),
        Walk(
            places.storage, places.offset, (*[0] * len(before), *places.strides, *[0] * len(after))
        ),
        target,
    ]
    sweep, length = Lockstep(out.shape, walks, family.width, family), x.shape[op.axis]
    count, access = sweep.width_of(1), sweep.access(0, stride)
    kind, index = register_type(x.dtype, sweep.lanes.width), f"int{suffix(count)}"
    loads = (
        access.load(f"a + {lanes_of('place', count, [lane])} * {stride}", sweep.width_of(0))
        for lane in range(count)
    )
    steps = [
        sweep.pointer(0, "a"),
        f"{index} place = {sweep.load(1)};",
        f"place = min(max(place, ({index}){-length}), ({index}){length - 1});",
        f"place += place >> 31 & {length};",
        f"const {kind} v = ({kind})({', '.join(loads)});",
    ]
    return sweep.kernel(op.kind, steps, 16)


def resize(node: Node, views: Mapping[Tensor, View], family: Family) -> Kernel:
    op, (x,), out = node.op, node.inputs, node.output
    assert isinstance(op, ops.Resize)
    (batch, rows, columns, channels), strides = out.shape, views[x].strides(x.shape)
    lanes = Lanes.fit(channels, family.width)
    kind, access = register_type(x.dtype, lanes.width), lanes.access(views[x])
    tables = {
        name: _taps_table(op.taps(axis, x.shape[1 + axis]), strides[1 + axis], x.is_float)
        for axis, name in enumerate(("rows", "columns"))
    }
    entries = Access(np.dtype(np.int32), 4)

    def pixel(down: int, across: int) -> str:
        return access.load(f"a + (down.s{down} + across.s{across})", lanes.width)

    def blend(name: str, first: str, second: str, taps: str) -> str:
        """A lone pixel is taken as it is, since a share of zero would spoil an infinity."""
        if not x.is_float:
            mixed = f"{first} * ({2**ops.SHARE_BITS} - {taps}.s2) + {second} * {taps}.s2"
            return f"{kind} {name} = {mixed};"
        share = f"as_float({taps}.s2)"
        mixed = f"{first} * (1.0f - {share}) + {second} * {share}"
        return f"{kind} {name} = {taps}.s2 ? {mixed} : {first};"

    body = [
        f"const int c = {lanes.start('vector')};",
        f"const int4 down = {entries.load('rows + oy * 4', 4)};",
        f"const int4 across = {entries.load('columns + ox * 4', 4)};",
        access.pointer("a", f"x + (image * {strides[0]} + c)"),
    ]
    if op.method == "nearest":
        body.append(f"const {kind} v = {pixel(0, 0)};")
    else:
        body += [f"const {kind} p{i}{j} = {pixel(i, j)};" for i, j in np.ndindex(2, 2)]
        body += [blend(f"column{j}", f"p0{j}", f"p1{j}", "down") for j in range(2)]
        body.append(blend("v", "column0", "column1", "across"))
        if not x.is_float:
            bits = 2 * ops.SHARE_BITS
            body.append(f"v = (v + {1 << bits - 1} + (v >> 31)) >> {bits};")
    target = f"y + (((image * {rows} + oy) * {columns} + ox) * {views[out].pitch} + c)"
    return kernel_over(
        f"resize {op.method}",
        {"image": batch, "oy": rows, "ox": columns, "vector": lanes.tiles},
        body + lanes.store(lanes.access(views[out]), "v", target, "vector"),
        {"x": views[x], **tables, "y": views[out]},
        family,
        work=24 * lanes.width,
    )


def _taps_table(taps: ops.Taps, stride: int, floats: bool) -> View:
    """One int4 for each sample: its two offsets, and the bits of the share of the second."""
    share = taps.share.view(np.int32) if floats else taps.fixed_share
    entries = taps.first * stride, taps.second * stride, share, np.zeros_like(share)
    return table(np.stack(entries, axis=1).astype(np.int32))
