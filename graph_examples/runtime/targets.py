"""Starts targets, and falls to the next when one cannot start."""

from graph_examples.backends import open_backend
from graph_examples.backends.base import Backend, Options
from graph_examples.support.errors import TargetError
from graph_examples.support.notices import warn

_NEXT_TARGET = {"armnn": "neon", "cl": "neon", "neon": "cpu"}


class Targets:
    """The backends of one session, each started at most once."""

    def __init__(self, options: Options, fallback: bool) -> None:
        self.fallback = fallback
        self._options = options
        self._started: dict[str, Backend] = {}
        self._replaced: dict[str, str] = {}

    def start(self, target: str) -> str:
        """Start `target`, or else the first after it that can start, and return that one's name."""
        if target in self._replaced:
            return self._replaced[target]
        try:
            self[target]
        except TargetError as error:
            # Whoever names a device wants that device, not some other target.
            demanded = target == "cl" and self._options.device is not None
            if not self.fallback or demanded or target not in _NEXT_TARGET:
                raise TargetError(f"Target {target} cannot start. {error}") from error
            warn(f"Target {target} cannot start. {error} Falling back to {_NEXT_TARGET[target]}.")
            self._replaced[target] = self.start(_NEXT_TARGET[target])
            return self._replaced[target]
        return target

    def __getitem__(self, target: str) -> Backend:
        if target not in self._started:
            try:
                self._started[target] = open_backend(target, self._options)
            except ImportError as error:
                raise TargetError(f"{error}. Install the package again to restore it.") from error
        return self._started[target]
