"""Refuses a request whose outputs would replace its inputs, each other or a user's file."""

import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import permutations
from pathlib import Path
from typing import Any

from graph_examples.support.errors import InputError
from graph_examples.support.files import is_read_only, mapped
from graph_examples.support.notices import warnings_to
from graph_examples.support.options import (
    Files,
    Record,
    from_keywords,
    offered_options,
    option_name,
)


@dataclass(frozen=True, kw_only=True)
class Use(Files):
    """The files of one flag."""

    flag: str
    is_folder: bool = False

    def files(self) -> Iterator[Path]:
        """Yield its own path, and those of the others that exist."""
        yield Path(self.path)
        for pattern in self.patterns:
            yield from self.folder.glob(pattern)
        listed: list[str | Path] = []
        # Whoever reads them will say what is wrong.
        with suppress(ValueError, OSError), warnings_to(lambda _: None):
            listed += self.listed()
        yield from map(Path, listed)

    def would_write(self, path: str) -> bool:
        """Whether `path`, which need not exist, is this output, one of its files or its folder."""
        other, folder = (Path(os.path.realpath(name)) for name in (path, self.folder))
        if Path(os.path.realpath(self.path)).is_relative_to(other) and not other.is_dir():
            return True
        return any(
            other.match(pattern) and other.parents[pattern.count("/")] == folder
            for pattern in self.patterns
        )


def request_from_keywords(defaults: Record, *, force: bool = False, **keywords: Any) -> Record:
    """Make a request of a Python caller's keywords, and judge its paths as a command's are."""
    return checked(from_keywords(defaults, keywords), force=force)


def checked(request: Record, *others: object, force: bool) -> Record:
    """Judge a request's paths. One that writes a folder comes back knowing of `force`."""
    check_paths(request, *others, force=force)
    return replace(request, force=force) if hasattr(request, "force") else request  # type: ignore[type-var]


def check_paths(*records: object, force: bool) -> None:
    """Gather the files that the options declare, and refuse any output that would lose one."""
    uses = [use for record in records for use in _uses(record)]
    writes = [_in_full(use) for use in uses if use.written and not _is_stream(use.path)]
    if not writes:
        return
    from graph_examples.support.outputs import require_replaceable

    _refuse_clashes([use for use in uses if not use.written], writes)
    for use in writes:
        for path in [use.path] if use.is_folder else use.files():
            if use.kind:
                require_replaceable(path, use.kind, force)


def _in_full(use: Use) -> Use:
    """Add the files that a folder's kind, and its record, put at stake."""
    from graph_examples.support.output_kinds import FOLDER_KINDS
    from graph_examples.support.outputs import files_at_stake

    if use.kind not in FOLDER_KINDS:
        return use
    folder = Path(use.path)
    present = [folder / name for name in files_at_stake(folder, use.kind)]
    patterns = FOLDER_KINDS[use.kind].patterns
    return replace(use, is_folder=True, folder=folder, patterns=patterns, listed=present.copy)


def _uses(record: object) -> Iterator[Use]:
    for _, name, option, owner in offered_options(record):
        value = getattr(owner, name)
        for path in value if isinstance(value, tuple) else [value]:
            is_path = isinstance(path, str | Path) and path
            if is_path and option.files and (files := option.files(str(path), owner)):
                yield Use(**vars(files), flag=option_name(name))


def _refuse_clashes(reads: Sequence[Use], writes: Sequence[Use]) -> None:
    """Raise on the first clash. Device and inode tell files apart, whatever link names them."""
    replaced: dict[tuple[int, int], tuple[Use, Path]] = {}
    for use in writes:
        for path in filter(os.path.isfile, use.files()):
            if is_read_only(path):
                raise InputError(
                    f"{use.flag} would replace {path}, which is read-only. "
                    "Choose another name, or make it writable."
                )
            first, _ = replaced.setdefault(_identity(path), (use, path))
            if first is not use:
                raise _both_write(first, use, path)
    for first, second in permutations(writes, 2):
        if first.would_write(second.path):
            raise _both_write(first, second, second.path)
    for use in reads if replaced else ():
        for path in filter(os.path.isfile, use.files()):
            if _identity(path) in replaced:
                raise _reads_it(use, *replaced[_identity(path)])
        for writer, path in replaced.values():
            if _holds_weights_of(path, use.path):
                raise _reads_it(use, writer, path)


def _both_write(first: Use, second: Use, path: str | Path) -> InputError:
    return InputError(
        f"{first.flag} and {second.flag} would both write {path}. Give each a name of its own."
    )


def _reads_it(reader: Use, writer: Use, path: Path) -> InputError:
    return InputError(
        f"{writer.flag} would replace {path}, which this command reads ({reader.flag} "
        f"{reader.path}). Write to another place."
    )


def _holds_weights_of(path: Path, model: str) -> bool:
    """Whether an ONNX file names `path` as its external data. Parsing it would take far longer."""
    if not (model.lower().endswith(".onnx") and os.path.isfile(model)):
        return False
    location = os.fsencode(os.path.relpath(os.path.realpath(path), Path(model).resolve().parent))
    entry = b"\x08location\x12" + bytes([len(location) % 256]) + location
    with suppress(OSError), mapped(model) as content:
        return content.find(entry) >= 0
    return False


def _is_stream(path: str) -> bool:
    """Whether it is a device or a pipe, which is written to and never replaced."""
    return os.path.exists(path) and not os.path.isfile(path) and not os.path.isdir(path)


def _identity(path: Path) -> tuple[int, int]:
    status = path.stat()
    return status.st_dev, status.st_ino
