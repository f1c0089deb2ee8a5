"""Runs in the environment of Arm's tosa-tools: `tosa_runner.py FOLDER`.

Each NAME.tosa there runs on NAME.npz, and leaves its outputs' bytes in NAME.out.npz.
"""

import sys
from pathlib import Path

import numpy as np
from tosa_tools import tosa_reference_model

for path in sorted(Path(sys.argv[1]).glob("*.tosa")):
    print(path.name, flush=True)
    inputs = list(np.load(path.with_suffix(".npz")).values())
    outputs, status = tosa_reference_model.run(path.read_bytes(), inputs, tosa_level="EIGHTK")
    if status == tosa_reference_model.GraphStatus.TOSA_VALID:
        np.savez(path.with_suffix(".out.npz"), *outputs)
