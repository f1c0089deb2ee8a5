"""Everything besides the graph that decides what is generated."""

from dataclasses import dataclass

from graph_examples.backends.base import ConvolutionMethod
from graph_examples.backends.neon.machine import Machine


@dataclass(frozen=True)
class Settings:
    machine: Machine
    threads: int
    fast_math: bool = False
    convolution_method: ConvolutionMethod = "auto"
    # Layers fused row by row then keep their rows in the arena, where a trace can read them.
    keeps_rows: bool = False
