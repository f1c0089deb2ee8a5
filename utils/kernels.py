"""Shows the code that `neon` generates for a network, for any processor, on any host.

python -m utils.kernels resnext50 --machine=cortex-a76 -o DIR    # one assembly file a routine
python -m utils.kernels resnext50 --machine=cortex-a55 --estimate    # inner loops in llvm-mca

Estimates, and Arm code on an x86 host, need Debian's llvm-22.
"""

import argparse
import re
import subprocess
from dataclasses import replace
from pathlib import Path

import graph_examples
from graph_examples.backends.neon import jit
from graph_examples.backends.neon.compiler import routine_name, routine_source
from graph_examples.backends.neon.machine import AVX2, AVX512, NEON, NEON_IN_ORDER, Machine
from graph_examples.backends.neon.planning import plan_graph
from graph_examples.backends.neon.planning.encode import encode
from graph_examples.backends.neon.settings import Settings
from graph_examples.graph import Graph
from graph_examples.graph.passes import optimize
from graph_examples.graph.passes.expand_transposed import expand_transposed
from graph_examples.support import cpu
from graph_examples.support.files import write_bytes

LLC, MCA = "llc-22", "llvm-mca-22"
MACHINES = {
    "avx2": AVX2,
    "avx512": AVX512,
    "avx512-vnni": replace(AVX512, dot=True),
    "cortex-a53": NEON_IN_ORDER,
    "cortex-a55": replace(NEON_IN_ORDER, dot=True, half=True),
    "cortex-a72": NEON,
    "cortex-a76": replace(NEON, dot=True, half=True),
}
# llvm-mca's own model of the A76 is an older core's; the N1 is the same design.
_MCA_MODELS = {"cortex-a76": "neoverse-n1"}
_MULTIPLY = re.compile(r"\s*(fmla|sdot|smlal2?|vfmadd\w+|vpdpbusd|vpmaddwd)\s")
_STACK = re.compile(r"\[sp\b|\(%rsp\)")
_VECTOR = re.compile(r"\b([qvd]\d+|[xyz]mm\d+)\b")


def assemblies(graph: Graph, machine: Machine) -> dict[str, str]:
    llc = LLC if machine.is_arm and not cpu.is_arm() else None
    plan = plan_graph(expand_transposed(optimize(graph)), Settings(machine, threads=4))
    return {
        routine_name(routine): jit.assembly(routine_source(routine, machine), machine, llc)
        for routine in encode(plan).routines
    }


def multiply_loops(assembly: str) -> list[list[str]]:
    """The instructions of each loop that multiplies, and holds no other loop or branch."""
    loops: list[list[str]] = []
    body: list[str] = []
    label = None
    for line in (re.sub(r"\s*(//|# ).*", "", line) for line in assembly.splitlines()):
        if line.endswith(":"):
            label, body = line[:-1], []
        elif line.strip() and not line.strip().startswith((".", "#")):
            body.append(line)
            if line.split()[-1] == label and any(map(_MULTIPLY.match, body)):
                loops.append(list(body))
    return loops


def spills(loop: list[str]) -> int:
    """Instructions that move a vector to or from the stack."""
    return sum(bool(_STACK.search(line) and _VECTOR.search(line)) for line in loop)


def _cycles(loop: list[str], model: str) -> float:
    command = [MCA, "-mtriple=aarch64", f"-mcpu={model}", "-iterations=200", "-all-views=0"]
    report = subprocess.run(
        [*command, "-summary-view"],
        input="\n".join(loop),
        text=True,
        check=True,
        capture_output=True,
    ).stdout
    return int(re.findall(r"Total Cycles:\s+(\d+)", report)[0]) / 200


def _print_estimates(routines: dict[str, str], model: str) -> None:
    print(f"Estimates by llvm-mca's model of the {model}, not measurements.\n")
    print("| Routine | Multiplies | Instructions | Cycles | Multiplies alone | Rate | Spills |")
    print("|---|---|---|---|---|---|---|")
    seen = set()
    for name, assembly in sorted(routines.items()):
        kind = name.split("_")[0]
        for loop in multiply_loops(assembly) if kind in ("Gemm", "Sliding") else ():
            multiplies = list(filter(_MULTIPLY.match, loop))
            if (shape := (kind, len(multiplies), len(loop))) not in seen:
                seen.add(shape)
                whole, alone = (_cycles(lines, model) for lines in (loop, multiplies))
                print(
                    f"| {kind} | {len(multiplies)} | {len(loop)} | {whole:.1f} | {alone:.1f} "
                    f"| {alone / whole:.0%} | {spills(loop)} |"
                )


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("network")
    parser.add_argument("--machine", choices=MACHINES, required=True)
    parser.add_argument("--type", default="F32")
    action = parser.add_mutually_exclusive_group(required=True)
    action.add_argument("-o", "--output", type=Path)
    action.add_argument("--estimate", action="store_true")
    args = parser.parse_args()
    if args.estimate and not MACHINES[args.machine].is_arm:
        parser.error("--estimate is for the Arm machines")
    model = graph_examples.load(args.network, weights="random", data_type=args.type)
    routines = assemblies(model.graph, MACHINES[args.machine])
    if args.estimate:
        _print_estimates(routines, _MCA_MODELS.get(args.machine, args.machine))
        return
    args.output.mkdir(parents=True, exist_ok=True)
    for name, assembly in routines.items():
        write_bytes(args.output / f"{name}.s", assembly.encode())


if __name__ == "__main__":
    main()
