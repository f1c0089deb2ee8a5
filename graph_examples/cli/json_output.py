"""The result for scripts."""

import json
import math
from argparse import Namespace
from collections.abc import Mapping
from typing import TYPE_CHECKING

from graph_examples.support.files import write_bytes

if TYPE_CHECKING:
    from graph_examples.runtime import Session
    from graph_examples.zoo.model import Model

VERSION = 1


def write_json(args: Namespace, result: Mapping[str, object]) -> None:
    """Write where --json says, if it was given. NaN and the infinities become null."""
    if not args.json:
        return
    text = json.dumps(_finite({"version": VERSION, **result}), indent=1) + "\n"
    if args.json == "-":
        args.stdout.write(text)
    else:
        write_bytes(args.json, text.encode())


def model_json(model: "Model") -> dict[str, object]:
    return {
        "model": model.name,
        "variant": model.variant,
        "weights": vars(model.weights),
        "type": model.data_type,
    }


def session_json(session: "Session") -> dict[str, object]:
    return {
        "target_requested": session.target_requested,
        "target": session.target,
        "device": session.device.name,
        "device_type": session.device.kind,
        "threads": session.device.threads,
        "fallback_nodes": session.fallback_nodes,
    }


def _finite(value: object) -> object:
    if isinstance(value, Mapping):
        return {key: _finite(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_finite(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
