"""Writes a bundle's folder, and replaces no file in it that an earlier bundle did not write."""

import json
import os
import shutil
from collections.abc import Collection, Mapping
from contextlib import suppress
from pathlib import Path

from graph_examples.bundle.data_file import VERSION, Content
from graph_examples.support.errors import InputError
from graph_examples.support.files import PARTIAL_SUFFIX

MANIFEST = "bundle.json"
FORMAT = "graph_examples.bundle"


def refuse_foreign_files(folder: str, paths: Collection[str]) -> None:
    """Refuse a folder in which one of these paths is taken by something of the user's."""
    root, ours = Path(folder), _earlier_files(Path(folder))
    for path in map(Path, (MANIFEST, *paths)):
        # Through a link, a file would land outside the folder.
        taken = [root / p for p in path.parents[:-1] if not _is_plain_folder_or_absent(root / p)]
        if os.path.lexists(root / path) and (str(path) not in ours or (root / path).is_dir()):
            taken.append(root / path)
        if taken:
            raise InputError(
                f"A bundle would replace {taken[0]}, which no bundle wrote. "
                "Choose a new folder, or move that away."
            )


def write_folder(folder: str, files: Mapping[str, Content], facts: Mapping[str, object]) -> None:
    """Write everything aside, and only then move it into place.

    A new folder appears at once. One that exists keeps the user's files, and has ours renamed into
    it. They name one another, so a mixture of old and new is refused and never runs.
    """
    refuse_foreign_files(folder, files)
    root = Path(os.path.realpath(folder))
    is_new = not root.exists()
    staging = (root.parent if is_new else root) / f".bundle.{os.urandom(6).hex()}{PARTIAL_SUFFIX}"
    manifest = {"format": FORMAT, "version": VERSION, **facts, "files": sorted(files)}
    files = {MANIFEST: [json.dumps(manifest, indent=1).encode() + b"\n"], **files}
    try:
        write_files(staging, files, durable=True)
        if is_new:
            staging.rename(root)
        else:
            _move_into(root, staging, files)
    except OSError as error:
        raise InputError(
            f"Cannot write {folder}: {error.strerror or error}. "
            "Choose a writable folder with free space."
        ) from error
    finally:
        shutil.rmtree(staging, ignore_errors=True)


def write_files(root: Path, files: Mapping[str, Content], *, durable: bool = False) -> None:
    """Write new files. Programs are made executable."""
    for path, pieces in files.items():
        (root / path).parent.mkdir(parents=True, exist_ok=True)
        mode = 0o777 if pieces[0][:4] == b"\x7fELF" and not Path(path).suffix else 0o666
        with open(os.open(root / path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode), "wb") as file:
            file.writelines(pieces)
            file.flush()
            if durable:
                os.fsync(file.fileno())


def _move_into(root: Path, staging: Path, paths: Collection[str]) -> None:
    for stale in _earlier_files(root) - set(paths):
        with suppress(OSError):
            (root / stale).unlink()
    for path in paths:
        (root / path).parent.mkdir(parents=True, exist_ok=True)
        (staging / path).replace(root / path)


def _earlier_files(root: Path) -> set[str]:
    """The files that the folder's manifest lists, as far as they lie within it."""
    with suppress(OSError, ValueError, KeyError, TypeError):
        manifest = json.loads((root / MANIFEST).read_bytes())
        if manifest["format"] == FORMAT:
            top = root.resolve()
            inside = (
                p for p in manifest["files"] if (top / p).parent.resolve().is_relative_to(top)
            )
            return {MANIFEST, *inside}
    return set()


def _is_plain_folder_or_absent(path: Path) -> bool:
    return not path.is_symlink() and (path.is_dir() or not path.exists())
