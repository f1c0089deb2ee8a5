"""Everything besides the graph that decides what is generated."""

from dataclasses import dataclass

from graph_examples.backends.base import ConvolutionMethod, Options
from graph_examples.codegen.machine import HOST, Machine, detect, named_machine

_BOARD_THREADS = 4  # Most boards have this many big cores.


@dataclass(frozen=True)
class CompileSettings:
    machine: Machine
    threads: int
    fast_math: bool = False
    convolution_method: ConvolutionMethod = "auto"
    # Every layer's output then reaches the arena, where a trace can read it.
    traceable: bool = False

    @staticmethod
    def of(machine_name: str, options: Options) -> "CompileSettings":
        """The settings for this machine or a named one."""
        if machine_name == HOST:
            machine, threads = detect(options.isa), options.thread_count
        else:
            machine, threads = named_machine(machine_name), options.threads or _BOARD_THREADS
        return CompileSettings(machine, threads, options.fast_math, options.convolution_method)
