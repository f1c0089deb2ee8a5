"""Runs in the environment of Samsung's onert: `onert_runner.py PACKAGE INPUTS.npz OUTPUTS.npz`."""

import sys

import numpy as np
from onert import infer

package, inputs, outputs = sys.argv[1:]
np.savez(outputs, *infer.session(package, "cpu").infer(list(np.load(inputs).values())))
