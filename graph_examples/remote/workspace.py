"""Keeps files on a board under their digests, so that only what changed is copied again."""

import os
import re
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from itertools import accumulate
from pathlib import Path
from shlex import quote

from graph_examples.bundle.data_file import Content
from graph_examples.remote.connection import Connection, LostError, Reply
from graph_examples.support.digest import digest
from graph_examples.support.errors import TargetError
from graph_examples.support.notices import progress

MOST_KEPT_BYTES = 2**30  # Of files that the run at hand does not need.
_NAME = "graph_examples_remote"
_USUAL_PARENTS = {"ssh": '"${XDG_CACHE_HOME:-$HOME/.cache}"', "adb": "/data/local/tmp"}
_KEPT = re.compile(r"[0-9a-f]{32}-([0-9]+)")  # A file's digest and its size.
_CURE = "Free some space, or end the address in another folder, as in ssh://HOST/mnt/usb."


@dataclass(frozen=True)
class Workspace:
    """A folder of ours on a board. Nothing outside it is written."""

    connection: Connection
    folder: str

    @staticmethod
    def open(connection: Connection) -> tuple["Workspace", str]:
        """Make the folder. Also returns the board's architecture, which comes in the same reply."""
        address = connection.address
        parent = quote(address.folder) if address.folder else _USUAL_PARENTS[address.program]
        reply = connection.run(
            f"umask 077 && mkdir -p {parent}/{_NAME} && cd {parent}/{_NAME} && "
            # What a lost connection has left.
            "{ find . -name 'partial-*' -prune -mmin +720 -exec rm -rf {} + 2>/dev/null; "
            "uname -m && pwd; }"
        )
        if reply.status:
            raise TargetError(f"Cannot make a folder on {address}: {reply.complaint}. {_CURE}")
        architecture, folder = reply.output.decode(errors="replace").strip().splitlines()[-2:]
        return Workspace(connection, folder), architecture

    @contextmanager
    def staged(self, files: Mapping[str, Content]) -> Iterator[str]:
        """Yield the path of a new folder that has these files, and remove it afterwards."""
        names = {path: _kept_name(content) for path, content in files.items()}
        self._supply({names[path]: content for path, content in files.items()})
        stage = _partial_name()
        links = (f"ln -s ../{name} {stage}/{quote(path)}" for path, name in names.items())
        try:
            self._change(
                " && ".join([f"touch {' '.join(names.values())}", f"mkdir {stage}", *links])
            )
            yield f"{self.folder}/{stage}"
        finally:
            with suppress(LostError):
                self._run(f"rm -rf {stage}")

    def clear(self) -> int:
        """Remove every file that is kept, and return how many bytes they had."""
        self._remove(kept := self._kept())
        return sum(map(_size, kept))

    def usage(self) -> int:
        return sum(map(_size, self._kept()))

    def _supply(self, files: Mapping[str, Content]) -> None:
        kept = self._kept()
        spare = [name for name in kept if name not in files]
        totals = zip(spare, accumulate(map(_size, spare)), strict=True)
        self._remove([name for name, total in totals if total > MOST_KEPT_BYTES])
        for name in progress([name for name in files if name not in kept], "Copying"):
            with tempfile.NamedTemporaryFile(prefix="graph-examples-") as file:
                file.writelines(files[name])
                file.flush()
                reply = self._copy(Path(file.name), name)
                if reply.status and spare:  # Our own older files may be what fills the disk.
                    self._remove(spare)
                    reply, spare = self._copy(Path(file.name), name), []
            self._require(reply)

    def _copy(self, file: Path, name: str) -> Reply:
        partial = _partial_name()
        reply = self.connection.send(file, f"{self.folder}/{partial}")
        if reply.status:
            self._run(f"rm -f {partial}")
            return reply
        # A link that breaks looks like the file's end, so only a second command makes it count.
        return self._run(f"chmod 700 {partial} && mv -f {partial} {name}")

    def _kept(self) -> list[str]:
        """List the files, the last used first."""
        return [*filter(_KEPT.fullmatch, self._run("ls -t").output.decode("latin-1").split())]

    def _remove(self, names: Sequence[str]) -> None:
        if names:
            self._run(f"rm -f {' '.join(names)}")

    def _change(self, script: str) -> None:
        self._require(self._run(script))

    def _run(self, script: str) -> Reply:
        return self.connection.run(f"cd {quote(self.folder)} && {script}")

    def _require(self, reply: Reply) -> None:
        if reply.status:
            place = f"{self.folder} on {self.connection.address}"
            raise TargetError(f"Cannot write to {place}: {reply.complaint}. {_CURE}")


def _kept_name(content: Content) -> str:
    return f"{digest(*content)}-{sum(map(len, content))}"


def _size(name: str) -> int:
    return int(name.partition("-")[2])


def _partial_name() -> str:
    return f"partial-{os.urandom(8).hex()}"
