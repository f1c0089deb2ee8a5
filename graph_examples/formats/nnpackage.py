"""Samsung ONE's nnpackage: a folder or a zip with a model, a MANIFEST and perhaps a test case.

A zip is read in memory and never unpacked.
"""

import io
import json
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from graph_examples.formats import hdf5
from graph_examples.formats.identify import check_size, identify_content, read_whole, reading
from graph_examples.graph import Array, Graph
from graph_examples.support.errors import InputError
from graph_examples.support.files import atomic_write
from graph_examples.support.limits import MAX_ARCHIVE_BYTES, MAX_MODEL_BYTES, megabytes

MANIFEST = "metadata/MANIFEST"
GOLDEN_FILES = ("metadata/tc/input.h5", "metadata/tc/expected.h5")
MAX_MANIFEST_BYTES = 10**6
_MODEL_FILE = "model.tflite"

Fetch = Callable[[str, int], bytes | None]  # A member's content, by its name and a size limit.


class Goldens(NamedTuple):
    inputs: Sequence[Array]
    outputs: Sequence[Array]


MakeGoldens = Callable[[Graph], Goldens]


def read_default_model(path: Path) -> tuple[bytes, str]:
    """Return the content and the place of the package's first model, which is its default."""
    with _opened(path) as fetch:
        name = _default_model(path, fetch(MANIFEST, MAX_MANIFEST_BYTES))
        content = fetch(name, MAX_MODEL_BYTES)
    if content is None:
        raise InputError(f"{path} lacks {name!r}, which its MANIFEST names. Build it again.")
    identify_content(content, f"{path}/{name}", "TFLite")
    return content, f"{path}/{name}"


def read_goldens(path: Path, read_graph: Callable[[], Graph]) -> Goldens | None:
    """Read the package's test case, if it has one, in the shapes and types of its graph."""
    with _opened(path) as fetch:
        given, expected = (fetch(name, MAX_MODEL_BYTES) for name in GOLDEN_FILES)
    if given is None and expected is None:
        return None
    if given is None or expected is None:
        raise InputError(
            f"{path} has only one of {' and '.join(GOLDEN_FILES)}. Add the other, or remove it."
        )
    graph = read_graph()
    return Goldens(
        hdf5.decode_tensors(io.BytesIO(given), graph.inputs, f"{path}/{GOLDEN_FILES[0]}"),
        hdf5.decode_tensors(io.BytesIO(expected), graph.outputs, f"{path}/{GOLDEN_FILES[1]}"),
    )


def write_package(
    graph: Graph, path: Path, goldens: MakeGoldens | None, force: bool = False
) -> None:
    """Write a zip if the name ends in `.zip`, and otherwise a folder."""
    from graph_examples.formats.lowering import onert
    from graph_examples.formats.lowering.exportable import in_floats
    from graph_examples.formats.tflite.read import from_tflite
    from graph_examples.formats.tflite.write import to_tflite
    from graph_examples.support.outputs import write_folder

    files = {_MODEL_FILE: to_tflite(in_floats(graph, "An nnpackage"), onert.RULES)}
    if goldens:
        # From the model as it is stored, since exporting can change how a layer rounds.
        stored = from_tflite(files[_MODEL_FILE], f"{path}/{_MODEL_FILE}")
        encoded = map(hdf5.encode_tensors, (stored.inputs, stored.outputs), goldens(stored))
        files.update(zip(GOLDEN_FILES, encoded, strict=True))
    version = {"major-version": "1", "minor-version": "2", "patch-version": "0"}
    manifest = {**version, "configs": [], "models": [_MODEL_FILE], "model-types": ["tflite"]}
    files[MANIFEST] = json.dumps(manifest, indent=2).encode() + b"\n"
    if path.suffix.lower() == ".zip":
        _write_zip(path, files)
    else:
        write_folder(path, "nnpackage", files, force=force)


def _write_zip(path: Path, files: Mapping[str, bytes]) -> None:
    import zipfile

    with atomic_write(path) as file, zipfile.ZipFile(file, "w") as archive:
        for name, content in files.items():
            entry = zipfile.ZipInfo(name)  # With a fixed date, so equal models give equal files.
            entry.external_attr = 0o644 << 16
            archive.writestr(entry, content)


def _default_model(path: Path, content: bytes | None) -> str:
    if content is None:
        raise InputError(
            f"{path} is no nnpackage: it has no {MANIFEST}. Give a package or a model."
        )
    try:
        manifest = json.loads(content)
        (name, *_), (kind, *_) = lists = manifest["models"], manifest["model-types"]
        if not all(isinstance(entry, list) for entry in lists) or not isinstance(name, str):
            raise TypeError(name)
    except (ValueError, KeyError, TypeError, RecursionError) as error:
        place = f" at line {error.lineno}" if isinstance(error, json.JSONDecodeError) else ""
        raise InputError(
            f"{path}/{MANIFEST} is damaged{place}. It must be JSON with the lists "
            '"models" and "model-types".'
        ) from error
    if str(manifest.get("major-version", "1")) != "1":
        raise InputError(f"{path} is not of major version 1, the only one that can be read.")
    if kind != "tflite":
        raise InputError(f"{path} holds a model of type {kind!r}. Package it as 'tflite'.")
    return _inner_path(path, name)


def _inner_path(path: Path, name: str) -> str:
    """Normalise a path inside a package, since Windows' tools write backslashes."""
    parts = PurePosixPath(name.replace("\\", "/"))
    if parts.is_absolute() or ".." in parts.parts or not name.isprintable():
        raise InputError(f"{path} names {name!r}, which is no path inside the package. Remove it.")
    return str(parts)


@contextmanager
def _opened(path: Path) -> Iterator[Fetch]:
    if os.path.isdir(path):
        yield lambda name, limit: _folder_member(path, name, limit)
    else:
        with _opened_zip(path) as fetch:
            yield fetch


def _folder_member(path: Path, name: str, limit: int) -> bytes | None:
    member = Path(os.path.realpath(path / name))
    if not member.is_relative_to(os.path.realpath(path)):
        raise InputError(f"{path}/{name} links to a file outside the package. Copy the file in.")
    return read_whole(member, limit) if os.path.exists(member) else None


@contextmanager
def _opened_zip(path: Path) -> Iterator[Fetch]:
    import zipfile
    import zlib

    def fetch(name: str, limit: int) -> bytes | None:
        entry = entries.get(root + name)
        if entry is None:
            return None
        check_size(f"{path}/{name}", entry.file_size, limit)
        # The other methods cannot be stopped at the size that the archive declares.
        if entry.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            raise InputError(f"{path} is not stored or deflated. Zip it again, or unpack it.")
        with archive.open(entry) as member:
            return member.read(entry.file_size)

    damage = (zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError, ValueError)
    with reading(path), open(path, "rb") as file:
        try:
            archive = zipfile.ZipFile(file)
            entries = {_inner_path(path, entry.filename): entry for entry in archive.infolist()}
            if sum(entry.file_size for entry in entries.values()) > MAX_ARCHIVE_BYTES:
                raise InputError(
                    f"{path} unpacks to over {megabytes(MAX_ARCHIVE_BYTES)}, the limit."
                )
            # Zipping the package's folder puts its name before every path.
            manifests = (name for name in entries if f"/{name}".endswith(f"/{MANIFEST}"))
            root = min(manifests, key=len, default="").removesuffix(MANIFEST)
            yield fetch
        except InputError:
            raise
        except damage as error:
            raise InputError(
                f"{path} is a cut-off, damaged or encrypted zip. Fetch or build it again."
            ) from error
