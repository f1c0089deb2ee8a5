"""Learns what a board is, by running a small program there, and so what to compile for."""

import json
import shlex
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from graph_examples.backends.base import Options
from graph_examples.backends.board.address import Address
from graph_examples.backends.cl.compiler import ClCompiler
from graph_examples.backends.cl.discovery import DeviceInfo, select
from graph_examples.backends.compiler import Architecture, Compiler
from graph_examples.backends.neon import NeonCompiler
from graph_examples.backends.neon.machine import machine_of
from graph_examples.bundle.building import probe_program
from graph_examples.bundle.toolchain import GLIBC, require_zig
from graph_examples.measure.machine import Record
from graph_examples.remote.connection import SHORT_SECONDS, Connection, LostError, Reply
from graph_examples.remote.workspace import Workspace
from graph_examples.support import cpu
from graph_examples.support.errors import TargetError

# A 32-bit shell on a 64-bit kernel says armv8l, and a static 64-bit program still runs there.
_ARCHITECTURES: dict[str, Architecture] = {
    "aarch64": "aarch64",
    "armv8l": "aarch64",
    "x86_64": "x86_64",
}
_CANNOT_EXECUTE, _NOT_FOUND, _KILLED = 126, 127, 128  # A shell's statuses.


@dataclass(frozen=True)
class Board:
    """A board as it was when it was first reached. Without `devices`, `why_no_cl` explains."""

    workspace: Workspace
    architecture: Architecture
    machine: Record
    cores: Sequence[cpu.Core]  # The fastest first.
    big_cores: Sequence[cpu.Core]
    cache_bytes: tuple[int, int]  # Of the first big core.
    features: frozenset[str]
    threads: int  # By default.
    devices: Sequence[DeviceInfo] = ()
    why_no_cl: str = ""

    @property
    def address(self) -> Address:
        return self.workspace.connection.address

    def cl_device(self, wanted: str | None) -> DeviceInfo:
        if not self.devices:
            raise TargetError(self.why_no_cl)
        if wanted and wanted.lower() == "gpu" and all(d.kind != "gpu" for d in self.devices):
            raise TargetError(f"OpenCL on {self.address} has no GPU. Install the board's libmali.")
        return select(self.devices, wanted)

    def compiler(self, target: str, options: Options) -> Compiler:
        """Make a target's compiler for this board."""
        if target == "neon":
            options = replace(options, threads=options.threads or self.threads)
            machine = machine_of(self.big_cores[0], self.features, *self.cache_bytes, options.isa)
            return NeonCompiler.for_machine(machine, options)
        info = self.cl_device(options.device)
        options = replace(options, device=str(info.index))
        return ClCompiler.probed(info, self.features, self.architecture, options)


def reach(address: Address, *, opencl: bool) -> Board:
    """Connect, and read the board's cores and, if asked, its OpenCL devices."""
    require_zig()
    workspace, name = Workspace.open(Connection(address))
    if name not in _ARCHITECTURES:
        raise TargetError(f"{address} is {name}, and a bundle needs aarch64 or x86-64 Linux.")
    found = _probe(workspace, _ARCHITECTURES[name], "neon")
    cores = {cpu.Core(c["index"], c["model"], c["max_khz"] or None): c for c in found["cores"]}
    big = [core for core, facts in cores.items() if facts["big"]]
    board = Board(
        workspace=workspace,
        architecture=_ARCHITECTURES[name],
        machine=found["machine"],
        cores=list(cores),
        big_cores=big,
        cache_bytes=(cores[big[0]]["l1_bytes"], cores[big[0]]["l2_bytes"]),
        features=frozenset(found["features"]),
        threads=found["threads"],
    )
    if not opencl:
        return board
    try:
        devices = _probe(workspace, board.architecture, "cl")["devices"]
    except LostError:
        raise
    except TargetError as error:
        return replace(board, why_no_cl=str(error))
    return replace(board, devices=[_device(index, one) for index, one in enumerate(devices)])


def run_program(
    workspace: Workspace, stage: str, words: Sequence[str], timeout: float | None
) -> dict[str, Any]:
    """Run a program of a staged folder, and return the JSON that it prints."""
    reply = workspace.connection.run(f"cd {shlex.quote(stage)} && {shlex.join(words)}", timeout)
    text = reply.output.decode(errors="replace").replace("\r", "")  # An old adb adds them.
    try:  # A login script or a driver may have printed before it.
        result: dict[str, Any] = json.JSONDecoder().raw_decode(text, text.index("{\n"))[0]
    except ValueError:
        raise TargetError(_explain(reply, workspace)) from None
    return result


def _probe(workspace: Workspace, architecture: Architecture, target: str) -> dict[str, Any]:
    with workspace.staged({"probe": [probe_program(architecture, target)]}) as stage:
        return run_program(workspace, stage, ["./probe"], SHORT_SECONDS)


def _explain(reply: Reply, workspace: Workspace) -> str:
    address = workspace.connection.address
    # A shell says of a program whose loader is missing that the program itself is.
    is_missing = reply.status == _NOT_FOUND or reply.complaint.endswith("No such file or directory")
    if is_missing or "GLIBC" in reply.errors:
        return (
            f"A program for cl needs glibc {GLIBC} or newer, which {address} lacks. Write a bundle "
            "with --target=cl, and build its sources with the board's SDK or Android's NDK: "
            "see its Makefile."
        )
    if reply.status == _CANNOT_EXECUTE:
        return (
            f"{address} will not start a program in {workspace.folder}: {reply.complaint}. "
            "End the address in a folder that is not mounted noexec."
        )
    if reply.status > _KILLED:
        return (
            f"The program on {address} was stopped by signal {reply.status - _KILLED}. "
            "Check the board's free memory and its driver."
        )
    return f"On {address}: {reply.complaint or f'the program ended with status {reply.status}'}."


def _device(index: int, found: dict[str, Any]) -> DeviceInfo:
    texts: dict[str, Any] = {
        key: found[key] or "" for key in ("name", "kind", "platform", "driver")
    }
    return DeviceInfo(
        index=index,
        compute_units=found["compute_units"],
        memory_bytes=int(found["memory_bytes"]),
        extensions=frozenset((found["extensions"] or "").split()),
        **texts,
    )
