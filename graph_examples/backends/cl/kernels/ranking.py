"""Top-k as a merge sort with a work-item for each element, and box suppression."""

from collections.abc import Mapping

from graph_examples.backends.cl.kernels.source import Kernel, block, kernel_over, loop, whole
from graph_examples.backends.cl.kernels.vectors import Access, literal
from graph_examples.backends.cl.tiles import Family
from graph_examples.graph import Node, Tensor, ops
from graph_examples.graph.tensor import INDEX_TYPE
from graph_examples.graph.views import View
from graph_examples.support.rounding import ceil_div

_WAYS = 16  # The runs that one launch merges into one.


def top_k(node: Node, views: Mapping[Tensor, View], family: Family) -> list[Kernel]:
    """Merge sorted runs of places, of which each keeps only the best k, until one is left."""
    (x,), out = node.inputs, node.output
    length, count = x.shape[-1], out.shape[-1]
    kernels, runs, span = list[Kernel](), None, 1
    while runs is not views[out]:
        merged = span * _WAYS
        shape = x.size // length, ceil_div(length, merged) * min(merged, count)
        target = views[out] if merged >= length else whole(Tensor("runs", shape, INDEX_TYPE))
        kernels.append(_merge(node, views[x], runs, target, span, family))
        runs, span = target, merged
    return kernels


def _merge(
    node: Node, source: View, runs: View | None, target: View, span: int, family: Family
) -> Kernel:
    """Move each place to its rank, which a binary search of every neighbouring run adds up.

    A run stands for `span` elements. Without `runs`, each is one element.
    """
    (x,), count = node.inputs, node.output.shape[-1]
    length, size = x.shape[-1], min(span, count)

    def place(run: str, slot: str) -> str:
        return f"runs[list * {runs.pitch} + {run} * {size} + {slot}]" if runs else run

    def rank(name: str, at: str) -> list[str]:
        """Load an element as an integer of the same order. Both zeros tie, as do all NaNs."""
        value = Access(x.dtype).load(f"x + (list * {source.pitch} + {at})")
        if not x.is_float:
            return [f"const int {name} = {value};"]
        return [
            f"const float {name}_real = {value};",
            f"const int {name}_size = min(as_int({name}_real) & INT_MAX, 0x7f800001);",
            f"const int {name} = {name}_real < 0.0f ? -{name}_size : {name}_size;",
        ]

    step = [
        "const int middle = (low + high) >> 1;",
        f"const int other = {place('neighbour', 'middle')};",
        *rank("theirs", "other"),
        "if (theirs > ours || (theirs == ours && other < own)) low = middle + 1;",
        "else high = middle;",
    ]
    search = [
        f"const int neighbour = run / {_WAYS} * {_WAYS} + way;",
        f"int low = 0, high = min({size}, {length} - neighbour * {span});",
        *block("while (low < high)", step),
        "ahead += low;",
        f"if (ahead >= {count}) break;",
    ]
    first = f"list * {target.pitch} + run / {_WAYS} * {min(span * _WAYS, count)}"
    body = [
        f"if (run * {span} + slot >= {length}) continue;",
        f"const int own = {place('run', 'slot')};",
        *rank("ours", "own"),
        "int ahead = 0;",
        *loop("way", 0, min(_WAYS, ceil_div(length, span)), search),
        f"if (ahead < {count}) y[{first} + ahead] = own;",
    ]
    axes = {"list": x.size // length, "run": ceil_div(length, span), "slot": size}
    arguments = {"x": source, **({"runs": runs} if runs else {}), "y": target}
    return kernel_over("top_k", axes, body, arguments, family, work=12 * _WAYS * size.bit_length())


def suppression(node: Node, views: Mapping[Tensor, View], family: Family) -> list[Kernel]:
    """Give each image and class a work-item, whose list shrinks as boxes are kept or dropped."""
    op, (boxes, scores), out = node.op, node.inputs, node.output
    assert isinstance(op, ops.Suppression)
    images, classes, length = scores.shape
    lists = whole(Tensor("candidates", scores.shape, INDEX_TYPE))

    def corners(name: str, at: str) -> list[str]:
        address = f"boxes + (list / {classes} * {length} + {at}) * {views[boxes].pitch}"
        return [
            f"const float4 {name} = {Access.of(views[boxes]).load(address, 4)};",
            f"const float2 {name}_low = {name}.lo < {name}.hi ? {name}.lo : {name}.hi;",
            f"const float2 {name}_high = {name}.lo < {name}.hi ? {name}.hi : {name}.lo;",
            f"const float2 {name}_size = {name}_high - {name}_low;",
        ]

    # The best so far is held back, and equals are told apart by their places.
    enlist = [
        "const bool wins = best < 0 || given[place] > given[best]",
        "    || (given[place] == given[best] && place < best);",
        "if (best >= 0) own[end++] = wins ? best : place;",
        "if (wins) best = place;",
    ]
    sweep = [
        "const int place = own[slot];",
        *corners("b", "place"),
        "const float2 low = a_low > b_low ? a_low : b_low;",
        "const float2 sides = (a_high < b_high ? a_high : b_high) - low;",
        "const float shared = sides.x > 0.0f && sides.y > 0.0f ? sides.x * sides.y : 0.0f;",
        "const float both = a_size.x * a_size.y + b_size.x * b_size.y - shared;",
        f"if (shared / both > {literal(op.overlap)}) continue;",
        *enlist,
    ]
    # Candidates lie from the list's start, and the kept boxes from its end backwards.
    keep = [
        f"own[{length - 1} - kept] = best;",
        "if (best < 0) continue;",
        *corners("a", "best"),
        "const int count = end;",
        "best = -1, end = 0;",
        *loop("slot", 0, "count", sweep),
    ]
    choose = [
        f"__global const float* given = scores + list * {views[scores].pitch};",
        f"__global int* own = y + list * {length};",
        "int best = -1, end = 0;",
        *loop("place", 0, length, block(f"if (given[place] > {literal(op.least)})", enlist)),
        *loop("kept", 0, op.most, keep),
    ]
    copy = [f"y[list * {views[out].pitch} + kept] = x[list * {length} + {length - 1} - kept];"]
    axes, read = {"list": images * classes}, {"boxes": views[boxes], "scores": views[scores]}
    return [
        kernel_over("suppression", axes, choose, read | {"y": lists}, family, work=64 * length),
        kernel_over(
            "kept", axes | {"kept": op.most}, copy, {"x": lists, "y": views[out]}, family, work=4
        ),
    ]
