"""Keeps files on a board under their checksums, so that only what changed is copied again."""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from itertools import accumulate

import xxhash

from graph_examples.backends.board.connection import FULL_DISK_CURE, PROGRAM_SUFFIX
from graph_examples.backends.board.link import Link, Message, Outcome, Request, words
from graph_examples.backends.native.data_file import Content, DataFile
from graph_examples.backends.native.programs import agent_id
from graph_examples.support.errors import BoardError
from graph_examples.support.notices import progress
from graph_examples.support.tables import printable

MOST_KEPT_BYTES = 2**30  # Of files that the run at hand does not need.
_OURS = re.compile(r"[0-9a-f]{16}[-.\w]*|partial-[0-9a-f]+")
_ABANDONED_SECONDS = 3600


def data_name(file: DataFile) -> str:
    return f"{file.checksum:016x}-{sum(map(len, file.content))}"


def program_name(program: bytes) -> str:
    return f"{xxhash.xxh64_hexdigest(program)}-{len(program)}{PROGRAM_SUFFIX}"


@dataclass(frozen=True)
class Workspace:
    """Our folder on a board. It needs no links and no modes, so it may be on FAT."""

    link: Link
    folder: str
    url: str

    def supply(self, files: Mapping[str, Content]) -> None:
        """Make sure that these files are there, at the cost of those that were used longest ago."""
        kept = self._sizes()
        spare = [name for name in kept if name not in files and not name.startswith(agent_id())]
        totals = zip(spare, accumulate(kept[name] for name in spare), strict=True)
        self.remove([name for name, total in totals if total > MOST_KEPT_BYTES])
        missing = [name for name in files if name not in kept or self._is_spoilt_program(name)]
        for name in progress(missing, "Copying"):
            reply = self._store(name, files[name])
            if reply.kind != Outcome.DONE and spare:  # Our own older files may fill the disk.
                self.remove(spare)
                reply, spare = self._store(name, files[name]), []
            self._require(reply)

    def remove(self, names: Collection[str]) -> None:
        if names:
            self._require(self.link.call(Request.REMOVE, 0, words(names)))

    def usage(self) -> int:
        return sum(self._sizes().values())

    def clear(self) -> int:
        """Remove every file of ours, and return how many bytes they had."""
        self.remove(kept := self._sizes())
        return sum(kept.values())

    def _sizes(self) -> dict[str, int]:
        """List our files, the last used first. One that is being copied does not count yet."""
        listing = self._require(self.link.call(Request.LIST)).text
        rows = (line.split(" ", 2) for line in listing.split("\0")[:-1])
        return {
            name: int(size)
            for age, size, name in sorted(rows, key=lambda row: int(row[0]))
            if _OURS.fullmatch(name)
            and (not name.startswith("partial-") or int(age) > _ABANDONED_SECONDS)
        }

    def _is_spoilt_program(self, name: str) -> bool:
        """Data files carry a checksum that their program tests, but nothing else tests that one."""
        if not name.endswith(PROGRAM_SUFFIX):
            return False
        checksum = self.link.call(Request.CHECKSUM, 0, words([name])).content
        return not name.startswith(checksum[::-1].hex())

    def _store(self, name: str, content: Content) -> Message:
        return self.link.call(Request.STORE, len(name), name.encode(), *content)

    def _require(self, reply: Message) -> Message:
        if reply.kind != Outcome.DONE:
            place = f"{printable(self.folder)} on {self.url}"
            raise BoardError(f"Cannot write to {place}: {printable(reply.text)}. {FULL_DISK_CURE}")
        return reply
