"""Exchanges messages with a board's agent. `native/c/board/messages.h` has the same numbers."""

import socket
import struct
from collections.abc import Callable, Iterable
from concurrent.futures import Future
from contextlib import suppress
from enum import IntEnum
from queue import Empty, SimpleQueue
from threading import Thread
from typing import NamedTuple

from graph_examples.support.errors import BoardError

_BEAT_SECONDS = 2
_PIECE_BYTES = 2**18
_HEADER = struct.Struct("<IIQ")

Piece = bytes | bytearray | memoryview


class Request(IntEnum):
    """What the agent does. A list of words has a zero byte after each."""

    BEAT = 0  # Shows that the link is alive.
    DESCRIBE = 1  # Gives the board's JSON.
    LIST = 2  # Gives a word for each file: its age in seconds, its size and its name.
    STORE = 3  # Takes a name, of as many bytes as the number says, and a file's content.
    CHECKSUM = 4  # Takes a name.
    REMOVE = 5  # Takes names.
    START = 6  # Takes settings of the environment and a command. Gives the program's number.
    ASK = 7  # Passes any content to a program, and gives its next message.
    STOP = 8  # Ends a program, and frees its number.


class Outcome(IntEnum):
    """The kind of a reply. Any but the first has text for its content."""

    DONE = 0
    REFUSED = 1
    SPOILT = 2  # A program found that its data are not as they were written.
    WAITING = 3  # The program has said nothing for a while. Ask again.
    ENDED = 4  # The number is its status, and the text is the last that it printed.
    LOST = 5  # From a process that shares its link.


class Message(NamedTuple):
    kind: int
    number: int
    content: bytearray

    @property
    def text(self) -> str:
        return self.content.decode(errors="replace")


def words(texts: Iterable[str]) -> bytes:
    return b"".join(text.encode(errors="surrogateescape") + b"\0" for text in texts)


def send(stream: socket.socket, kind: int, number: int, *pieces: Piece) -> None:
    stream.sendall(_HEADER.pack(kind, number, sum(map(len, pieces))))
    for piece in (memoryview(piece) for piece in pieces):
        # A little at a time, so that the timeout catches a dead link and not a slow one.
        for start in range(0, len(piece), _PIECE_BYTES):
            stream.sendall(piece[start : start + _PIECE_BYTES])


def receive(stream: socket.socket) -> Message:
    kind, number, size = _HEADER.unpack(_read(stream, _HEADER.size))
    if kind > max(Request):
        raise ConnectionError("what came is no message")
    return Message(kind, number, _read(stream, size))


def _read(stream: socket.socket, size: int) -> bytearray:
    rest = memoryview(content := bytearray(size))
    while rest:
        if not (count := stream.recv_into(rest)):
            raise ConnectionError("the connection closed")
        rest = rest[count:]
    return content


class Link:
    """An open connection. A thread carries each exchange to its end, so Ctrl-C cannot tear one.

    `hang_up` is called once the link is lost. Given the cause, it returns the error's message.
    A stream that has a timeout is lost after that much silence.
    """

    def __init__(self, stream: socket.socket, hang_up: Callable[[str], str]) -> None:
        self.failure: str | None = None
        self._stream, self._hang_up = stream, hang_up
        self._calls: SimpleQueue[tuple[Future[Message], int, int, tuple[Piece, ...]]]
        self._calls = SimpleQueue()
        self._carrier = Thread(target=self._carry, daemon=True)
        self._carrier.start()

    def call(self, request: int, number: int = 0, *pieces: Piece) -> Message:
        if self.failure:
            raise BoardError(self.failure)
        reply = self.post(request, number, *pieces).result()
        if reply.kind == Outcome.LOST:
            raise BoardError(reply.text)
        return reply

    def post(self, request: int, number: int = 0, *pieces: Piece) -> Future[Message]:
        """Queue a request, and do not wait. A finalizer may do this."""
        reply: Future[Message] = Future()
        self._calls.put((reply, request, number, pieces))
        return reply

    def close(self) -> None:
        """End the agent and all its programs."""
        with suppress(OSError):
            self._stream.shutdown(socket.SHUT_RDWR)
        self.post(Request.BEAT).result()

    def _carry(self) -> None:
        while True:
            try:
                call = self._calls.get(timeout=None if self.failure else _BEAT_SECONDS)
            except Empty:
                call = None
            reply, request, number, pieces = call or (Future(), Request.BEAT, 0, ())
            reply.set_result(self._exchange(request, number, pieces))
            del call, reply, pieces  # They may be a model's weights.

    def _exchange(self, request: int, number: int, pieces: tuple[Piece, ...]) -> Message:
        if not self.failure:
            try:
                send(self._stream, request, number, *pieces)
                return receive(self._stream)
            except TimeoutError:
                cause = f"no answer within {self._stream.gettimeout():g} s"
            except (OSError, MemoryError, OverflowError):
                cause = "the connection closed"
            self._stream.close()
            self.failure = self._hang_up(cause)
        return Message(Outcome.LOST, 0, bytearray(self.failure.encode(errors="replace")))
