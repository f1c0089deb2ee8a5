"""The small protocol that every target implements."""

from collections.abc import Iterator, Mapping, Sequence, Set
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal, NamedTuple, Protocol, Self, get_args, runtime_checkable

from graph_examples.frames.fitting import FrameInput
from graph_examples.graph import Array, Graph, Node
from graph_examples.support import cpu
from graph_examples.support.affinity import Cores, format_cores, parse_cores
from graph_examples.support.limits import MAX_THREADS
from graph_examples.support.options import Files, choice, normalize, option, whole_number

TunerMode = Literal["rapid", "normal", "exhaustive"]
ConvolutionMethod = Literal["auto", "direct"]


def _tuner_files(path: str, options: "Options") -> Files:
    return Files(path, written=options.tuner)


def _board_address(text: str) -> str:
    from graph_examples.backends.board.address import parse_address

    return parse_address(text).text


def _core_list(text: str) -> str:
    return format_cores(parse_cores(text))


def remote_option() -> str | None:
    text = "run on a board: ssh://[USER@]HOST[:PORT] or adb://SERIAL"
    return option(None, text, "URL", parse=_board_address)


@dataclass(frozen=True, kw_only=True)
class Options:
    """The settings of the targets. Each target reads those that concern it.

    A field that is added here becomes an argument of `prepare` and a flag.
    """

    threads: int = option(0, "0 is one for each big core", "N", parse=whole_number(0, MAX_THREADS))
    # It takes text or a collection of numbers, and holds text or None.
    cores: Any = option(
        None, "the cores to run on, as in 4-7, with a thread for each", "LIST", parse=_core_list
    )
    fast_math: bool = option(False, "allow what trades accuracy for speed")
    convolution_method: ConvolutionMethod = option(
        "auto",
        "auto, or direct, which uses neither Winograd nor Strassen",
        "METHOD",
        parse=choice(get_args(ConvolutionMethod)),
    )
    isa: str | None = option(None, "hold neon to an instruction set, such as avx2", parse=str.lower)
    device: str | None = option(
        None, "for cl: gpu, an index or part of a name; for armnn: its backend", "TEXT"
    )
    cl_tiles: str | None = option(
        None, "force tiles: midgard, bifrost, valhall, desktop, cpu", "FAMILY", parse=str.lower
    )
    cl_cache: bool = option(True, "keep OpenCL binaries on disk", flags=("--enable-cl-cache",))
    tuner: bool = option(False, "search for tiles on the device", flags=("--enable-tuner",))
    tuner_mode: str = option(
        "normal", "rapid, normal or exhaustive", "MODE", parse=choice(get_args(TunerMode))
    )
    # It takes any kind of path, and holds a Path or None.
    tuner_file: Any = option(None, "where tuned tiles are kept", "FILE", files=_tuner_files)
    remote: str | None = remote_option()

    def __post_init__(self) -> None:
        if isinstance(self.cores, list | tuple | range | Set):
            object.__setattr__(self, "cores", ",".join(map(str, self.cores)))
        normalize(self, "cores")
        normalize(self, "threads", "convolution_method", "isa", "cl_tiles", "tuner_mode", "remote")
        object.__setattr__(self, "tuner_file", Path(self.tuner_file) if self.tuner_file else None)

    @property
    def chosen_cores(self) -> Cores | None:
        return parse_cores(self.cores) if self.cores else None

    def off_board(self) -> Self:
        """Give the options for work on this machine, which has not a board's cores."""
        return replace(self, remote=None, cores=None) if self.remote else self

    @property
    def thread_count(self) -> int:
        """The threads asked for, or one for each chosen core, or each big one within any quota."""
        if cores := self.chosen_cores:
            return self.threads or len(cores)
        if self.remote and not self.threads:
            from graph_examples.backends.board.machine import reach

            return reach(self.remote).default_threads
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


class TimedRun(NamedTuple):
    """One of a series of runs. `due` and `ended` are in seconds since the series began."""

    milliseconds: float
    due: float
    ended: float
    outputs: list[Array]
    sensors: Mapping[str, float | None] | None = None  # A board's, at about that time.


class Program(Protocol):
    """A compiled graph. The runtime checks the arrays, and never makes two calls at once."""

    @property
    def digest(self) -> str:
        """A digest of the code that really runs. For another runtime's, its version will do."""

    def run(self, inputs: Sequence[Array]) -> list[Array]:
        """Return new host arrays, once the device has finished."""

    def profile(self, inputs: Sequence[Array]) -> list[Step]:
        """Run once, and time each step."""

    def trace(self, inputs: Sequence[Array]) -> Iterator[tuple[str, Array]]:
        """Run the same kernels as `run`, and yield each node's name and first output in order."""

    def close(self) -> None:
        """Release threads and device memory. Collecting the program must do so too."""


@runtime_checkable
class InHostMemory(Protocol):
    """A program whose inputs and outputs a caller can reach where they lie."""

    def places(self) -> list[Array]:
        """View each input, and then each output. A run may overwrite the inputs."""

    def compute(self) -> None:
        """Run on the inputs that are in their places."""


@runtime_checkable
class FitsFrames(Protocol):
    """A program that writes a frame straight to its input, with its own threads or device."""

    def run_frames(self, inputs: Sequence[Array | FrameInput]) -> list[Array]:
        """Do the work of `run`. An input that is given a frame has a batch of one."""


class Backend(Protocol):
    @property
    def device(self) -> Device: ...

    def supports(self, node: Node) -> bool: ...

    def compile(self, graph: Graph) -> Program:
        """Build an optimised graph whose nodes are all supported."""


@runtime_checkable
class SharesWeights(Protocol):
    """A backend that needs only one copy of a model's weights for all its shapes."""

    def compile_sharing(self, graph: Graph) -> Program:
        """Do the work of `compile`, with the weights of its earlier programs where they serve."""
