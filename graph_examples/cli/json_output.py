"""Writes a command's result for scripts."""

import json
import math
import sys
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TextIO

from graph_examples.support.files import write_bytes
from graph_examples.support.options import Files, option, output_file
from graph_examples.support.version import JSON_VERSION


def _json_file(path: str, options: "JsonOptions") -> Files | None:
    return None if path == "-" else Files(path, written=True, kind=f"{options.command} --json")


@dataclass(frozen=True)
class JsonOptions:
    """Holds the flags that every command has.

    `stdout` is the real one, from before the rest was silenced.
    """

    json: str | None = option(
        None,
        "write the result for scripts; - is stdout, and silences the rest",
        "FILE",
        parse=lambda text: text if text == "-" else output_file(text),
        files=_json_file,
    )
    force: bool = option(False, "replace files that are of another kind, edited or not ours")
    command: str = "run"
    stdout: TextIO = field(default_factory=lambda: sys.stdout)

    def write(self, result: Mapping[str, object]) -> None:
        """Write the result, if it was asked for. NaN and the infinities become null."""
        if not self.json:
            return
        named = {"version": JSON_VERSION, "command": self.command, **result}
        text = json.dumps(_finite(named), indent=1) + "\n"
        if self.json == "-":
            self.stdout.write(text)
        else:
            write_bytes(self.json, text.encode())


def _finite(value: object) -> object:
    if isinstance(value, Mapping):
        return {key: _finite(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_finite(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
