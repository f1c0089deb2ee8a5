"""Writes a command's result for scripts."""

import json
import math
import sys
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Protocol, TextIO

from graph_examples.support.files import write_bytes
from graph_examples.support.options import Files, option, output_file

if TYPE_CHECKING:
    from graph_examples.backends.base import Device
    from graph_examples.graph import Graph
    from graph_examples.model.description import Model

VERSION = 1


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
        named = {"version": VERSION, "command": self.command, **result}
        text = json.dumps(_finite(named), indent=1) + "\n"
        if self.json == "-":
            self.stdout.write(text)
        else:
            write_bytes(self.json, text.encode())


def model_json(model: "Model") -> dict[str, object]:
    return {
        "model": model.name,
        "variant": model.variant,
        "weights": vars(model.weights),
        "type": model.data_type,
    }


class WhatRan(Protocol):
    """What is told of a session, or of a run on a board."""

    graph: "Graph"
    target_requested: str
    target: str
    device: "Device"
    devices: "dict[str, Device]"
    passed_over: list[str]
    fallback_nodes: list[str]
    fallback_operators: list[str]


def session_json(session: WhatRan) -> dict[str, object]:
    return {
        "target_requested": session.target_requested,
        "target": session.target,
        "device": session.device.name,
        "device_type": session.device.kind,
        "threads": session.device.threads,
        "fallback_nodes": session.fallback_nodes,
        "fallback_operators": session.fallback_operators,
        "passed_over": session.passed_over,
    }


def _finite(value: object) -> object:
    if isinstance(value, Mapping):
        return {key: _finite(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_finite(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
