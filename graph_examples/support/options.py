"""Declares an option once, as a field of a frozen dataclass.

The declaration gives the Python argument, the flag, its help, the values that it takes and the
files that it reads or writes. A message names an option with `option_name`, which spells it as a
flag under the command line and as an argument everywhere else.
"""

import math
import os
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import Any, TypeVar

from graph_examples.support.errors import InputError

Value = TypeVar("Value")
Record = TypeVar("Record")
FlagNames = Mapping[str, str]  # The flag of each option, by the name of its field.

_DECLARATION = "declaration"
_flags: ContextVar[FlagNames | None] = ContextVar("flags", default=None)


@dataclass(frozen=True)
class Files:
    """The path that an option names, and the files that go with it.

    Those are the matches of `patterns` in `folder`, and whatever `listed` returns. An output names
    its `kind`, from `output_kinds`, unless its writer guards the file itself.
    """

    path: str
    folder: Path = Path()
    patterns: Sequence[str] = ()
    listed: Callable[[], Iterable[str | Path]] = tuple
    written: bool = False
    kind: str | None = None


# Takes an option's value and its record. None means that this value is no path.
FileRule = Callable[[str, Any], Files | None]


@dataclass(frozen=True)
class Option:
    """How a field is given on the command line. A field whose default is a bool is a toggle."""

    help: str | None  # None hides the flag.
    metavar: str | None = None
    parse: Callable[[str], Any] | None = None  # Raises ValueError, which says what is wrong.
    flags: tuple[str, ...] = ()  # Where the flag is not the field's name with hyphens.
    collect: Callable[[list[Any]], Any] | None = None  # Joins repeats. Otherwise the last wins.
    files: FileRule | None = None
    required: bool = False
    positional: bool = False
    takes_objects: bool = False  # Whether a program may give the content in place of the `files`.

    def read(self, text: str) -> Any:
        """Parse a flag's text. An empty path, as from an unset variable, must not mean none."""
        if self.files and not text:
            raise ValueError("it is empty. Give a value, or leave it out")
        return (self.parse or str)(text)

    @staticmethod
    def pair(key: object, value: object) -> str:
        """Spell one entry of a table as a flag takes it. The key None stands for no name."""
        text = ",".join(map(str, value)) if isinstance(value, list | tuple) else str(value)
        return text if key is None else f"{key}={text}"


@dataclass(frozen=True)
class Group:
    """A field that is itself a record of options, of which a command may offer only some."""

    title: str
    only: Collection[str] | None = None
    without: Collection[str] = ()

    def offers(self, name: str) -> bool:
        return name not in self.without and (self.only is None or name in self.only)


def option(default: Value, help: str | None, metavar: str | None = None, **details: Any) -> Value:
    """Declare a field as an option. `details` are the other fields of `Option`."""
    return field(default=default, metadata={_DECLARATION: Option(help, metavar, **details)})


def group(default: Value, title: str, **details: Any) -> Value:
    """Declare a field as a record of options. `default` holds this command's defaults."""
    return field(default=default, metadata={_DECLARATION: Group(title, **details)})


def declarations(record: Any) -> Iterator[tuple[str, Option | Group]]:
    """Yield the name and the declaration of each field that has one."""
    for member in fields(record):
        if _DECLARATION in member.metadata:
            yield member.name, member.metadata[_DECLARATION]


def offered_options(
    record: Any, group: Group | None = None
) -> Iterator[tuple[str | None, str, Option, Any]]:
    """Yield each option of a request that has a flag: its heading, name, declaration and record."""
    for name, declared in declarations(record):
        if group and not group.offers(name):
            continue
        if isinstance(declared, Group):
            yield from offered_options(getattr(record, name), declared)
        else:
            yield group.title if group else None, name, declared, record


def filled(record: Record, given: dict[str, Any], group: Group | None = None) -> Record:
    """Copy a record of defaults, with the values that were given in their places."""
    changes = {}
    for name, declared in declarations(record):
        if group and not group.offers(name):
            continue
        if isinstance(declared, Group):
            changes[name] = filled(getattr(record, name), given, declared)
        elif name in given:
            changes[name] = declared.collect(given[name]) if declared.collect else given[name]
    return replace(record, **changes)  # type: ignore[type-var]


def from_keywords(record: Record, keywords: Mapping[str, Any]) -> Record:
    """Fill a record of defaults from a Python caller's keywords, by the rules of their flags."""
    known = {name: (one, getattr(owner, name)) for _, name, one, owner in offered_options(record)}
    given = {}
    for name, value in keywords.items():
        if name not in known or known[name][0].positional:
            raise _unknown_argument(name, {key: one for key, (one, _) in known.items()})
        declared, default = known[name]
        try:
            if value is None and declared.required:
                raise ValueError("it needs a value")
            if value is not None and isinstance(default, bool):
                if value not in (True, False):
                    raise ValueError(f"{value!r:.80} is neither True nor False")
                given[name] = bool(value)
            elif value is not None and not _is_default(value, default):
                given[name] = _parsed(declared, value)
        except (ValueError, TypeError) as error:
            raise InputError(f"{option_name(name)}: {str(error).rstrip('.')}.") from error
    return filled(record, given)


def _unknown_argument(name: str, known: Mapping[str, Option]) -> InputError:
    from difflib import get_close_matches

    close = [key for key, one in known.items() if default_flag(name) in one.flags]
    close += get_close_matches(name, known, 1)
    cure = f" The nearest is {option_name(close[0])}." if close else ""
    return InputError(f"There is no argument {option_name(name)}.{cure}")


def _is_default(value: object, default: object) -> bool:
    return isinstance(value, int) and value == default


def _parsed(declared: Option, value: Any) -> Any:
    """Read a Python value as the flag's text would be read. What has no text stays as it is."""
    plain, parse = str | int | float | os.PathLike, declared.read
    items = list(value) if isinstance(value, list | tuple) else [value]
    if declared.collect and declared.parse and isinstance(value, Mapping):
        return [parse(declared.pair(key, item)) for key, item in value.items()]
    if not all(isinstance(item, plain) for item in items):
        if declared.files and not declared.takes_objects:
            raise TypeError(f"it takes a path, not {type(value).__name__}")
        return items if declared.collect else value
    if declared.collect:
        return [parse(str(item)) for item in items]
    if isinstance(value, plain) or declared.parse:
        return parse(",".join(map(str, items)))
    return value


def normalize(record: Any, *names: str) -> None:
    """Check and respell these fields of a new record, by the rules of their flags."""
    for name, declared in declarations(record):
        value = getattr(record, name)
        if name in names and value is not None and isinstance(declared, Option) and declared.parse:
            try:
                object.__setattr__(record, name, declared.parse(str(value)))
            except ValueError as error:
                raise InputError(f"{option_name(name)}: {error}.") from error


def option_name(name: str, value: object = None) -> str:
    """Spell an option for a message: --io-type=F32 for a command, `io_type='F32'` for a program."""
    flags = _flags.get()
    if flags is None:
        return f"`{name}`" if value is None else f"`{name}={value!r}`"
    flag = flags.get(name) or default_flag(name)
    if value is None or value is True:
        return flag
    import shlex

    return f"{flag}={shlex.quote(str(value))}"


def default_flag(name: str) -> str:
    return f"--{name.replace('_', '-')}"


def current_flags() -> FlagNames | None:
    """Return the flags that messages name now, or None outside a command."""
    return _flags.get()


@contextmanager
def naming_flags(flags: FlagNames | None) -> Iterator[None]:
    """Make `option_name` spell flags within a block."""
    token = _flags.set(flags)
    try:
        yield
    finally:
        _flags.reset(token)


def reads(*patterns: str) -> FileRule:
    """Say that an option names a file that is read, or a folder in which `patterns` are."""
    return lambda path, _: Files(path, Path(path), patterns)


def writes(kind: str) -> FileRule:
    """Say that an option names a file or a folder that is written, and its kind."""
    return lambda path, _: Files(path, written=True, kind=kind)


def choice(values: Sequence[str], aliases: Mapping[str, str] | None = None) -> Callable[[str], str]:
    """Make a parser of one of `values`, in any letter case."""
    spellings = {value.lower(): value for value in values} | dict(aliases or {})

    def parse(text: str) -> str:
        if text.strip().lower() not in spellings:
            raise ValueError(f"'{text}' is not one of {', '.join(values)}")
        return spellings[text.strip().lower()]

    return parse


def whole_number(low: int, high: int = 10**9) -> Callable[[str], int]:
    """Make a parser of a whole number from `low` to `high`."""

    def parse(text: str) -> int:
        digits = text.strip()
        if not (digits.isdecimal() and len(digits) < 20 and low <= int(digits) <= high):
            raise ValueError(f"'{text}' is no whole number from {low} to {high:,}")
        return int(digits)

    return parse


def numbers(text: str) -> tuple[float, ...]:
    """Parse finite numbers with commas between them."""
    try:
        values = tuple(float(part) for part in text.split(","))
    except ValueError:
        values = (math.nan,)
    if not all(map(math.isfinite, values)):
        raise ValueError(f"'{text}' is not made of finite numbers")
    return values


def number(low: float, high: float = math.inf) -> Callable[[str], float]:
    """Make a parser of a number from `low` to `high`."""

    def parse(text: str) -> float:
        value, *more = numbers(text)
        if more or not low <= value <= high:
            raise ValueError(f"'{text}' is no number from {low:g} to {high:g}")
        return value

    return parse


def several(parse: Callable[[str], Value]) -> Callable[[str], tuple[Value, ...]]:
    """Make a parser of distinct values with commas between them."""
    return lambda text: tuple(dict.fromkeys(map(parse, text.split(","))))


def output_file(text: str) -> str:
    """Check now that a file can be written, so that no long run is lost to a typing mistake."""
    if text == "-":
        raise ValueError("only --json takes - for stdout; give a file's name")
    if os.path.isdir(text):
        raise ValueError(f"{text} is a folder, where a file's name is needed")
    folder = os.path.dirname(os.path.abspath(text))
    is_device = os.path.exists(text) and not os.path.isfile(text)
    if not text or not (is_device or (os.path.isdir(folder) and os.access(folder, os.W_OK))):
        raise ValueError(f"cannot write '{text}': its folder is missing or locked")
    return text


def output_folder(text: str) -> str:
    """Check now that a folder is writable or can be made."""
    nearest = os.path.abspath(text)
    while not os.path.lexists(nearest):
        nearest = os.path.dirname(nearest)
    if not (os.path.isdir(nearest) and os.access(nearest, os.W_OK)):
        raise ValueError(f"cannot fill '{text}': {nearest} is no writable folder")
    return text


def output_file_option(help: str, kind: str, metavar: str = "FILE") -> str | None:
    """Declare an option that names one file to write."""
    return option(None, help, metavar, parse=output_file, files=writes(kind))


def output_folder_option(help: str, kind: str) -> str:
    """Declare a command's -o, for a folder of this kind."""
    details = {"parse": output_folder, "files": writes(kind), "required": True}
    return option("", help, "DIR", flags=("-o", "--output"), **details)
