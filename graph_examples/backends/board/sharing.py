"""Lets child processes use their parent's link, so that a whole sweep connects only once."""

import os
import socket
import struct
from collections.abc import Callable
from contextlib import suppress
from threading import Thread

from graph_examples.backends.board.link import Link, Outcome, Request, receive, send
from graph_examples.support.digest import digest
from graph_examples.support.errors import GraphExamplesError

_CREDENTIALS = struct.Struct("iII")


def borrow(url: str) -> Link | None:
    """Return a link through the parent process, if that has reached this board.

    It has no timeout: the parent has one, and may be long in passing a large file on.
    """
    stream = socket.socket(socket.AF_UNIX)
    if stream.connect_ex(_name(os.getppid(), url)) or _peer(stream) != (os.getppid(), os.geteuid()):
        stream.close()
        return None
    return Link(stream, lambda cause: f"Cannot reach {url} through the parent process: {cause}.")


def lend(url: str, connect: Callable[[], Link]) -> None:
    """Serve this user's processes from now on. `connect` gives the link, or a new one if lost."""
    listener = socket.socket(socket.AF_UNIX)
    try:
        listener.bind(_name(os.getpid(), url))
    except OSError:  # It is being served already.
        listener.close()
        return
    listener.listen()
    Thread(target=_accept, args=(listener, connect), daemon=True).start()


def _accept(listener: socket.socket, connect: Callable[[], Link]) -> None:
    while True:
        stream, _ = listener.accept()
        if _peer(stream)[1] == os.geteuid():
            Thread(target=_relay, args=(stream, connect), daemon=True).start()
        else:
            stream.close()


def _relay(stream: socket.socket, connect: Callable[[], Link]) -> None:
    """Carry a child's messages. Its programs end with it, however it ends."""
    link, programs = None, set[int]()
    with stream, suppress(OSError):
        while True:
            request = receive(stream)
            try:
                link = link or connect()
                reply = link.call(*request)
            except GraphExamplesError as error:
                send(stream, Outcome.LOST, 0, str(error).encode(errors="replace"))
                continue
            if (request.kind, reply.kind) == (Request.START, Outcome.DONE):
                programs.add(reply.number)
            elif request.kind == Request.STOP:
                programs.discard(request.number)
            send(stream, *reply)
    while link and programs:
        link.post(Request.STOP, programs.pop())


def _name(process: int, url: str) -> str:
    """Name an abstract socket, which leaves no file behind."""
    return f"\0graph_examples/{process}/{digest(url)}"


def _peer(stream: socket.socket) -> tuple[int, int]:
    """Return the process and the user at the other end."""
    credentials = stream.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, _CREDENTIALS.size)
    process, user, _ = _CREDENTIALS.unpack(credentials)
    return process, user
