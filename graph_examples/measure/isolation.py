"""Calls a function in a new process, so that a driver that crashes or hangs costs one call."""

import json
import pickle
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, TypeVar

from graph_examples.support.errors import GraphExamplesError
from graph_examples.support.notices import warnings_to
from graph_examples.support.options import current_flags, naming_flags

Result = TypeVar("Result")

_CHILD = f"import sys; sys.path[:] = sys.argv[2:]; import {__name__} as m; m._serve(sys.argv[1])"
_SECONDS_BETWEEN_LOOKS = 0.5
_SECONDS_TO_DIE = 5
_serving: list[Path] = []  # In a child, the folder of its call.


@dataclass(frozen=True)
class Failure:
    """Why a call has no result."""

    status: Literal["unavailable", "error", "wrong", "crashed", "timeout"]
    reason: str


def call_isolated(
    function: Callable[..., Result],
    *arguments: object,
    timeout: float,
    on_progress: Callable[[str], None] = lambda _: None,
) -> tuple[Result | Failure, list[str]]:
    """Call a module-level function. Returns its result or why there is none, and its warnings.

    `on_progress` gets what the function passes to `report_progress`.
    """
    with tempfile.TemporaryDirectory(prefix="graph-examples-") as name:
        folder = Path(name)
        (folder / "call").write_bytes(pickle.dumps((function, arguments, current_flags())))
        try:
            status = _run_child(folder, timeout, on_progress)
        except OSError as error:
            return Failure("error", f"Cannot start {sys.executable}: {error.strerror}."), []
        if status is None:
            return Failure("timeout", f"No answer within {timeout:g} s."), []
        warnings = list(map(json.loads, (folder / "warnings").read_text().splitlines()))
        if status or not (folder / "result").exists():
            last = (folder / "log").read_text(errors="replace").strip().splitlines()[-1:]
            return Failure("crashed", " ".join([_describe_exit(status), *last])), warnings
        return pickle.loads((folder / "result").read_bytes()), warnings


def report_progress(text: str) -> None:
    """Tell the parent how a call is going."""
    for folder in _serving:
        (folder / "progress").write_text(text)


def _run_child(folder: Path, timeout: float, on_progress: Callable[[str], None]) -> int | None:
    """Return the child's exit status, or None if it had to be stopped."""
    command = [sys.executable, "-c", _CHILD, str(folder), *sys.path]
    deadline, shown = time.monotonic() + timeout, ""
    (folder / "progress").touch()
    (folder / "warnings").touch()
    with open(folder / "log", "wb") as log:
        child = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=log, stderr=log)
        try:
            while (left := deadline - time.monotonic()) > 0:
                with suppress(subprocess.TimeoutExpired):
                    return child.wait(min(left, _SECONDS_BETWEEN_LOOKS))
                if (news := (folder / "progress").read_text()) not in ("", shown):
                    on_progress(shown := news)
            return None
        finally:
            child.kill()
            with suppress(subprocess.TimeoutExpired):  # A hung driver can outlast even a kill.
                child.wait(_SECONDS_TO_DIE)


def _describe_exit(status: int) -> str:
    if status == -signal.SIGKILL:
        return "Killed, as happens when memory runs out."
    if status < 0:
        return f"Stopped by signal {-status} ({signal.strsignal(-status)})."
    return f"Ended with status {status}."


def _serve(folder: str) -> None:
    function, arguments, flags = pickle.loads(Path(folder, "call").read_bytes())
    _serving.append(Path(folder))

    def keep(warning: str) -> None:
        with open(Path(folder, "warnings"), "a") as file:  # At once, so that it outlives a crash.
            print(json.dumps(warning), file=file)

    try:
        with naming_flags(flags), warnings_to(keep):
            result = function(*arguments)
    except GraphExamplesError as error:
        result = Failure("error", str(error))
    Path(folder, "result").write_bytes(pickle.dumps(result))
