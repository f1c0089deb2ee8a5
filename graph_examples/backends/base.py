"""The small protocol that every target implements."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, Protocol

from graph_examples.graph import Array, Graph, Node
from graph_examples.support import cpu
from graph_examples.support.errors import InputError
from graph_examples.support.limits import MAX_THREADS

TunerMode = Literal["rapid", "normal", "exhaustive"]
ConvolutionMethod = Literal["auto", "direct"]


@dataclass(frozen=True, kw_only=True)
class Options:
    """Settings of a run. Each target reads those that concern it."""

    threads: int = 0  # 0 is one for each big core, within any quota of processor time.
    fast_math: bool = False
    convolution_method: ConvolutionMethod = "auto"  # "direct" multiplies every weight as it is.
    isa: str | None = None  # Holds `neon` to an instruction set below the processor's best.
    device: str | None = None  # OpenCL: "gpu", an index, or part of a name.
    cl_tiles: str | None = None  # Forces one family's tiles on any OpenCL device.
    cl_cache: bool = True
    tuner: bool = False
    tuner_mode: TunerMode = "normal"
    tuner_file: Path | None = None

    def __post_init__(self) -> None:
        if not 0 <= self.threads <= MAX_THREADS:
            raise InputError(
                f"{self.threads} threads is out of range. Give 1 to {MAX_THREADS}, or 0 for one "
                "on each big core."
            )

    @property
    def thread_count(self) -> int:
        return self.threads or cpu.default_threads()


@dataclass(frozen=True)
class Device:
    """What really runs a target's work, for the banner and for reports."""

    name: str
    kind: Literal["gpu", "cpu"]
    threads: int
    driver: str = ""
    native_half: bool = False  # F16 multiplies in half precision, and is not only stored so.


@dataclass(frozen=True)
class Step:
    """One timed piece of a run. `layer` is a node's name, or None for moving data in or out."""

    layer: str | None
    kernel: str
    milliseconds: float


class Program(Protocol):
    """A compiled graph. The runtime checks the arrays, and never makes two calls at once."""

    def run(self, inputs: Sequence[Array]) -> list[Array]:
        """Return new host arrays, once the device has finished."""

    def profile(self, inputs: Sequence[Array]) -> list[Step]:
        """Run once, and time each step."""

    def trace(self, inputs: Sequence[Array]) -> Iterator[tuple[str, Array]]:
        """Run the same kernels as `run`, and yield each node's name and first output in order."""

    def close(self) -> None:
        """Release threads and device memory. Collecting the program must do so too."""


class Backend(Protocol):
    @property
    def device(self) -> Device: ...

    def supports(self, node: Node) -> bool: ...

    def compile(self, graph: Graph) -> Program:
        """Build an optimised graph whose nodes are all supported."""
