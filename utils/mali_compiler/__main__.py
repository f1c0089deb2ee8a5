"""Counts what Mesa's Mali compiler makes of a network's kernels, or of those in a folder.

python -m utils.mali_compiler mali-g610 resnet50 --type=F16
python -m utils.mali_compiler mali-t860 FOLDER
"""

import argparse
from dataclasses import replace
from pathlib import Path

from graph_examples import load
from graph_examples.backends.base import Options
from graph_examples.backends.cl.compiler import ClCompiler
from graph_examples.backends.cl.kernels.prelude import program_source
from graph_examples.backends.cl.schedule import batches, job_work
from graph_examples.graph.passes import optimize
from utils.mali_compiler import GPU_IDS, Build, build, build_sources
from utils.mali_compiler.network import costs_by_kind
from utils.mali_compiler.units import RATES, cycles

_CORES = 4


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("gpu", choices=GPU_IDS)
    parser.add_argument("subject", help="a network, a model file, or a folder that `kernels` wrote")
    parser.add_argument("--type", help="a network's data type")
    parser.add_argument("--fast-math", action="store_true")
    parser.add_argument("--buffers", action="store_true", help="as if the GPU had no images")
    args = parser.parse_args()
    if (folder := Path(args.subject)).is_dir():
        files = build(args.gpu, sorted(folder.glob("*.cl")))
        return _print_kernels({file.stem: result for file, result in files.items()})
    if args.gpu != "mali-g610":
        parser.error("Only the units of a mali-g610 are priced. Give other GPUs a folder.")
    compiler = ClCompiler.named(Options(fast_math=args.fast_math, cl_cache=False), gpu=args.gpu)
    if args.buffers:
        compiler = replace(compiler, features=replace(compiler.features, image_side=0))
    return _print_network(compiler, args.subject, args.type)


def _print_kernels(builds: dict[str, Build]) -> int:
    _print_head("Kernel", "Loop's instructions", "Multiplies", "Share", *RATES, "Kernel's spills")
    for name, result in builds.items():
        if result.built:
            loop = len(result.loop), result.multiplies, f"{result.share:.0%}"
            units = (f"{each:.2f}" for each in cycles(result.loop).values())
            _print_row(name, *loop, *units, result.spills)
        else:
            _print_row(name, "Not built:", result.log.split("\n")[-1])
    return int(not all(result.built for result in builds.values()))


def _print_network(compiler: ClCompiler, model: str, data_type: str | None) -> int:
    graph = optimize(load(model, data_type=data_type).graph, supports=compiler.supports)
    if lacking := [node.name for node in graph.nodes if not compiler.supports(node)]:
        raise SystemExit(f"cl does not run '{lacking[0]}'. Give the folder that `kernels` writes.")
    lowered = compiler.compile(graph).lowered
    sources = {each.name: program_source([each], compiler.features) for each in lowered.kernels}
    builds = build_sources(compiler.name, sources)
    if _print_kernels(builds):
        return 1
    print("\nMillions of one core's cycles: counts from Mesa's compiler, and no times.\n")
    ratios = "Busiest ÷ useful", "Main loops: busiest ÷ multiplies"
    _print_head("Layers", "Launches", "Useful", *RATES, "Busiest", *ratios, "Spills")
    costs = costs_by_kind(lowered, builds)
    for kind, cost in costs.items():
        totals = (f"{each / 1e6:.2f}" for each in (cost.useful, *cost.units.values(), cost.bound))
        pairs = (cost.bound, cost.useful), (cost.loop_bound, cost.loop_multiplies)
        shares = (f"{busiest / needed:.2f}" if needed else "" for busiest, needed in pairs)
        _print_row(kind, cost.launches, *totals, *shares, cost.spills)
    works = [kernel.work for kernel in lowered.kernels]
    flushes = sum(map(len, batches(works, job_work("gpu", compiler.name, _CORES))))
    print(f"\n{sum(works) / 1e9:.2f} G operations, in {flushes} flushes on {_CORES} cores.")
    if count := costs["all"].unweighted:
        print(f"The loops of {count} launch(es) count once, since their trips are not known.")
    if count := sum(not result.agrees_with_mesa for result in builds.values()):
        print(f"The units of {count} kernel(s) do not add up to Mesa's statistics.")
    return 0


def _print_row(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|")


def _print_head(*titles: str) -> None:
    _print_row(*titles)
    print("|---" * len(titles) + "|")


raise SystemExit(main())
