"""Runs under emulation: a peer's warm inference on one thread, between the plugin's markers.

Arguments: the folder of the peer's package, a folder with inputs.npz that takes outputs.npz,
and then `litert FILE` or `ncnn STRUCTURE WEIGHTS TYPE`.
"""

import os
import sys
from collections.abc import Sequence

import numpy as np

from utils.peer_engines import LiteRt, Ncnn


def start(
    packages: str, peer: str, arguments: Sequence[str], threads: int
) -> tuple[LiteRt | Ncnn, list[str]]:
    """Load a peer. Return it, and the kinds of operator that run outside XNNPACK."""
    sys.path.insert(0, packages)
    if peer == "litert":
        engine = LiteRt(arguments[0], threads)
        return engine, engine.outside_xnnpack()
    return Ncnn(arguments[0], arguments[1], threads, half=arguments[2] == "F16"), []


def main(packages: str, folder: str, peer: str, *arguments: str) -> None:
    engine, outside = start(packages, peer, arguments, threads=1)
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
