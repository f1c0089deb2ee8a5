"""Carries commands and files to a board, through the system's own `ssh` or `adb`."""

import os
import shlex
import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from threading import Event, Thread
from typing import IO

from graph_examples.backends.board.address import Address
from graph_examples.support.errors import TargetError
from graph_examples.support.tables import printable

SHORT_SECONDS = 120  # For a command that only looks or tidies.
_BEAT_SECONDS = 2
_STATUS = b"\n@status "
_SSH_OPTIONS = ("ConnectTimeout=15", "ServerAliveInterval=5", "ServerAliveCountMax=4")
_PACKAGES = {"ssh": "openssh-client", "adb": "adb"}


class LostError(TargetError):
    """A board cannot be reached, or no longer answers."""


@dataclass(frozen=True)
class Reply:
    """What a script did on the board."""

    status: int
    output: bytes
    errors: str

    @property
    def complaint(self) -> str:
        """Its last words. An old adb mixes both streams."""
        return _last_line(self.errors or self.output.decode(errors="replace"))


@dataclass(frozen=True)
class Connection:
    """Runs scripts in a board's `sh`. Their authors quote every name in them."""

    address: Address

    def run(self, script: str, timeout: float | None = SHORT_SECONDS) -> Reply:
        """Run a script. A tethered program in it ends when this process or the link does."""
        with _heartbeat() as beats:
            return self._shell(script, beats, timeout)

    def send(self, file: Path, path: str) -> Reply:
        """Copy a file to the board."""
        if self.address.program == "adb":
            return self._transfer("push", str(file), path)
        with open(file, "rb") as content:
            return self._shell(f"cat >{shlex.quote(path)}", content, None)

    def fetch(self, path: str) -> Reply:
        """Read a file of the board into the reply's output."""
        if self.address.program == "ssh":
            return self.run(f"cat {shlex.quote(path)}", None)
        with tempfile.TemporaryDirectory(prefix="graph-examples-") as folder:
            reply = self._transfer("pull", path, str(copy := Path(folder, "copy")))
            return reply if reply.status else Reply(0, copy.read_bytes(), "")

    def _shell(self, script: str, stdin: IO[bytes], timeout: float | None) -> Reply:
        # The status comes in the output: an old adb passes none on, and ssh has its own 255.
        command = shlex.join(["sh", "-c", f'({script}); status=$?; echo; echo "@status $status"'])
        if self.address.program == "adb":
            words = ["-s", self.address.name, "shell", command]
        else:
            words = ["-T", *(f"-o{setting}" for setting in _SSH_OPTIONS)]
            words += ["-p", self.address.port] if self.address.port else []
            words += ["--", self.address.name, command]
        reply = self._start(words, stdin, timeout)
        output, found, status = reply.output.rpartition(_STATUS)
        if not found or not status.strip().isdigit():
            raise self._lost(_last_line(reply.errors) or "the connection closed")
        return Reply(int(status), output, reply.errors)

    def _transfer(self, *words: str) -> Reply:
        reply = self._start(["-s", self.address.name, *words], subprocess.DEVNULL, None)
        if reply.status:
            self.run("true")  # Raises if the cause is the link, and not the file.
        return reply

    def _start(self, words: list[str], stdin: IO[bytes] | int, timeout: float | None) -> Reply:
        name = self.address.program
        if not (program := shutil.which(name)):
            raise TargetError(f"There is no {name} here. Install it: apt install {_PACKAGES[name]}")
        try:
            done = subprocess.run(
                [program, *words], stdin=stdin, capture_output=True, timeout=timeout
            )
        except subprocess.TimeoutExpired:
            raise self._lost(f"no answer within {timeout:g} s") from None
        return Reply(done.returncode, done.stdout, done.stderr.decode(errors="replace").strip())

    def _lost(self, cause: str) -> LostError:
        check = "adb devices" if self.address.program == "adb" else "ssh with no command"
        return LostError(
            f"Cannot reach {self.address}: {cause}. Check the board and the link with {check}."
        )


@contextmanager
def _heartbeat() -> Iterator[IO[bytes]]:
    """Yield a pipe that gets a byte every few seconds, and that closes with this process."""
    reading, writing = os.pipe()
    os.set_blocking(writing, False)
    stop = Event()

    def beat() -> None:
        while not stop.wait(_BEAT_SECONDS):
            with suppress(BlockingIOError):
                os.write(writing, b"\n")

    (heart := Thread(target=beat, daemon=True)).start()
    with open(reading, "rb") as beats, open(writing, "wb"):
        try:
            yield beats
        finally:
            stop.set()
            heart.join()


def _last_line(text: str) -> str:
    line = text.strip().rpartition("\n")[2].strip()
    return printable(line.removeprefix("ERROR: ")[:600].rstrip("."))
