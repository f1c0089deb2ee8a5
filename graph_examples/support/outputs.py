"""The one rule for outputs: replace only what is empty, or of the kind that the output writes.

A file's kind is told by its content. In a folder, a file must also be one that we wrote and that
nobody has edited, which a hidden record of digests shows. `force` overrides both.
"""

import json
import os
import shutil
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path, PurePosixPath

from graph_examples.support.digest import digest
from graph_examples.support.errors import InputError
from graph_examples.support.files import PARTIAL_SUFFIX, is_read_only, mapped, write_bytes
from graph_examples.support.options import option_name
from graph_examples.support.output_kinds import FILE_KINDS, FOLDER_KINDS

# A file's bytes, its pieces, or another file to copy.
Content = bytes | Iterable[bytes | memoryview] | Path
_RECORD_VERSION = 1


def require_replaceable(path: str | os.PathLike[str], kind: str, force: bool = False) -> None:
    """Refuse a file or folder in which an output of this kind would destroy something else.

    `kind` is a key of `FILE_KINDS` or `FOLDER_KINDS`. Call this before the work starts.
    """
    if kind in FOLDER_KINDS:
        _require_ours(Path(path), kind, files_at_stake(Path(path), kind), force)
    elif os.path.isfile(path) and os.path.getsize(path) and not (force or is_of_kind(path, kind)):
        raise InputError(
            f"{path} exists and is not {FILE_KINDS[kind].title}, so it is left as it is. "
            f"Choose another name, or replace it with {option_name('force', True)}."
        )


def is_of_kind(path: str | os.PathLike[str], kind: str) -> bool:
    """Whether a file holds what an output of this kind writes."""
    with suppress(OSError, ValueError, RecursionError):
        return os.path.isfile(path) and FILE_KINDS[kind].holds(Path(path))
    return False


def files_at_stake(folder: Path, kind: str) -> list[str]:
    """Name the files that writing this kind of folder may replace or remove."""
    patterns = FOLDER_KINDS[kind].patterns
    matches = (path for pattern in patterns for path in folder.glob(pattern))
    return sorted({*_read_record(folder, kind), *(str(p.relative_to(folder)) for p in matches)})


def write_folder(
    folder: str | os.PathLike[str], kind: str, files: Mapping[str, Content], *, force: bool = False
) -> None:
    """Write `files` into a folder, and remove those that its last output of this kind left.

    All is written aside first, and a new folder appears at once. In one that exists, the kind's
    index goes first and comes back last, so a mixture of old and new never passes for an output.
    """
    _require_ours(Path(folder), kind, [*files, *files_at_stake(Path(folder), kind)], force)
    root = Path(os.path.realpath(folder))
    is_new = not root.exists()
    staging = (root.parent if is_new else root) / f".{kind}.{os.urandom(6).hex()}{PARTIAL_SUFFIX}"
    try:
        staging.mkdir(parents=True)
        digests = {name: [_stage(staging / name, content)] for name, content in files.items()}
        if is_new:
            _write_record(staging, kind, digests)
            staging.rename(root)
        else:
            _move_into(root, staging, kind, digests)
    except OSError as error:
        raise InputError(
            f"Cannot write {folder}: {error.strerror or error}. "
            "Choose a writable folder with free space."
        ) from error
    finally:
        shutil.rmtree(staging, ignore_errors=True)


def _require_ours(folder: Path, kind: str, names: Iterable[str], force: bool) -> None:
    if os.path.exists(folder) and not os.path.isdir(folder):
        raise InputError(f"{folder} is a file, where a folder is needed. Choose another name.")
    recorded = _read_record(folder, kind)
    for name in dict.fromkeys(names):
        path = folder / name
        if obstacle := _obstacle(folder, name):
            raise InputError(
                f"{obstacle} is in the way of {name}. Move it, or choose a new folder."
            )
        if not os.path.lexists(path):
            continue
        if is_read_only(path):
            raise InputError(f"{path} is read-only. Choose another folder, or make it writable.")
        is_plain = path.is_file() and not path.is_symlink()
        if force or (is_plain and not path.stat().st_size):
            continue
        if name not in recorded:
            cause = f"is not on record as part of {FOLDER_KINDS[kind].title} written here"
        elif not is_plain or _file_digest(path) not in recorded[name]:
            cause = "has been changed since it was written"
        else:
            continue
        raise InputError(
            f"{path} {cause}, so the folder is left as it is. "
            f"Choose another folder, or replace the file with {option_name('force', True)}."
        )


def _obstacle(folder: Path, name: str) -> Path | None:
    """Find a folder where the file belongs, or a file or a link where one of its folders does."""
    for parent in (folder / parent for parent in PurePosixPath(name).parents[:-1]):
        if parent.is_symlink() or (parent.exists() and not parent.is_dir()):
            return parent
    path = folder / name
    return path if path.is_dir() and not path.is_symlink() else None


def _stage(path: Path, content: Content) -> str:
    """Write a new file, make it executable if it is a program, and return its digest."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with open(path, "x+b") as file:
        if isinstance(content, Path):
            with open(content, "rb") as original:
                shutil.copyfileobj(original, file)
        else:
            file.writelines([content] if isinstance(content, bytes) else content)
        file.seek(0)
        if file.read(4) == b"\x7fELF" and not path.suffix:
            mode = path.stat().st_mode
            with suppress(OSError):  # The file system keeps no modes.
                path.chmod(mode | (mode & 0o444) >> 2)
        os.fsync(file.fileno())
    return _file_digest(path)


def _move_into(root: Path, staging: Path, kind: str, digests: dict[str, list[str]]) -> None:
    old, index = _read_record(root, kind), FOLDER_KINDS[kind].index_file
    # Should the moves be cut short, the old and the new version of a file are both ours.
    _write_record(root, kind, old | {name: old.get(name, []) + digests[name] for name in digests})
    for name in digests:
        with suppress(OSError):  # There is no old file, or the file system keeps no modes.
            if (root / name).stat().st_size:
                executable = (staging / name).stat().st_mode & 0o100
                (staging / name).chmod((root / name).stat().st_mode | executable)
    if index in digests:
        (root / index).unlink(missing_ok=True)
    for stale in old.keys() - digests.keys():
        (root / stale).unlink(missing_ok=True)
        with suppress(OSError):  # Only empty folders go.
            for parent in PurePosixPath(stale).parents[:-1]:
                (root / parent).rmdir()
    for name in sorted(digests, key=lambda name: name == index):
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (staging / name).replace(root / name)
    _write_record(root, kind, digests)


def _file_digest(path: Path) -> str:
    with mapped(path) as content, memoryview(content) as view:
        return digest(view)


def _record_path(folder: Path, kind: str) -> Path:
    return folder / f".graph_examples-{kind}"


def _write_record(folder: Path, kind: str, digests: Mapping[str, list[str]]) -> None:
    record = {"version": _RECORD_VERSION, "files": digests}
    write_bytes(_record_path(folder, kind), json.dumps(record, indent=1).encode() + b"\n")


def _read_record(folder: Path, kind: str) -> dict[str, list[str]]:
    """Read the digests of what we wrote, as far as it lies within the folder."""
    with suppress(OSError, ValueError, LookupError, TypeError, AttributeError, RecursionError):
        record = json.loads(_record_path(folder, kind).read_bytes())
        if record["version"] == _RECORD_VERSION:
            top = folder.resolve()
            return {
                name: list(digests)
                for name, digests in record["files"].items()
                if (top / name).parent.resolve().is_relative_to(top)
            }
    return {}
