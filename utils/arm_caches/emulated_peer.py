"""Runs under emulation: a peer on four threads, with the markers that `caches.c` watches.

It takes the arguments of `utils.arm_cycles.emulated_peer`, and writes no outputs.
"""

import os
import sys

import numpy as np

from utils.arm_cycles.emulated_peer import start


def main(packages: str, folder: str, peer: str, *arguments: str) -> None:
    engine, _ = start(packages, peer, arguments, threads=4)
    engine.feed(list(np.load(f"{folder}/inputs.npz").values()))
    engine.run()
    os.getppid()
    for _ in range(2):
        os.getppid()
        engine.run()
    os.getppid()


if __name__ == "__main__":
    main(*sys.argv[1:])
