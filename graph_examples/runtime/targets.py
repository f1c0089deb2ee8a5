"""Starts targets and compiles on them, and falls to the next device or target when one fails."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from graph_examples.backends import open_backend
from graph_examples.backends.base import Backend, Options, Program, SharesWeights
from graph_examples.graph import Graph
from graph_examples.support.affinity import confined, require_cores, usable_cores
from graph_examples.support.errors import BoardError, DeviceError, TargetError
from graph_examples.support.notices import warn

_NEXT_TARGET = {"armnn": "neon", "cl": "neon", "neon": "cpu"}


class Targets:
    """The backends of one session. `passed_over` names the devices that failed.

    They start and compile on `cores`, so they plan for those, and their threads stay there.
    """

    def __init__(self, options: Options, fallback: bool) -> None:
        self.fallback = fallback
        self.remote = options.remote
        self.cores = options.off_board().chosen_cores
        if self.cores:
            require_cores(self.cores, usable_cores())
        self.passed_over: list[str] = []
        self._options = options
        self._started: dict[str, Backend] = {}
        self._next_device: dict[str, str] = {}
        self._failed: set[str] = set()

    def start(self, target: str) -> str:
        """Start `target`, or else the first after it that can start, and return that one's name."""
        while True:
            while target in self._failed:
                target = _NEXT_TARGET[target]
            try:
                self[target]
            except TargetError as error:
                self._pass_over(target, error, "cannot start")
            else:
                return target

    def start_here(self, target: str) -> str:
        """Start a target on this machine, to finish what a board has computed."""
        if target not in self._started:
            with _as_target_error():
                self._started[target] = open_backend(target, self._options.off_board())
        return target

    def compile(self, target: str, graph: Graph, *, is_resized: bool = False) -> Program | None:
        """Compile on a started target. None means that it failed, and `start` now gives another.

        `is_resized` says that the target has compiled this model before, for other shapes.
        """
        try:
            with _as_target_error(), confined(self.cores):
                backend = self[target]
                if is_resized and isinstance(backend, SharesWeights):
                    return backend.compile_sharing(graph)
                return backend.compile(graph)
        except TargetError as error:
            self._pass_over(target, error, "cannot prepare this network")
        return None

    def __getitem__(self, target: str) -> Backend:
        if target not in self._started:
            device = self._next_device.get(target, self._options.device)
            with _as_target_error(), confined(self.cores):
                self._started[target] = open_backend(target, replace(self._options, device=device))
        return self._started[target]

    def _pass_over(self, target: str, error: TargetError, failure: str) -> None:
        """Give up the target's device or the whole target, or raise if nothing may step in."""
        if isinstance(error, BoardError):
            raise error
        of_device = error if isinstance(error, DeviceError) else None
        message = str(of_device or f"Target {target} {failure}. {error}")
        # Whoever names a device wants that device, not some other one.
        demanded = target == "cl" and self._options.device is not None
        is_last = target not in _NEXT_TARGET or (self.remote and target == "neon")
        if not self.fallback or demanded or is_last:
            if of_device:
                raise error
            raise TargetError(message) from error
        self._started.pop(target, None)
        if of_device:
            self.passed_over.append(of_device.device)
        if of_device and of_device.next_device is not None:
            self._next_device[target] = of_device.next_device
            warn(f"{message} Falling back to device {of_device.next_device}.")
        else:
            self._failed.add(target)
            warn(f"{message} Falling back to {_NEXT_TARGET[target]}.")


@contextmanager
def _as_target_error() -> Iterator[None]:
    """Put in our terms the ways in which a target's native libraries fail."""
    try:
        yield
    except TargetError:
        raise
    except ImportError as error:
        raise TargetError(f"{error}. Install the package again to restore it.") from error
    except (OSError, RuntimeError) as error:  # LLVM reports with both.
        cause = " ".join(str(error).split())[:300].rstrip(".") or type(error).__name__
        raise TargetError(
            f"It failed with: {cause}. Check it with `python -m graph_examples doctor`."
        ) from error
