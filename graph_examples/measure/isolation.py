"""Calls a function in a new process, so that a driver that crashes or hangs costs one call."""

import pickle
import signal
import subprocess
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, TypeVar

from graph_examples.support.errors import GraphExamplesError
from graph_examples.support.options import current_flags, naming_flags

Result = TypeVar("Result")

_CHILD = f"import sys; sys.path[:] = sys.argv[2:]; import {__name__} as m; m._serve(sys.argv[1])"
_WARNING = "WARNING: "


@dataclass(frozen=True)
class Failure:
    """Why a call has no result."""

    status: Literal["unavailable", "error", "wrong", "crashed", "timeout"]
    reason: str


def call_isolated(
    function: Callable[..., Result], *arguments: object, timeout: float
) -> tuple[Result | Failure, list[str]]:
    """Call a module-level function. Returns its result or why there is none, and its warnings."""
    with tempfile.TemporaryDirectory(prefix="graph-examples-") as name:
        folder = Path(name)
        (folder / "call").write_bytes(pickle.dumps((function, arguments, current_flags())))
        with open(folder / "log", "wb") as log:
            try:
                status = subprocess.run(
                    [sys.executable, "-c", _CHILD, name, *sys.path],
                    stdin=subprocess.DEVNULL,
                    stdout=log,
                    stderr=log,
                    timeout=timeout,
                ).returncode
            except subprocess.TimeoutExpired:
                return Failure("timeout", f"No answer within {timeout:g} s."), []
            except OSError as error:
                return Failure("error", f"Cannot start {sys.executable}: {error.strerror}."), []
        lines = (folder / "log").read_text(errors="replace").strip().splitlines()
        warnings = [line.removeprefix(_WARNING) for line in lines if line.startswith(_WARNING)]
        if status or not (folder / "result").exists():
            last = [line for line in lines if not line.startswith(_WARNING)][-1:]
            return Failure("crashed", " ".join([_describe_exit(status), *last])), warnings
        return pickle.loads((folder / "result").read_bytes()), warnings


def _describe_exit(status: int) -> str:
    if status == -signal.SIGKILL:
        return "Killed, as happens when memory runs out."
    if status < 0:
        return f"Stopped by signal {-status} ({signal.strsignal(-status)})."
    return f"Ended with status {status}."


def _serve(folder: str) -> None:
    function, arguments, flags = pickle.loads(Path(folder, "call").read_bytes())
    try:
        with naming_flags(flags):
            result = function(*arguments)
    except GraphExamplesError as error:
        result = Failure("error", str(error))
    Path(folder, "result").write_bytes(pickle.dumps(result))
