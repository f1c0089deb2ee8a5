"""Counts the instructions that Mesa's Mali compiler makes of each kernel in a folder.

python -m graph_examples kernels resnext50 --target=cl --gpu=mali-g610 -o DIR
python -m utils.mali_compiler mali-g610 DIR
"""

import argparse
from pathlib import Path

from utils.mali_compiler import GPU_IDS, build


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("gpu", choices=GPU_IDS)
    parser.add_argument("folder", type=Path)
    args = parser.parse_args()
    builds = build(args.gpu, sorted(args.folder.glob("*.cl")))
    print("| Kernel | Loop's instructions | Multiplies | Share | Loads | Kernel's spills |")
    print("|---|---|---|---|---|---|")
    for file, result in builds.items():
        loop = len(result.loop), result.multiplies, f"{result.share:.0%}", result.count("LOAD")
        cells = (
            (*loop, result.spills) if result.built else ("Not built:", *result.log.split("\n")[-1:])
        )
        print("|", " | ".join(map(str, (file.stem, *cells))), "|")
    return int(not all(result.built for result in builds.values()))


raise SystemExit(main())
