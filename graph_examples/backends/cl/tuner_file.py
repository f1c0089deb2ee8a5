"""The file of tuned plans: JSON, by device and then by layer shape."""

import json
from dataclasses import astuple
from pathlib import Path

from graph_examples.backends.cl.plans import METHODS, ConvPlan
from graph_examples.backends.cl.tiles import Tile
from graph_examples.support.errors import InputError

FORMAT, VERSION = "graph_examples OpenCL tuner", 2
MAX_BYTES = 16 * 2**20

Winners = dict[str, dict[str, ConvPlan]]


class ForeignFileError(InputError):
    """A file that this version cannot read, and so must not replace either."""


def read(path: Path) -> Winners:
    """Return a file's winners. An absent or empty file has none yet."""
    try:
        if not path.exists():
            return {}
        if not path.is_file():
            raise InputError(f"The tuner file {path} is no regular file. Give a file's name.")
        with open(path, "rb") as file:
            return decode(file.read(MAX_BYTES + 1))
    except OSError as error:
        raise InputError(
            f"Cannot read the tuner file {path}: {error.strerror}. Give a readable file."
        ) from error


def decode(content: bytes) -> Winners:
    if not content.strip():
        return {}
    if len(content) > MAX_BYTES:
        raise ForeignFileError(f"is larger than {MAX_BYTES // 2**20} MiB")
    if b";" in content.partition(b"\n")[0] and not content.lstrip().startswith(b"{"):
        raise ForeignFileError("is in Compute Library's format, and describes other kernels")
    try:
        document = json.loads(content)
        if document["format"] != FORMAT:
            raise KeyError(FORMAT)
        if document["version"] not in (1, VERSION):
            raise ForeignFileError("was written by another version")
        return {
            device: {layer: _plan(*fields) for layer, fields in plans.items()}
            for device, plans in document["devices"].items()
        }
    except ForeignFileError:
        raise
    except json.JSONDecodeError as error:
        raise ForeignFileError(f"is not JSON (line {error.lineno}: {error.msg})") from error
    except (ValueError, TypeError, KeyError, AttributeError, RecursionError) as error:
        raise ForeignFileError("has missing or unknown fields") from error


def encode(winners: Winners) -> bytes:
    devices = {
        device: {key: _fields(plan) for key, plan in plans.items()}
        for device, plans in winners.items()
    }
    document = {"format": FORMAT, "version": VERSION, "devices": devices}
    return json.dumps(document, sort_keys=True).replace("], ", "],\n").encode() + b"\n"


def _fields(plan: ConvPlan) -> list[str | int]:
    return [plan.method, *astuple(plan.tile), plan.band, plan.group, int(plan.image)]


def _plan(method: str, *numbers: int) -> ConvPlan:
    if method not in METHODS or any(type(number) is not int for number in numbers):
        raise ValueError(method)
    # Version 1 has no last number, and its plans were timed with buffers.
    padded = (*numbers, 0) if len(numbers) == 6 else numbers
    pixels, vectors, width, depth, band, group, image = padded
    return ConvPlan(method, Tile(pixels, vectors, width, depth), band, group, bool(image))
