"""Attention in one pass over the keys, with a running softmax. No score is ever stored.

A step scores a few keys, fades what has been summed so far to their new maximum, and adds their
values. The scores, the statistics and the sums are floats in every type.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from graph_examples.backends.cl.kernels.long_sums import Carry
from graph_examples.backends.cl.kernels.source import (
    C_TYPES,
    Kernel,
    block,
    kernel_over,
    loop,
    steps_along,
)
from graph_examples.backends.cl.kernels.vectors import Access, Lanes, lanes_of, literal, suffix
from graph_examples.backends.cl.tiles import Family
from graph_examples.backends.copies import broadcast
from graph_examples.graph import Node, Tensor, ops
from graph_examples.graph.sum_bounds import MAX_FLOAT_PRODUCTS
from graph_examples.graph.views import View
from graph_examples.support.rounding import ceil_div

_DEPTH = 4
_MAX_STACKED_CHANNELS = 2048  # Of the queries and results that a CPU keeps on its stack.


@dataclass(frozen=True)
class _Heads:
    """The layer's sizes and places. Its tensors are the arguments q, k, values, mask and y."""

    op: ops.Attention
    tensors: Mapping[str, Tensor]
    views: Mapping[str, View]

    @property
    def queries(self) -> int:
        return self.tensors["q"].shape[1]

    @property
    def keys(self) -> int:
        return self.tensors["k"].shape[1]

    @property
    def axes(self) -> dict[str, int]:
        return {"image": self.tensors["q"].shape[0], "head": self.op.heads}

    @property
    def mask_strides(self) -> tuple[int, ...]:
        scores = *self.axes.values(), self.queries, self.keys
        return broadcast(self.tensors["mask"], self.views["mask"], scores).strides

    def channels(self, name: str) -> int:
        """In one head."""
        return self.tensors[name].shape[2] // self.op.heads

    def pitch(self, name: str) -> int:
        return self.views[name].pitch

    def access(self, name: str, width: int = 1) -> Access:
        return Access.of(self.views[name], self.channels(name), width)

    def row(self, name: str, token: str = "0", channel: str = "0") -> str:
        """The address of a token's channels in this head."""
        row = f"(image * {self.tensors[name].shape[1]} + {token}) * {self.pitch(name)}"
        return f"{name} + ({row} + head * {self.channels(name)} + {channel})"

    def load(self, name: str, pointer: str, key: int, width: int) -> str:
        access = self.access(name, width)
        return access.load(access.past(pointer, key * self.pitch(name)), width)

    def load_mask(self, query: str, key: int) -> str:
        """The mask of the key so many on from the step's first."""
        indices = "image", "head", query, f"(seen + {key})"
        place = " + ".join(f"{i} * {n}" for i, n in zip(indices, self.mask_strides, strict=True))
        return Access(self.tensors["mask"].dtype).load(f"mask + ({place})")

    def over_keys(self, size: int, step: Callable[[int], list[str]]) -> list[str]:
        """Run `step` on `size` keys at a time, and then on the rest. It reads at `kp` and `vp`."""
        count, spare = divmod(self.keys, size)
        onward = [f"kp += {size * self.pitch('k')};", f"vp += {size * self.pitch('values')};"]
        whole = loop("turn", 0, count, [f"const int seen = turn * {size};"], step(size), onward)
        rest = block("", [f"const int seen = {count * size};"], step(spare)) if spare else []
        return (whole if count else []) + rest

    def softmax(self, scores: Sequence[str], masks: Sequence[str], width: int, v: int) -> list[str]:
        """Turn scores into shares, move `largest<v>` and `total<v>` on, and declare `fade<v>`."""
        n, largest = suffix(width), f"largest{v}"
        rate = literal(math.log2(math.e) * (1 if masks else self.op.scale))
        pairs = zip(scores, masks, strict=False)
        return [
            *(f"{s} = {s} * {literal(self.op.scale)} + {mask};" for s, mask in pairs),
            f"const float{n} before{v} = {largest};",
            *(f"{largest} = {s} > {largest} ? {s} : {largest};" for s in scores),
            f"const float{n} fade{v} = decay{n}((before{v} - {largest}) * {rate});",
            *(f"{s} = decay{n}(({s} - {largest}) * {rate});" for s in scores),
            f"total{v} = total{v} * fade{v} + ({' + '.join(scores)});",
        ]


def attention(node: Node, views: Mapping[Tensor, View], family: Family) -> Kernel:
    assert isinstance(node.op, ops.Attention)
    tensors = dict(zip(("q", "k", "values", "mask"), node.inputs, strict=False)) | {
        "y": node.output
    }
    heads = _Heads(node.op, tensors, {name: views[tensor] for name, tensor in tensors.items()})
    fits_stack = heads.channels("q") + heads.channels("y") <= _MAX_STACKED_CHANNELS
    if family.serial and fits_stack and heads.keys <= MAX_FLOAT_PRODUCTS:
        return _across_queries(heads, family)
    return _across_values(heads, family)


def _statistics(width: int, v: int) -> str:
    """The maximum starts finite, so that a step whose keys are all masked makes no NaN."""
    return f"float{suffix(width)} largest{v} = -FLT_MAX, total{v} = 0;"


def _across_values(heads: _Heads, family: Family) -> Kernel:
    """For a GPU: a work-item has one query, and as many of its results as fit in registers.

    Work-items share nothing, so each part of a wide head works out the scores again.
    """
    tile, channels = family.attention, heads.channels("y")
    parts = Lanes.fit(channels, family.width, tile.vectors)
    lanes = Lanes(channels, parts.width, ceil_div(ceil_div(channels, parts.width), parts.tiles))
    width, vectors = lanes.width, range(lanes.together)
    numbers = [f"part * {lanes.together} + {v}" for v in vectors]
    overhangs = channels % (width * lanes.together)
    offsets = [f"{lanes.start(numbers[v])} - c" if overhangs else v * width for v in vectors]
    carries = [
        Carry(sums, f"float{suffix(size)}", heads.keys, MAX_FLOAT_PRODUCTS)
        for sums, size in (([f"o{v}" for v in vectors], width), (["total0"], 1))
    ]

    def score(keys: int, depth: int) -> list[str]:
        lines = [f"const float{suffix(depth)} x = {heads.load('q', 'a', 0, depth)};"]
        for j in range(keys):
            lines.append(f"const float{suffix(depth)} w{j} = {heads.load('k', 'b', j, depth)};")
            pairs = ((lanes_of(x, depth, [d]) for x in ("x", f"w{j}")) for d in range(depth))
            lines.append(" ".join(f"s{j} += {x} * {w};" for x, w in pairs))
        return [*lines, f"a += {depth};", f"b += {depth};"]

    def step(keys: int) -> list[str]:
        scores, access = [f"s{j}" for j in range(keys)], heads.access("values", width)
        masks = [heads.load_mask("query", j) for j in range(keys) if "mask" in heads.views]
        lines = [
            *(f"float {s} = 0;" for s in scores),
            access.pointer("a", "qp"),
            access.pointer("b", "kp"),
            *steps_along(heads.channels("q"), _DEPTH, lambda depth: score(keys, depth)),
            *heads.softmax(scores, masks, 1, 0),
            *(f"o{v} *= fade0;" for v in vectors),
            *(f"{name}_total *= fade0;" for carry in carries for name in carry.carried),
        ]
        for j in range(keys):
            for v in vectors:
                address = access.past("vp", f"{j * heads.pitch('values')} + {offsets[v]}")
                lines.append(f"o{v} += s{j} * {access.load(address, width)};")
        return lines + [line for carry in carries for line in carry.step()]

    body = [
        f"const int c = {lanes.start(numbers[0])};",
        heads.access("q").pointer("qp", heads.row("q", "query")),
        heads.access("k").pointer("kp", heads.row("k")),
        heads.access("values").pointer("vp", heads.row("values", channel="c")),
        *(f"float{suffix(width)} o{v} = 0;" for v in vectors),
        _statistics(1, 0),
        *(line for carry in carries for line in carry.begin()),
        *heads.over_keys(tile.keys, step),
        *(line for carry in carries for line in carry.finish()),
        "const float gain = 1.0f / total0;",
    ]
    for v in vectors:
        address = heads.row("y", "query", f"c + {offsets[v]}")
        body.append(f"o{v} *= gain;")
        body += lanes.store(heads.access("y", width), f"o{v}", address, numbers[v])
    own = width * lanes.together
    return kernel_over(
        f"attention 1×{own}",
        heads.axes | {"query": heads.queries, "part": lanes.tiles},
        body,
        heads.views,
        family,
        work=heads.keys * (2 * (heads.channels("q") + own) + 20),
    )


def _across_queries(heads: _Heads, family: Family) -> Kernel:
    """For a CPU: each lane has a query of its own, so nothing is ever summed across a vector.

    A tile's queries and results lie transposed on the stack, as `queries` and `results`.
    """
    lanes = Lanes.fit(heads.queries, family.width, family.attention.vectors)
    width, vectors, size = lanes.width, range(lanes.together), lanes.width * lanes.together
    kind, element = f"float{suffix(width)}", heads.access("y")
    inputs, outputs = heads.channels("q"), heads.channels("y")
    at_once = 1 if element.dtype.itemsize == 4 else _DEPTH  # Halves are widened four at a time.
    query = f"min(tile * {size} + lane, {heads.queries - 1})"

    def products(name: str, keys: int, depth: int, statement: str) -> list[str]:
        """Load the next channels of each key, and use each with every vector of queries."""
        lines = []
        for j in range(keys):
            lines.append(f"const float{suffix(depth)} w{j} = {heads.load(name, 'b', j, depth)};")
            lines += [
                statement.format(j=j, v=v, d=d, w=lanes_of(f"w{j}", depth, [d]))
                for d in range(depth)
                for v in vectors
            ]
        return [*lines, f"b += {depth};", f"c += {depth};"]

    def score(keys: int, depth: int) -> list[str]:
        return products("k", keys, depth, "s{j}_{v} += {w} * queries[c + {d}].vectors[{v}];")

    def blend(keys: int, depth: int) -> list[str]:
        cells = [(d, v) for d in range(depth) for v in vectors]
        return [
            "Lanes* own = results + c;",
            *(f"{kind} o{d}_{v} = own[{d}].vectors[{v}] * fade{v};" for d, v in cells),
            *products("values", keys, depth, "o{d}_{v} += {w} * s{j}_{v};"),
            *(f"own[{d}].vectors[{v}] = o{d}_{v};" for d, v in cells),
        ]

    def step(keys: int) -> list[str]:
        lines = [f"{kind} s{j}_{v} = 0;" for j in range(keys) for v in vectors]
        lines += ["int c = 0;", element.pointer("b", "kp")]
        lines += steps_along(inputs, at_once, lambda depth: score(keys, depth))
        if masked := "mask" in heads.views:
            loads = [f"masks[{j}].lanes[lane] = {heads.load_mask(query, j)};" for j in range(keys)]
            lines += [f"Lanes masks[{keys}];", *loop("lane", 0, size, loads)]
        for v in vectors:
            masks = [f"masks[{j}].vectors[{v}]" for j in range(keys) if masked]
            lines += heads.softmax([f"s{j}_{v}" for j in range(keys)], masks, width, v)
        lines += ["c = 0;", "b = vp;"]
        return lines + steps_along(outputs, at_once, lambda depth: blend(keys, depth))

    fetch = loop("c", 0, inputs, [f"queries[c].lanes[lane] = {element.load('a + c')};"])
    write = loop("c", 0, outputs, [element.store("results[c].lanes[lane]", "out + c")])
    out = f"__global {C_TYPES[element.dtype.name]}* out = {heads.row('y', query)};"
    body = [
        f"typedef union {{ {kind} vectors[{lanes.together}]; float lanes[{size}]; }} Lanes;",
        f"Lanes queries[{inputs}], results[{outputs}];",
        *loop("lane", 0, size, [element.pointer("a", heads.row("q", query))], fetch),
        *loop("c", 0, outputs, (f"results[c].vectors[{v}] = 0;" for v in vectors)),
        element.pointer("kp", heads.row("k")),
        element.pointer("vp", heads.row("values")),
        *(_statistics(width, v) for v in vectors),
        *heads.over_keys(family.attention.keys, step),
        *(f"const {kind} gain{v} = 1.0f / total{v};" for v in vectors),
        *loop("c", 0, outputs, (f"results[c].vectors[{v}] *= gain{v};" for v in vectors)),
        *loop("lane", 0, f"min({size}, {heads.queries} - tile * {size})", [out], write),
    ]
    return kernel_over(
        f"attention {size}×{outputs}",
        heads.axes | {"tile": lanes.tiles},
        body,
        heads.views,
        family,
        work=size * heads.keys * (2 * (inputs + outputs) + 20),
    )
