"""Estimates a Cortex-A76's cycles from a 1920×1080 NV12 frame to boxes, on one thread.

Ours is a bundle's C library. The peers are OpenCV and LiteRT, with the Python between them.
These are a model's estimates, never times.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np

import graph_examples as ge
from graph_examples.backends.native import sources
from graph_examples.backends.native.programs import KERNELS, LIBRARY
from graph_examples.backends.native.toolchain import Toolchain
from utils.arm_cycles.peers import AARCH64_PYTHON, EMULATION
from utils.arm_cycles.pricing import estimate
from utils.arm_cycles.report import markdown, millions
from utils.arm_cycles.tools import CORES, require_programs
from utils.arm_cycles.tracing import Block, trace
from utils.opencv_pipeline import HEIGHT, WIDTH, nv12_frame
from utils.peer_camera import NETWORK, PEER, require_same_objects

CORE = CORES["cortex-a76"]
# Each call of getppid opens or closes a span. The first has the whole way, the second the network.
_OURS = f"""
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>
#include "model.h"
extern const ge_network counted_network;
static char data[{WIDTH * HEIGHT * 3 // 2}];

int main(int argc, char **argv) {{
    ge_model *model;
    ge_frame frame = {{data, sizeof data, {WIDTH}, {HEIGHT}, GE_NV12}};
    if (chdir(argv[1]) || !fread(data, sizeof data, 1, fopen("frame", "rb"))) return 2;
    if (ge_create(&counted_network, "bundle", NULL, &model) || ge_predict(model, &frame)) return 2;
    const ge_detection *boxes;
    getppid();
    ge_predict(model, &frame);
    size_t count = ge_detections(model, &boxes);
    getppid();
    FILE *rows = fopen("ours.txt", "w");
    for (const ge_detection *b = boxes; b < boxes + count; b++)
        fprintf(rows, "%d %f %f %f %f %f\\n", b->id, b->score, b->left, b->top, b->right,
                b->bottom);
    const void *input = calloc(1, ge_input(model, 0)->bytes);
    getppid();
    ge_run(model, &input, model->predicted);
    getppid();
    return 0;
}}
"""
_THEIRS = """
import os, sys
import numpy as np
from utils.opencv_pipeline import WIDTH, OpenCvPipeline
pipeline = OpenCvPipeline(sys.argv[1], threads=1)
frame = np.fromfile(f"{sys.argv[2]}/frame", np.uint8).reshape(-1, WIDTH)
pipeline.boxes(frame)
os.getppid()
boxes = pipeline.boxes(frame)
os.getppid()
np.savetxt(f"{sys.argv[2]}/theirs.txt", boxes)
"""


def count_ours(file: str, folder: Path) -> list[Block]:
    bundle, toolchain = folder / "bundle", Toolchain("aarch64", is_static=True)
    ge.write_bundle(file, bundle, machine=CORE.name, threads=1, name="counted")
    paths = (str(path.relative_to(bundle)) for path in bundle.rglob("*.[ch]"))
    texts = {
        p: (bundle / p).read_text() for p in paths if p.endswith(".h") or p.startswith(LIBRARY)
    }
    objects = toolchain.compile(texts | {"counted.c": _OURS}, sources.defines("neon"))
    program = folder / "counted"
    program.write_bytes(toolchain.link(objects | {KERNELS: (bundle / KERNELS).read_bytes()}))
    program.chmod(0o700)
    return trace(["qemu-aarch64", "-cpu", CORE.qemu_cpu, program, folder])


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m utils.arm_cycles.camera", description=__doc__)
    parser.add_argument("model", help="a YOLOv8 or YOLO11 .tflite, with int8 at both ends")
    parser.add_argument("picture", help="one that shows some objects")
    asked = parser.parse_args()
    require_programs()
    with tempfile.TemporaryDirectory() as name:
        nv12_frame(asked.picture).tofile(f"{name}/frame")
        ours = count_ours(asked.model, Path(name))
        command = [AARCH64_PYTHON, "-c", _THEIRS, asked.model, name]
        theirs = trace([*map(str, command)], {"CPU": CORE.name, **EMULATION})
        require_same_objects(*(np.loadtxt(f"{name}/{x}.txt", ndmin=2) for x in ("ours", "theirs")))
    whole, network = (estimate([b for b in ours if b.span == n], CORE).cycles for n in (0, 1))
    rows = [
        [runner, millions(cycles), f"{whole / cycles:.2f}"]
        for runner, cycles in (
            ("ge_predict", whole),
            (NETWORK, network),
            (PEER, estimate(theirs, CORE).cycles),
        )
    ]
    print(markdown(("Runner", "Millions of modelled cycles", "ge_predict over it"), rows))


if __name__ == "__main__":
    main()
