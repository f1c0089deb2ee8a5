"""Weights each kernel's cycles by its loops' trips, its work-items and its launches."""

import math
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from graph_examples.backends.cl.kernels.source import Kernel
from graph_examples.backends.cl.lowering import Lowered
from graph_examples.backends.common.window import ConvGeometry
from graph_examples.graph import Node, ops
from utils.mali_compiler import Build
from utils.mali_compiler.units import RATES, Loop, cycles

Trips = list[tuple[float, "Trips"]]  # Each loop's number of trips, and the loops within it.
_PRODUCTS_IN_INSTRUCTION = {"float32": 1, "float16": 2, "int8": 4, "uint8": 4}


@dataclass
class Cost:
    """Cycles of one core. `useful` is what the FMA unit would need for the layers' own products."""

    launches: int = 0
    useful: float = 0
    units: dict[str, float] = field(default_factory=lambda: dict.fromkeys(RATES, 0.0))
    bound: float = 0  # The sum of each launch's busiest unit.
    loop_bound: float = 0  # The same for the main loops alone, and their multiplies' cycles.
    loop_multiplies: float = 0
    spills: int = 0
    unweighted: int = 0  # Launches whose loops are not the source's, and so count once.


def costs_by_kind(lowered: Lowered, builds: dict[str, Build]) -> dict[str, Cost]:
    """Price a network, by kind of layer and as "all". `builds` are by the kernels' names."""
    costs: dict[str, Cost] = {}
    whole, nodes = Cost(), []
    for stage in lowered.stages:
        nodes.append(stage.node)
        if not stage.in_memory:
            continue
        for cost in costs.setdefault(_kind(nodes, stage.kernels), Cost()), whole:
            cost.useful += sum(map(_useful_cycles, nodes))
            for kernel in stage.kernels:
                _add_launch(cost, kernel, builds[kernel.name])
        nodes = []
    return {kind: cost for kind, cost in sorted(costs.items()) if cost.launches} | {"all": whole}


def _kind(nodes: Sequence[Node], kernels: Sequence[Kernel]) -> str:
    if not isinstance(nodes[-1].op, ops.Conv):
        return "other"
    layer = ConvGeometry.of(nodes[-1])
    if len(nodes) > 1:
        return "depthwise + pointwise"
    if layer.groups > 1:
        return "depthwise" if layer.group_inputs == 1 else "grouped"
    if kernels[0].label.startswith("winograd"):
        return "3×3 by Winograd"
    if layer.group_inputs < 4:
        return "first layer"
    window = f"{layer.down.kernel}×{layer.across.kernel}"
    return "pointwise" if window == "1×1" else window


def _useful_cycles(node: Node) -> float:
    if not isinstance(node.op, ops.Conv | ops.Dense):
        return 0
    products = node.output.size * math.prod(node.operand("weights").shape[1:])
    return products / _PRODUCTS_IN_INSTRUCTION[node.inputs[0].dtype.name] / RATES["fma"]


def _add_launch(cost: Cost, kernel: Kernel, build: Build) -> None:
    code = Loop.of(build.code)
    try:
        passes = list(_passes(code, trips_of(kernel), kernel.items))
    except ValueError:
        passes = [(build.code, kernel.items)]
        cost.unweighted += 1
    units: Counter[str] = Counter()
    for lines, count in passes:
        units.update({unit: count * each for unit, each in cycles(lines).items()})
        if lines == build.loop and build.multiplies:
            cost.loop_bound += count * max(cycles(lines).values())
            cost.loop_multiplies += count * build.multiplies / RATES["fma"]
    cost.units = {unit: total + units[unit] for unit, total in cost.units.items()}
    cost.bound += max(units.values())
    cost.launches += 1
    cost.spills += build.spills


def _passes(code: Loop, trips: Trips, count: float) -> Iterator[tuple[tuple[str, ...], float]]:
    """Yield each run of instructions and how often it runs. Both sides of a branch count."""
    yield code.own, count
    for loop, (times, inner) in zip(code.inner, trips, strict=True):
        yield from _passes(loop, inner, count * times)


def trips_of(kernel: Kernel) -> Trips:
    """Read the loops of a kernel's source. Raises ValueError if their bounds are not numbers."""
    if kernel.parts:
        return [(part.items / kernel.items, trips_of(part)) for part in kernel.parts]
    outermost: Trips = []
    open_loops = [(-1, outermost)]
    for line in kernel.body:
        if head := re.match(r"( *)for \(int \w+ = (.+); \w+ < (.+);", line):
            depth, start = len(head[1]), int(head[2].replace("OPAQUE_ZERO", "0"))
            inner: Trips = []
            open_loops[-1][1].append((int(head[3]) - start, inner))
            open_loops.append((depth, inner))
        elif open_loops[-1][0] >= 0 and line == " " * open_loops[-1][0] + "}":
            open_loops.pop()
    return outermost
