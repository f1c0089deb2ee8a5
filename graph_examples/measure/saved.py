"""Reads a sweep back from its JSON, which may come from another board or an earlier release."""

import json
import os
from dataclasses import MISSING, fields, is_dataclass, replace
from functools import cache
from pathlib import Path
from types import NoneType, UnionType
from typing import Any, Literal, get_args, get_origin, get_type_hints

from graph_examples.measure.cell import Cell, Change, Measurement, Rejection
from graph_examples.measure.machine import Record
from graph_examples.measure.sweep import FORMAT, VERSION, Sweep
from graph_examples.support.errors import InputError

_LARGEST = 1e100  # Leaves room for a plot to divide and multiply.
_SHORTEST_MS = 1e-12
_TIMES = ("min", "median", "p90")
# What is shown of a machine's record. A board may leave out what it does not know.
_MACHINE: dict[str, Any] = {
    **dict.fromkeys(("cpu", "architecture"), str),
    **dict.fromkeys(("board", "governor", "device", "device_type", "driver"), str | None),
    **dict.fromkeys(("clock_mhz", "max_clock_mhz", "gpu_clock_mhz", "temperature_c"), float | None),
    "threads": int | None,
    "versions": dict[str, str],
}
_hints = cache(get_type_hints)


def read_sweep(path: str | os.PathLike[str]) -> Sweep:
    """Read what `benchmark --json` wrote, and check the kind of every value."""
    cure = "Give a file written by benchmark --json."
    try:
        return _sweep(json.loads(Path(path).read_bytes()))
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. {cure}") from error
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is no benchmark result: {error}. {cure}") from error


def _sweep(saved: Any) -> Sweep:
    if isinstance(saved, dict) and saved.get("command") == "benchmark" and "error" in saved:
        raise ValueError(
            "the benchmark that was to write it did not finish (any cells in it are an earlier "
            "one's, and can be read once its line for 'error' is deleted)"
        )
    if not isinstance(saved, dict) or saved.get("format") != FORMAT:
        raise ValueError(f"its format is not {FORMAT}")
    if (version := _member(saved, "version", int)) != VERSION:
        raise ValueError(f"it is of version {version}, and this release reads version {VERSION}")
    cells = list(map(_cell, _member(saved, "cells", list[dict[str, Any]])))
    if not cells:
        raise ValueError("it has no cells")
    if changes := _member(saved, "baseline", list[Change] | None):
        if len(changes) != len(cells):
            raise ValueError("its baseline has not one entry for each cell")
        cells = [replace(cell, change=one) for cell, one in zip(cells, changes, strict=True)]
    ceilings = {
        _member(roof, "threads", int): {
            key: _positive(roof, key) for key in ("gflops", "gbytes_per_s")
        }
        for roof in _member(saved, "ceilings", list[dict[str, Any]])
    }
    machine, board = _member(saved, "machine", Record), _member(saved, "board", str | None)
    left_out = _member(saved, "left_out", list[Change] | None) or []
    return Sweep(_member(saved, "created", str), machine, cells, ceilings, board, left_out)


def _cell(saved: dict[str, Any]) -> Cell:
    cell: Cell = _read(Cell, saved | {"workload": saved}, "a cell")
    if cell.status in ("ok", "missed"):
        measured = _read(Measurement, saved, "a cell")
        for name in _TIMES:
            _positive(measured.timing_ms, name)
        if any(0 < layer.milliseconds < _SHORTEST_MS for layer in measured.layers):
            raise ValueError("a layer's time is too short to be true")
        return replace(cell, measured=measured)
    rejected = _read(Rejection, saved, "a cell") if saved.get("machine") else None
    return replace(cell, measured=None, rejected=rejected)


def _positive(saved: dict[str, Any], key: str) -> float:
    value: float = _member(saved, key, float)
    if value < _SHORTEST_MS:
        raise ValueError(f"'{key}' is not a positive number")
    return value


def _member(saved: dict[str, Any], key: str, kind: Any) -> Any:
    if key not in saved and NoneType not in get_args(kind):
        raise ValueError(f"it lacks '{key}'")
    value = _read(kind, saved.get(key), f"'{key}'")
    if key == "machine":
        value |= {name: _member(value, name, one) for name, one in _MACHINE.items()}
    return value


def _read(kind: Any, value: Any, place: str) -> Any:
    """Make a value of the type `kind` from JSON's, or raise ValueError."""
    origin, parts = get_origin(kind), get_args(kind)
    if origin is UnionType:
        return None if value is None else _read(parts[0], value, place)
    if origin is list and isinstance(value, list):
        return [_read(parts[0], item, place) for item in value]
    if origin is dict and isinstance(value, dict):
        return {key: _read(parts[1], item, f"'{key}'") for key, item in value.items()}
    if isinstance(kind, type) and is_dataclass(kind) and isinstance(value, dict):
        needed = (
            member.name
            for member in fields(kind)
            if member.name in value or member.default is member.default_factory is MISSING
        )
        return kind(**{name: _member(value, name, _hints(kind)[name]) for name in needed})
    if kind is Any or (origin is Literal and value in parts):
        return value
    is_number = type(value) in (int, float) and abs(value) < _LARGEST
    if is_number and (kind is float or (kind is int and value == int(value))):
        return kind(value)
    if kind in (str, bool) and type(value) is kind:
        return value
    raise ValueError(f"{place} cannot be {json.dumps(value)[:40]}")
