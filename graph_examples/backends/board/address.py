"""Where a board is."""

import re
from dataclasses import dataclass

_FOLDER = r"(?P<folder>/[^\0\n]+)?/?"
# No name starts with a dash, so none can be taken for a flag of ssh or adb.
_FORMS = {
    "ssh": r"(?P<name>(\w[\w.@+-]*@)?(\w[\w.-]*|\[[0-9a-fA-F:.]+(%\w+)?\]))(:(?P<port>\d{1,5}))?",
    "adb": r"(?P<name>\w[\w.:-]*)",
}


@dataclass(frozen=True)
class Address:
    """`name` is ssh's [user@]host or adb's serial. `folder` replaces the usual one on the board."""

    text: str
    program: str
    name: str
    port: str | None = None
    folder: str | None = None

    def __str__(self) -> str:
        return self.text


def parse_address(text: str) -> Address:
    program, _, rest = text.partition("://")
    form = _FORMS.get(program.lower())
    match = re.fullmatch(form + _FOLDER, rest, re.ASCII) if form else None
    if not match or not 0 < int(match.groupdict().get("port") or 22) < 2**16:
        raise ValueError(f"'{text}' is neither ssh://[USER@]HOST[:PORT] nor adb://SERIAL")
    parts = match.groupdict()
    name = re.sub(r"[][]", "", parts["name"])
    return Address(text, program.lower(), name, parts.get("port"), parts["folder"])
