"""A parser that reads flags as Compute Library does, and the kinds of value that flags take."""

import argparse
import math
import os
from collections.abc import Callable, Mapping, Sequence
from typing import NoReturn

from graph_examples import __version__
from graph_examples.support.errors import InputError

Toggle = argparse.BooleanOptionalAction
_TRUTH = {"true": True, "false": False, "1": True, "0": False}


class Parser(argparse.ArgumentParser):
    """Names ignore case and are never abbreviated, and a toggle may take true or false.

    A command that sets the default `positional` gets the words that are left over there.
    """

    def __init__(self, program: str, description: str) -> None:
        super().__init__(program, description=description, allow_abbrev=False)
        self.add_argument("--version", action="version", version=version())

    def read(self, argv: Sequence[str]) -> argparse.Namespace:
        args, rest = self.parse_known_args(self._normalized(list(argv)))
        if rest and ("positional" not in args or any(word.startswith("-") for word in rest)):
            self.error(f"Unexpected argument '{rest[0]}'")
        if rest:
            args.positional = rest
        return args

    def format_help(self) -> str:
        words = [str(a.metavar or a.dest) for a in self._actions if not a.option_strings]
        self.usage = " ".join([self.prog, *words, "[flags]"])
        return super().format_help()

    def error(self, message: str) -> NoReturn:
        text = message.removeprefix("argument ").rstrip(".")
        raise InputError(f"{text[:1].upper()}{text[1:]}. See '{self.prog} --help'.")

    def _normalized(self, argv: list[str]) -> list[str]:
        words = []
        while argv:
            word = argv.pop(0)
            if not word.startswith("--") or word == "--":
                words.append(word)
                continue
            name, equals, value = word.partition("=")
            name = name.lower()
            action = self._option_string_actions.get(name) or self._unknown(name)
            if not isinstance(action, Toggle):
                words.append(name + equals + value)
                continue
            if not equals:
                value = argv.pop(0) if argv and argv[0].lower() in ("true", "false") else "true"
            if value.lower() not in _TRUTH:
                self.error(f"{name} takes true or false, not '{value}'")
            on, off = action.option_strings
            words.append(on if _TRUTH[value.lower()] == (name == on) else off)
        return words

    def _unknown(self, name: str) -> NoReturn:
        from difflib import get_close_matches

        close = get_close_matches(name, self._option_string_actions, 1)
        self.error(f"There is no flag {name}" + (f"; the nearest is {close[0]}" if close else ""))


def version() -> str:
    return f"graph_examples {__version__}"


def choice(values: Sequence[str], aliases: Mapping[str, str] | None = None) -> Callable[[str], str]:
    """One of `values`, in any letter case."""
    spellings = {value.lower(): value for value in values} | dict(aliases or {})

    def read(text: str) -> str:
        if text.strip().lower() not in spellings:
            raise argparse.ArgumentTypeError(f"'{text}' is not one of {', '.join(values)}")
        return spellings[text.strip().lower()]

    return read


def whole_number(low: int, high: int = 10**9) -> Callable[[str], int]:
    def read(text: str) -> int:
        digits = text.strip()
        if not (digits.isdecimal() and len(digits) < 20 and low <= int(digits) <= high):
            raise argparse.ArgumentTypeError(f"'{text}' is no whole number from {low} to {high:,}")
        return int(digits)

    return read


def numbers(text: str) -> tuple[float, ...]:
    """Finite numbers with commas between them."""
    try:
        values = tuple(float(part) for part in text.split(","))
    except ValueError:
        values = (math.nan,)
    if not all(map(math.isfinite, values)):
        raise argparse.ArgumentTypeError(f"'{text}' is not made of finite numbers")
    return values


def number(low: float, high: float = math.inf) -> Callable[[str], float]:
    def read(text: str) -> float:
        value, *more = numbers(text)
        if more or not low <= value <= high:
            raise argparse.ArgumentTypeError(f"'{text}' is no number from {low:g} to {high:g}")
        return value

    return read


def output_file(text: str) -> str:
    """A path that is checked now, so that no long run is lost to a typing mistake."""
    if text == "-":
        raise argparse.ArgumentTypeError("only --json takes - for stdout; give a file's name")
    if os.path.isdir(text):
        raise argparse.ArgumentTypeError(f"{text} is a folder, where a file's name is needed")
    folder = os.path.dirname(os.path.abspath(text))
    is_device = os.path.exists(text) and not os.path.isfile(text)
    if not text or not (is_device or (os.path.isdir(folder) and os.access(folder, os.W_OK))):
        raise argparse.ArgumentTypeError(f"cannot write '{text}': its folder is missing or locked")
    return text


def output_folder(text: str) -> str:
    """A folder that is writable or can be made, checked now for the same reason."""
    nearest = os.path.abspath(text)
    while not os.path.lexists(nearest):
        nearest = os.path.dirname(nearest)
    if not (os.path.isdir(nearest) and os.access(nearest, os.W_OK)):
        raise argparse.ArgumentTypeError(f"cannot fill '{text}': {nearest} is no writable folder")
    return text
