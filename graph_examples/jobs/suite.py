"""Reads a suite: a TOML file that lists models, each with flags and limits of its own."""

import json
import os
import tomllib
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from difflib import get_close_matches
from pathlib import Path
from typing import Any

from graph_examples import zoo
from graph_examples.jobs.options import weight_files
from graph_examples.jobs.planning import CellOptions, SweepEntry
from graph_examples.measure.limits import LimitOptions
from graph_examples.support.errors import InputError
from graph_examples.support.options import Option, default_flag, filled, offered_options

VERSION = 1
_MAX_BYTES = 2**20
_EXAMPLE = 'Start each with a line [[models]], and then one such as model = "mine.tflite"'


@dataclass(frozen=True)
class Suite:
    """`shared` holds the settings above the first model, under those of the command line."""

    board: str | None
    shared: CellOptions
    models: list[SweepEntry]


def read_suite(path: str, command_line: CellOptions, given: Collection[str]) -> Suite:
    """Read a suite. A model's own keys come first, then the flags `given`, then the shared keys.

    Limits are replaced target by target.
    """
    top, place = _read_toml(path), path
    keys = _Keys(Path(path).parent)
    try:
        top = _respelled(top)
        if (version := top.pop("version", VERSION)) not in (VERSION, str(VERSION)):
            raise ValueError(
                f"it is of version {version}, and this release reads version {VERSION}"
            )
        board, tables = _pop_text(top, "board"), top.pop("models", None)
        values = keys.parse(top)
        shared = filled(command_line, {key: values[key] for key in values if key not in given})
        limits = command_line.limits.over(filled(LimitOptions(), values))
        shared, models = replace(shared, limits=limits), []
        if not (tables and isinstance(tables, list)):
            raise ValueError(f"it lists no models. {_EXAMPLE}")
        for number, table in enumerate(tables, 1):
            place = f"{path}, model {number}"
            own = _respelled(table if isinstance(table, dict) else {"model": table})
            source, name = _pop_text(own, "model"), _pop_text(own, "name")
            if not source:
                raise ValueError('it lacks a line such as model = "mine.tflite"')
            source = source if source.lower() in zoo.names() else keys.located(source)
            options = filled(replace(shared, limits=LimitOptions()), keys.parse(own))
            models.append(SweepEntry(source, name, options))
    except ValueError as error:
        raise InputError(f"{place}: {str(error).rstrip('.')}.") from error
    return Suite(board, shared, _with_shared_limits(models, shared.limits))


def _with_shared_limits(models: list[SweepEntry], shared: LimitOptions) -> list[SweepEntry]:
    """A shared limit on a target is for those models that run there, if any does."""
    targets = [set(model.options.targets) for model in models]
    swept, limited = set().union(*targets), []
    for model, own in zip(models, targets, strict=True):
        limits = model.options.limits.over(shared.without(swept - own))
        limited.append(replace(model, options=replace(model.options, limits=limits)))
    return limited


def _read_toml(path: str) -> dict[str, Any]:
    try:
        with open(path, "rb") as file:
            content = file.read(_MAX_BYTES + 1)
        if len(content) > _MAX_BYTES:
            raise InputError(f"{path} is past the limit of {_MAX_BYTES:,} bytes for a suite.")
        # The standard library's reader of byte-order marks: UTF-8, UTF-16 or UTF-32.
        return tomllib.loads(content.decode(json.detect_encoding(content)))
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Check its name.") from error
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not text in UTF-8 or UTF-16. Save it as UTF-8.") from error
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise InputError(
            f"{path} is not TOML: {error}. Write each line as key = value, with text in quotes."
        ) from error


class _Keys:
    """Reads keys and values by the rules of the flags that they stand for."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._flags = {
            _key(flag): (name, option, isinstance(getattr(owner, name), bool))
            for _, name, option, owner in offered_options(CellOptions())
            for flag in option.flags or (default_flag(name),)
            if name != "remote"  # A sweep has one board, and a shared file reaches for none.
        }

    def parse(self, table: Mapping[str, Any]) -> dict[str, Any]:
        """Return each option's value as the command line's parser would give it."""
        given: dict[str, Any] = {}
        for key, value in table.items():
            if key not in self._flags:
                raise ValueError(self._unknown(key))
            name, option, is_toggle = self._flags[key]
            if name in given:
                raise ValueError(f"'{key}' is given twice")
            if is_toggle != isinstance(value, bool):
                raise ValueError(f"{key} {'takes' if is_toggle else 'cannot be'} true or false")
            try:
                given[name] = value if is_toggle else self._value(option, value)
            except ValueError as error:
                raise ValueError(f"{key}: {error}") from error
        return given

    def located(self, path: str) -> str:
        """Look beside the suite first. What is not there may be a hub's id or a bundled sample."""
        beside = self._folder / os.path.expanduser(path)
        return str(beside) if os.path.exists(beside) else path

    def _value(self, option: Option, value: Any) -> Any:
        def parse(one: Any) -> Any:
            text = _flag_text(one)
            is_word = option.files is weight_files and not weight_files(text, None)
            if option.files and not is_word:
                text = self.located(text)
            return option.parse(text) if option.parse else text

        if not option.collect or value in ({}, []):
            return parse(value)
        # A list of numbers is one shape, and any other list or table repeats the flag.
        if isinstance(value, dict):
            return [parse({key: item}) for key, item in value.items()]
        is_repeat = isinstance(value, list) and not all(isinstance(item, int) for item in value)
        return list(map(parse, value if is_repeat else [value]))

    def _unknown(self, key: str) -> str:
        if key == "model":
            return f"a model stands outside the list. {_EXAMPLE}"
        if key in ("board", "version"):
            return f"'{key}' belongs above the first [[models]]"
        close = get_close_matches(key, [*self._flags, "models", "name", "board"], 1)
        cure = f"the nearest is '{close[0]}'" if close else "use the flags of a model or a target"
        return f"there is no key '{key}' here; {cure}"


def _flag_text(value: Any) -> str:
    if isinstance(value, dict):
        text = ",".join(f"{key}={_flag_text(item)}" for key, item in value.items())
    else:
        text = ",".join(map(_flag_text, value)) if isinstance(value, list) else str(value)
    if not text.strip():
        raise ValueError("it is empty")
    return text


def _key(spelling: str) -> str:
    return spelling.lower().replace("_", "-").removeprefix("--")


def _respelled(table: Mapping[str, Any]) -> dict[str, Any]:
    keys = [_key(key) for key in table]
    if twice := next((key for key in keys if keys.count(key) > 1), None):
        raise ValueError(f"'{twice}' is given twice")
    return dict(zip(keys, table.values(), strict=True))


def _pop_text(table: dict[str, Any], key: str) -> str | None:
    value = table.pop(key, None)
    if not isinstance(value, str | None):
        raise ValueError(f"{key} takes text in quotes")
    return value
