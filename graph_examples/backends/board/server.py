"""A running `native/c/board/server.c` on a board."""

import os
import weakref
from collections.abc import Sequence
from concurrent.futures import Future

from graph_examples.backends.board.connection import CANNOT_EXECUTE, NOEXEC_CURE, last_line
from graph_examples.backends.board.link import Link, Message, Outcome, Piece, Request, words
from graph_examples.backends.board.workspace import Workspace, data_name, program_name
from graph_examples.backends.native.data_file import DataFile
from graph_examples.backends.native.toolchain import GLIBC
from graph_examples.support.errors import BoardError, TargetError
from graph_examples.support.notices import warn
from graph_examples.support.tables import printable

# A command over ssh or adb reads no profile, so these are passed on from this machine.
_PASSED_VARIABLES = ("GRAPH_EXAMPLES_CL_LIBRARY", "RUSTICL_ENABLE")
_NOT_FOUND, _KILLED = 127, 128  # A shell's statuses.


def passed_environment() -> tuple[str, ...]:
    return tuple(f"{name}={os.environ[name]}" for name in _PASSED_VARIABLES if os.environ.get(name))


class Server:
    """Copies a program and its data if need be, and starts it. `greeting` is its first message."""

    def __init__(
        self, workspace: Workspace, program: bytes, data: Sequence[DataFile], *arguments: str
    ) -> None:
        self._workspace, self._link = workspace, workspace.link
        name, files = program_name(program), {data_name(file): file.content for file in data}
        command = [*passed_environment(), name, *map(data_name, data), *arguments]
        workspace.supply({name: [program], **files})
        if (reply := self._start(command)).kind == Outcome.SPOILT:
            warn(f"A file has changed on {workspace.url}. If this repeats, check its storage.")
            self.close()
            workspace.remove(files)
            workspace.supply({name: [program], **files})
            reply = self._start(command)
        self.greeting = self._content(reply)

    def ask(self, *pieces: Piece) -> bytearray:
        """Send a request, if there are any pieces, and wait for the program's next message."""
        return self._content(self._wait(*pieces))

    def close(self) -> None:
        if stopping := self._stop():
            stopping.result()

    def _start(self, command: list[str]) -> Message:
        reply = self._link.call(Request.START, 0, words(command))
        if reply.kind != Outcome.DONE:
            raise BoardError(
                f"{self._workspace.url} cannot start another program: {printable(reply.text)}. "
                "Close some sessions, or free some of its memory."
            )
        self._number = reply.number
        self._stop = weakref.finalize(self, _stop, self._link, reply.number, os.getpid())
        return self._wait()

    def _wait(self, *pieces: Piece) -> Message:
        while (
            reply := self._link.call(Request.ASK, self._number, *pieces)
        ).kind == Outcome.WAITING:
            pieces = ()
        return reply

    def _content(self, reply: Message) -> bytearray:
        if reply.kind == Outcome.DONE:
            return reply.content
        self.close()
        url, said = self._workspace.url, last_line(reply.text)
        if reply.kind == Outcome.SPOILT:
            raise BoardError(f"Files change as they are copied to {url}. Check its storage.")
        if reply.kind != Outcome.ENDED:
            raise TargetError(f"On {url}: {said}.")
        # Of a program whose loader is missing, the kernel says that the program itself is.
        if reply.number == _NOT_FOUND or "GLIBC" in reply.text:
            raise TargetError(
                f"A program for cl needs glibc {GLIBC} or newer, which {url} lacks. Write a bundle "
                "with --target=cl, and build its sources with the board's SDK or Android's NDK: "
                "see its Makefile."
            )
        if reply.number == CANNOT_EXECUTE:
            raise BoardError(f"{url} will not start a program: {said}. {NOEXEC_CURE}")
        is_killed = reply.number > _KILLED
        end = f"signal {reply.number - _KILLED}" if is_killed else f"status {reply.number}"
        raise TargetError(
            f"The program on {url} ended with {end}{f' ({said})' if said else ''}. "
            "Check the board's free memory and its driver."
        )


def _stop(link: Link, number: int, process: int) -> Future[Message] | None:
    """A forked process has neither the link's thread nor a claim on the program."""
    return link.post(Request.STOP, number) if os.getpid() == process else None
