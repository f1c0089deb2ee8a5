"""Reads the lines of a list as editors and spreadsheets save them."""

import json
import re

from accessors.base import AccessorError, FilePath, unreadable

MAX_LIST_BYTES = 128 * 2**20
MAX_LINE_CHARACTERS = 4096
_CONTROL = re.compile(r"[\x00-\x08\x0e-\x1f\x7f]")
_HEADER_WORDS = frozenset(
    {"category", "class", "classes", "classid", "classname", "description", "display", "file",
     "filename", "id", "idx", "image", "imageid", "img", "index", "label", "labels", "name",
     "names", "number", "path", "synset", "target", "wnid"}
)  # fmt: skip


def read_lines(path: FilePath, keep_header: bool = False) -> list[tuple[int, str]]:
    """The number and trimmed text of each line that is not blank, a `# comment` or a header."""
    numbered = enumerate(re.split(r"\r*\n|\r", read_text(path)), 1)
    trimmed = ((number, line.replace("\ufeff", "").strip()) for number, line in numbered)
    lines = [
        (number, line)
        for number, line in trimmed
        # A spreadsheet saves an empty row as its separators.
        if line.strip(",;\t") and not line.startswith(("# ", "sep="))
    ]
    if long := next((number for number, line in lines if len(line) > MAX_LINE_CHARACTERS), None):
        raise AccessorError(
            f"Line {long} of {path} is past the limit of {MAX_LINE_CHARACTERS} characters. "
            "Give a text file with one entry a line."
        )
    if lines and is_header(lines[0][1]) and not (keep_header and lines[1:]):
        del lines[0]
    if not lines:
        raise AccessorError(f"{path} lists nothing. Give a text file with one entry a line.")
    return lines


def unquote(field: str) -> str:
    field = field.strip()
    if len(field) > 1 and field[0] == field[-1] and field[0] in "\"'":
        return field[1:-1].replace('""', '"').strip()
    return field


def is_header(line: str) -> bool:
    words = re.findall(r"[^\W_]+", line.lower())
    return bool(words) and _HEADER_WORDS.issuperset(words)


def read_text(path: FilePath) -> str:
    """Read a file of text in UTF-8, UTF-16 or UTF-32."""
    try:
        with open(path, "rb") as file:
            content = file.read(MAX_LIST_BYTES + 1)
    except OSError as error:
        raise unreadable(path, error) from error
    if len(content) > MAX_LIST_BYTES:
        raise AccessorError(f"{path} is past the limit of {MAX_LIST_BYTES:,} bytes. Split it.")
    try:
        # The standard library's reader of byte-order marks: UTF-8, UTF-16 or UTF-32.
        text = content.decode(json.detect_encoding(content)).removesuffix("\x1a")
    except UnicodeDecodeError:
        text = None
    if text is None or "\0" in text:
        raise AccessorError(f"{path} is not text in UTF-8 or UTF-16. Save it as UTF-8.")
    if control := _CONTROL.search(text):
        line = text.count("\n", 0, control.start()) + 1
        raise AccessorError(
            f"Line {line} of {path} holds the control character {control[0]!r}. Remove it."
        )
    return text
