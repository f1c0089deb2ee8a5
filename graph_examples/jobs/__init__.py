"""What the command line is built on: typed requests in, and typed results out.

The public part is listed in `graph_examples.__all__`. The modules that are not imported here are
imported by name, so that a program pays only for what it uses.
"""

from graph_examples.jobs.loading import convert, load
from graph_examples.jobs.options import DATA_TYPES, IO_TYPES, Samples
from graph_examples.jobs.running import export, prepare, preprocess, run

__all__ = [
    "DATA_TYPES",
    "IO_TYPES",
    "Samples",
    "convert",
    "export",
    "load",
    "prepare",
    "preprocess",
    "run",
]
