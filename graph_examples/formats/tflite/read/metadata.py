"""What a TFLite file says of itself: its TFLITE_METADATA, and the files in the zip at its end."""

import ast
import io
import json
import re
import struct
from collections.abc import Callable
from functools import partial

from flatbuffers import encode, number_types, packer
from flatbuffers.table import Table

from graph_examples.formats.tflite.read.records import metadata_entries
from graph_examples.graph.graph import TensorNote
from graph_examples.support.notices import warn

_ENTRY, _IDENTIFIER = "TFLITE_METADATA", b"M001"
_ZIP_END, _ZIP_END_REACH = b"PK\x05\x06", 22 + 2**16  # The end record, and its longest comment.
_MAX_FILE_BYTES = 2**24
_MAX_ENTRIES = 4096
# Ultralytics writes JSON today. Before that it wrote a Python literal, as YOLOv5 does.
_ULTRALYTICS_FILES = (
    "metadata.json",
    "TFLITE_ULTRALYTICS_METADATA.json",
    "temp_meta.txt",
    "meta.txt",
)
_DAMAGE = (struct.error, LookupError, TypeError, ValueError, SyntaxError, RecursionError)

# The schema's tables, by the places of the fields that are read, and its enumerations.
_MODEL_SUBGRAPHS = 3
_SUBGRAPH_SIDES = (2, 3)
_TENSOR_NAME, _TENSOR_CONTENT, _TENSOR_UNITS, _TENSOR_FILES = 0, 3, 4, 6
_UNION_KIND, _UNION_VALUE = 0, 1
_FILE_NAME, _FILE_KIND = 0, 2
_IMAGE, _BOXES = 2, 3
_NORMALISATION, _SCORE_CALIBRATION = 1, 2
_LABEL_FILES = (2, 3)  # Of an axis, and of values.
_CHANNELS = {1: 3, 2: 1}  # RGB and grey.


def ultralytics_metadata(content: bytes, source: str) -> dict[str, str]:
    """Read what Ultralytics appends to a file, as the text that its ONNX exports hold."""
    try:
        for name in _ULTRALYTICS_FILES:
            if (text := _appended_text(content, name)) is not None:
                facts = json.loads(text) if name.endswith(".json") else ast.literal_eval(text)
                if isinstance(facts, dict) and "names" in facts:
                    return {str(key): str(value) for key, value in facts.items()}
    except _DAMAGE:
        _warn_of_damage(source)
    return {}


def tensor_notes(content: bytes, source: str) -> list[list[TensorNote]]:
    """Read TFLITE_METADATA's notes on the first subgraph's inputs, and on its outputs."""
    buffer = metadata_entries(content).get(_ENTRY)
    try:
        if buffer and buffer[4:8] != _IDENTIFIER:
            raise ValueError("another schema")
        root = buffer and _Table(buffer, encode.Get(packer.uoffset, buffer, 0))
        if root and (subgraphs := root.tables(_MODEL_SUBGRAPHS)):
            read = partial(_note, read_file=partial(_appended_text, content))
            return [[*map(read, subgraphs[0].tables(side))] for side in _SUBGRAPH_SIDES]
    except _DAMAGE:
        _warn_of_damage(source)
    return [[], []]


def _warn_of_damage(source: str) -> None:
    warn(f"The metadata in {source} is damaged, and is not used. Download or export it again.")


def _note(tensor: "_Table", read_file: Callable[[str], str | None]) -> TensorNote:
    contents = dict(content.union() for content in tensor.child(_TENSOR_CONTENT))
    units = dict(unit.union() for unit in tensor.tables(_TENSOR_UNITS))
    image, boxes, pixels = contents.get(_IMAGE), contents.get(_BOXES), units.get(_NORMALISATION)
    # Further files of labels are translations of the first.
    files = (f for f in tensor.tables(_TENSOR_FILES) if f.byte(_FILE_KIND) in _LABEL_FILES)
    name = next((file.text(_FILE_NAME) for file in files), None)
    text = read_file(name) if name and name not in _ULTRALYTICS_FILES else None
    return TensorNote(
        name=tensor.text(_TENSOR_NAME),
        is_picture=image is not None,
        channels=_CHANNELS.get(image.byte(0)) if image else None,
        mean=pixels.numbers(0, number_types.Float32Flags) if pixels else (),
        deviation=pixels.numbers(1, number_types.Float32Flags) if pixels else (),
        labels=tuple(map(str.strip, re.split(r"\r*\n|\r", text.rstrip()))) if text else (),
        box_order=boxes.numbers(0, number_types.Uint32Flags) or (0, 1, 2, 3) if boxes else (),
        has_score_calibration=_SCORE_CALIBRATION in units,
    )


def _appended_text(content: bytes, name: str) -> str | None:
    """Read a text file in the zip at the end of a model, if there is such a zip and file."""
    if _ZIP_END not in content[-_ZIP_END_REACH:]:
        return None
    import zipfile
    import zlib

    try:
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            if name not in archive.namelist():
                return None
            entry = archive.getinfo(name)
            # The other methods cannot be stopped at the size that the archive declares.
            is_bounded = entry.compress_type in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED)
            if entry.file_size > _MAX_FILE_BYTES or not is_bounded:
                raise ValueError("too large")
            with archive.open(entry) as file:
                data = file.read(entry.file_size)
    except (zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError) as error:
        raise ValueError("a damaged zip") from error
    return data.decode(json.detect_encoding(data), errors="replace")


class _Table:
    """A flatbuffer's table, read by the places of its fields. An absent field is empty."""

    def __init__(self, buffer: bytes, position: int) -> None:
        self._table = Table(buffer, position)

    def _offset(self, field: int) -> int:
        return int(self._table.Offset(4 + 2 * field))

    def _at(self, pointer: int) -> "_Table":
        return _Table(self._table.Bytes, self._table.Indirect(pointer))

    def _items(self, field: int) -> range:
        """Give the positions of a vector's items of four bytes."""
        if not (offset := self._offset(field)):
            return range(0)
        start, length = self._table.Vector(offset), self._table.VectorLen(offset)
        if length > _MAX_ENTRIES:
            raise ValueError("too long")
        return range(start, start + 4 * length, 4)

    def byte(self, field: int) -> int:
        return int(self._table.GetSlot(4 + 2 * field, 0, number_types.Uint8Flags))

    def text(self, field: int) -> str:
        offset = self._offset(field)
        return self._table.String(self._table.Pos + offset).decode() if offset else ""

    def numbers(self, field: int, kind: type) -> tuple[int, ...]:
        return tuple(self._table.Get(kind, position) for position in self._items(field))

    def tables(self, field: int) -> list["_Table"]:
        return [*map(self._at, self._items(field))]

    def child(self, field: int) -> list["_Table"]:
        """Give the table in a field, or none."""
        offset = self._offset(field)
        return [self._at(self._table.Pos + offset)] if offset else []

    def union(self) -> tuple[int, "_Table | None"]:
        """Give the kind and the value of a table that begins with a union."""
        return self.byte(_UNION_KIND), next(iter(self.child(_UNION_VALUE)), None)
