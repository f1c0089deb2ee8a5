"""Reaches a board, and learns its cores, its sensors and its OpenCL devices."""

import atexit
import json
import os
import threading
from contextlib import closing
from typing import Any, NamedTuple

from graph_examples.backends.board import sharing
from graph_examples.backends.board.address import parse_address
from graph_examples.backends.board.connection import ARCHITECTURES, dial
from graph_examples.backends.board.link import Link, Request
from graph_examples.backends.board.server import Server, passed_environment
from graph_examples.backends.board.workspace import Workspace
from graph_examples.backends.cl.discovery import DeviceInfo
from graph_examples.backends.native.programs import server_program
from graph_examples.backends.native.toolchain import require_zig
from graph_examples.support import cpu


class OpenCl(NamedTuple):
    """A board's devices. `advice` says how it might get a GPU among them."""

    devices: list[DeviceInfo]
    advice: str


class Board:
    """A board at the end of an open link."""

    def __init__(self, url: str, link: Link) -> None:
        self.url, self.link = url, link
        found = self._describe()
        self.workspace = Workspace(link, found["folder"], url)
        self.architecture = ARCHITECTURES[found["machine"]["architecture"]]
        self.identity = repr([url, found["machine"]["board"], *found["identity"]])
        self.features = frozenset(found["features"])
        self.default_threads: int = found["threads"]
        cores = {cpu.Core(c["index"], c["model"], c["max_khz"] or None): c for c in found["cores"]}
        self.cores = list(cores)  # The fastest first.
        self.big_cores = [core for core, facts in cores.items() if facts["big"]]
        self.caches = {
            core: cpu.Caches(*(facts[name] for name in cpu.Caches._fields))
            for core, facts in cores.items()
        }
        self._opencl: dict[object, OpenCl] = {}

    def record(self) -> dict[str, Any]:
        """Describe the board as it is now, with the keys of `measure.machine.record`."""
        record: dict[str, Any] = self._describe()["machine"]
        return record

    def opencl(self, threads: int = 0) -> OpenCl:
        """List the devices, of which PoCL's has `threads`. It is an error if there is none."""
        if (key := (threads, passed_environment())) not in self._opencl:
            program = server_program(self.architecture, "cl")
            with closing(Server(self.workspace, program, [], "--devices", str(threads))) as server:
                found = json.loads(server.greeting)
            devices = [_device(index, one) for index, one in enumerate(found["devices"])]
            self._opencl[key] = OpenCl(devices, found["advice"])
        return self._opencl[key]

    def _describe(self) -> Any:
        return json.loads(self.link.call(Request.DESCRIBE).content)


_boards: dict[str, Board] = {}
_reaching = threading.Lock()
os.register_at_fork(after_in_child=_boards.clear)  # A link's thread stays in the parent.


def reach(url: str) -> Board:
    """Return a board. Its link serves this whole process and its children, until it is lost."""
    with _reaching:
        if url not in _boards or _boards[url].link.failure:
            require_zig()
            _boards[url] = Board(url, sharing.borrow(url) or dial(parse_address(url)))
            sharing.lend(url, lambda: reach(url).link)
        return _boards[url]


@atexit.register
def disconnect() -> None:
    """Close every link, which ends all our programs on the boards."""
    while _boards:
        _boards.popitem()[1].link.close()


def _device(index: int, found: dict[str, Any]) -> DeviceInfo:
    texts: dict[str, Any] = {
        key: (found[key] or "").strip() for key in ("name", "kind", "platform", "driver", "version")
    }
    texts["driver"] = f"{texts['platform']} {texts['driver']}"
    return DeviceInfo(
        index=index,
        compute_units=found["compute_units"],
        memory_bytes=int(found["memory_bytes"]),
        image_side=int(found["image_side"]),
        extensions=frozenset((found["extensions"] or "").split()),
        settings=f"{found['settings']} {found['platform_version']}",
        **texts,
    )
