"""The `doctor` command. Drivers load only in child processes, since a bad one may crash or hang."""

import os
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from graph_examples.backends import TARGETS
from graph_examples.backends.base import remote_option
from graph_examples.backends.cl.discovery import (
    DeviceInfo,
    Finding,
    by_preference,
    diagnose,
    explain,
    list_devices,
)
from graph_examples.backends.compiler import COMPILED_TARGETS
from graph_examples.cli.doctor_text import (
    Part,
    Verdict,
    describe_device,
    describe_processor,
    describe_size,
    describe_targets,
    status_of,
)
from graph_examples.cli.parser import Command, Invocation, version
from graph_examples.measure import machine
from graph_examples.measure.checkup import check_target
from graph_examples.measure.isolation import Failure, call_isolated
from graph_examples.support import cache, cpu
from graph_examples.support.errors import InputError
from graph_examples.support.limits import available_memory
from graph_examples.support.options import option
from graph_examples.support.tables import printable

if TYPE_CHECKING:
    from graph_examples.backends.board.machine import Board, OpenCl

_SECONDS = 120
_BOARD_SECONDS = 300  # The first program for an architecture waits for its C library.


@dataclass(frozen=True)
class DoctorRequest:
    clear_caches: bool = option(
        False, "delete compiled code, packed weights and calibrations, and check nothing"
    )
    remote: str | None = remote_option()
    root: Path = Path("/")  # Where the board's files are read from.


def run(request: DoctorRequest, invocation: Invocation) -> int:
    board = None
    if request.remote:
        from graph_examples.backends.board.machine import reach

        board = reach(request.remote)
    if request.clear_caches:
        invocation.json.write({"cache": _clear_board(board) if board else _clear_caches()})
        return 0
    print(version())
    result = _examine_board(board) if board else _examine(request.root)
    # A processor's driver that cannot build does no harm beside a device that works.
    devices = [
        d for d in result["opencl"]["devices"] if (d["kind"], d["status"]) != ("cpu", "error")
    ]
    outcomes = [*result["targets"].values(), result["opencl"], *devices]
    passed = all(outcome["status"] in ("ok", "unavailable") for outcome in outcomes)
    ready = [name for name, outcome in result["targets"].items() if outcome["status"] == "ok"]
    trouble = "" if passed else " Something is broken."
    print(f"\nReady: {', '.join(ready) or 'no target'}.{trouble}")
    invocation.json.write(result | {"passed": passed})
    return 0 if passed else 1


DOCTOR = Command(DoctorRequest(), run)


def _examine(root: Path) -> Part:
    record, cores = machine.record(root=root), cpu.cores(root)
    big, memory = cpu.big_cores(cores), available_memory(root)
    result: Part = {"machine": describe_processor(record, cores, big, cpu.features(), memory)}
    print("\nOpenCL", flush=True)
    devices, _ = call_isolated(_devices, timeout=_SECONDS)
    result |= _check_all(TARGETS, devices, diagnose(root, os.environ), explain())
    return result | {"cache": _cache()}


def _examine_board(board: "Board") -> Part:
    processor = describe_processor(board.record(), board.cores, board.big_cores, board.features)
    print("\nOpenCL", flush=True)
    opencl, _ = call_isolated(_board_opencl, board.url, timeout=_BOARD_SECONDS)
    devices, advice = (opencl, "") if isinstance(opencl, Failure) else opencl
    lacks_gpu = isinstance(devices, list) and all(device.kind != "gpu" for device in devices)
    needs_advice = lacks_gpu and processor["mali"]
    findings = [Finding("OpenCL does not offer the board's Mali.", advice)] if needs_advice else []
    checked = _check_all(COMPILED_TARGETS, devices, findings, advice, board.url)
    folder, size = board.workspace.folder, board.workspace.usage()
    print(f"\nCaches\n  {printable(folder)}: {describe_size(size)}")
    kept = {"folder": folder, "bytes": {"bundles": size}, "writable": True}
    return {"machine": processor, **checked, "cache": kept}


def _check_all(
    targets: Sequence[str],
    answer: list[DeviceInfo] | Failure,
    findings: Sequence[Finding],
    advice: str,
    remote: str | None = None,
) -> Part:
    """Check each of OpenCL's devices, and then each target."""
    devices = [] if isinstance(answer, Failure) else answer
    verdicts = {
        device: describe_device(device, partial(_check, remote, "cl")) for device in devices
    }
    outcome: Part = {"status": "ok", "reason": None}
    if isinstance(answer, Failure):
        print(f"  Cannot list the devices. {answer.reason}")
        # An error is one that we foresaw, such as a missing pyopencl, and no broken driver.
        outcome = asdict(
            replace(answer, status="unavailable") if answer.status == "error" else answer
        )
    elif not any(device.kind == "gpu" for device in devices):
        print("  No GPU was found." if devices else "  No platform has a device.")
    for finding in findings:
        print(f"  Cause: {finding.cause}\n  Cure:  {finding.cure}")
    outcome["devices"] = [
        asdict(device) | {"extensions": sorted(device.extensions)} | status_of(verdict)
        for device, verdict in verdicts.items()
    ]
    outcome["findings"] = [asdict(finding) for finding in findings]
    # A run passes over a device that reports an error, but not one that crashes or is wrong.
    ordered = [verdicts[device] for device in by_preference(devices)]
    absent = Failure("unavailable", outcome["reason"] or f"OpenCL has no device. {advice}")
    of_cl = min(ordered, key=lambda v: status_of(v)["status"] == "error", default=absent)
    checked = describe_targets(
        targets, lambda name: of_cl if name == "cl" else _check(remote, name)
    )
    return {"opencl": outcome, "targets": checked}


def _check(remote: str | None, target: str, device: str | None = None) -> Verdict:
    seconds = _BOARD_SECONDS if remote else _SECONDS
    return call_isolated(check_target, target, device, remote, timeout=seconds)[0]


def _board_opencl(url: str) -> "OpenCl":
    from graph_examples.backends.board.machine import reach

    return reach(url).opencl()


def _devices() -> list[DeviceInfo]:
    """List the devices without pyopencl's handles, which cannot leave their process."""
    return [replace(device, handle=None) for device in list_devices()]


def _cache() -> Part:
    folder, usage = cache.folder(), cache.usage()
    used, most = map(describe_size, (sum(usage.values()), cache.MAX_CACHE_BYTES))
    print(f"\nCaches\n  {folder}: {used} of {most}")
    for kind, size in sorted(usage.items()):
        print(f"    {kind}: {describe_size(size)}")
    nearest = next(path for path in (folder, *folder.parents) if os.path.exists(path))
    writable = nearest.is_dir() and os.access(nearest, os.W_OK)
    if not writable:
        print(f"  Cause: {nearest} is no writable folder, so every run compiles again.")
        print("  Cure:  Point XDG_CACHE_HOME at a writable folder.")
    return {"folder": str(folder), "bytes": usage, "writable": writable}


def _clear_caches() -> Part:
    size = sum(cache.usage().values())
    cache.clear()
    if cache.usage():
        raise InputError(f"Cannot empty {cache.folder()}. Check who owns it, or delete it by hand.")
    print(f"Cleared {describe_size(size)} from {cache.folder()}")
    return {"folder": str(cache.folder()), "cleared_bytes": size}


def _clear_board(board: "Board") -> Part:
    folder, size = board.workspace.folder, board.workspace.clear()
    print(f"Cleared {describe_size(size)} from {printable(folder)} on {board.url}")
    return {"folder": folder, "cleared_bytes": size}
