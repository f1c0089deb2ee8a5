"""The errors that a user can cure, with exit status 2, and the faults that fail a run with 1."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Fault:
    """Why the outputs cannot be trusted. `message` names the layer, the cause and the cure."""

    kind: Literal["overflow", "lost", "disagreement", "nan", "infinity", "wrong"]
    layer: str
    message: str


class GraphExamplesError(Exception):
    """Base class. The message gives the file, the cause and the cure in a sentence or two."""


class FaultError(GraphExamplesError):
    """A model gives no sound answer, so nothing was written. The command line exits with 1."""

    def __init__(self, fault: Fault, facts: dict[str, object] | None = None) -> None:
        super().__init__(fault.message)
        self.fault, self.facts = fault, facts or {}


class InputError(GraphExamplesError, ValueError):
    """A file, flag or array is missing, malformed or beyond a stated limit."""


class NotApplicableError(InputError):
    """A flag or a type has no meaning for this model. A sweep skips the cell, and goes on."""


class GraphError(InputError):
    """A graph is inconsistent, such as a layer whose inputs do not fit each other."""


class TargetError(GraphExamplesError, RuntimeError):
    """A target cannot start, or cannot run what it was asked to."""


class BoardError(TargetError):
    """A board cannot be reached or written to, so no other target there could do better."""


class DeviceError(TargetError):
    """One of a target's devices failed. `next_device` is the one to try next, as for `--device`."""

    def __init__(self, message: str, device: str = "", next_device: str | None = None) -> None:
        super().__init__(message)
        self.device, self.next_device = device, next_device


class DeviceLimitError(DeviceError, InputError):
    """A network is too large for one device, though it may fit another."""


class OpenShapeError(InputError):
    """A model file leaves a size open. If it has one input, `axes` has its sizes, or None."""

    def __init__(self, message: str, axes: "list[int | None] | None" = None) -> None:
        super().__init__(message)
        self.axes = axes or []
