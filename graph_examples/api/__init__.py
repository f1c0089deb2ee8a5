"""What the command line is built on: typed requests in, typed results out, and no printing.

The public part is listed in `graph_examples.__all__`. The modules that are not imported here are
imported by name, so that a program pays only for what it uses.
"""

from graph_examples.api.loading import Samples, calibration_samples, convert, load, read
from graph_examples.api.running import export, prepare, preprocess, run

__all__ = [
    "Samples",
    "calibration_samples",
    "convert",
    "export",
    "load",
    "prepare",
    "preprocess",
    "read",
    "run",
]
