"""Runs under emulation: a peer's warm inference on one thread, between the plugin's markers.

Arguments: the folder of the peer's package, a folder with inputs.npz that takes outputs.npz,
and then `litert FILE` or `ncnn STRUCTURE WEIGHTS TYPE`.
"""

import os
import sys

import numpy as np

from utils.peer_engines import LiteRt, Ncnn


def main(packages: str, folder: str, peer: str, *arguments: str) -> None:
    sys.path.insert(0, packages)
    engine: LiteRt | Ncnn
    if peer == "litert":
        engine = LiteRt(arguments[0], threads=1)
        outside = engine.outside_xnnpack()
    else:
        engine = Ncnn(arguments[0], arguments[1], threads=1, half=arguments[2] == "F16")
        outside = []
    inputs = list(np.load(f"{folder}/inputs.npz").values())
    engine.feed(inputs)
    engine.run()
    engine.feed(inputs)
    os.getppid()
    engine.run()
    os.getppid()
    np.savez(f"{folder}/outputs.npz", *engine.outputs(), outside=np.array(outside, str))


if __name__ == "__main__":
    main(*sys.argv[1:])
