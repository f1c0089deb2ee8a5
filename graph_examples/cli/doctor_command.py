"""The `doctor` command. Drivers load only in child processes, since a bad one may crash or hang."""

import os
from collections import Counter
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from graph_examples.backends import TARGETS
from graph_examples.backends.base import Device
from graph_examples.backends.cl.discovery import (
    DeviceInfo,
    by_preference,
    diagnose,
    explain,
    list_devices,
)
from graph_examples.cli.parser import Command, Invocation, version
from graph_examples.measure import machine
from graph_examples.measure.checkup import check_target
from graph_examples.measure.isolation import Failure, call_isolated
from graph_examples.support import cache, cpu
from graph_examples.support.errors import InputError
from graph_examples.support.limits import available_memory, megabytes
from graph_examples.support.options import option

Part = dict[str, Any]
Verdict = Device | Failure

_SECONDS = 120
# Those that decide which kernels can run.
_ARM_FEATURES = ("asimd", "asimdhp", "asimddp", "i8mm")
_X86_FEATURES = ("avx2", "fma", "f16c", "avx_vnni", "avx512f", "avx512_vnni")


@dataclass(frozen=True)
class DoctorRequest:
    clear_caches: bool = option(
        False, "delete compiled code, packed weights and calibrations, and check nothing"
    )
    root: Path = Path("/")  # Where the board's files are read from.


def run(request: DoctorRequest, invocation: Invocation) -> int:
    if request.clear_caches:
        invocation.json.write({"cache": _clear_caches()})
        return 0
    root = request.root
    print(version())
    result: Part = {"machine": _processor(root)}
    result["opencl"], of_cl = _opencl(root)
    result["targets"], result["cache"] = _targets(of_cl), _cache()
    # A processor's driver that cannot build does no harm beside a device that works.
    devices = [
        d for d in result["opencl"]["devices"] if (d["kind"], d["status"]) != ("cpu", "error")
    ]
    outcomes = [*result["targets"].values(), result["opencl"], *devices]
    passed = all(outcome["status"] in ("ok", "unavailable") for outcome in outcomes)
    ready = [name for name, outcome in result["targets"].items() if outcome["status"] == "ok"]
    print(f"\nReady: {', '.join(ready) or 'no target'}." + " Something is broken." * (not passed))
    invocation.json.write(result | {"passed": passed})
    return 0 if passed else 1


COMMAND = Command(DoctorRequest(), run)


def _processor(root: Path) -> Part:
    record, cores = machine.record(root=root), cpu.cores(root)
    big = cpu.big_cores(cores)
    clusters = Counter((core.model, core.max_khz, core in big) for core in cores)
    wanted = _ARM_FEATURES if cpu.is_arm() else _X86_FEATURES
    features = {name: name in cpu.features() for name in wanted}
    print(f"\nProcessor\n  {machine.format_record(record)}")
    for (model, khz, is_big), count in clusters.items():
        clock = f" at up to {khz / 1e3:.0f} MHz" if khz else ""
        print(f"  Cluster: {count} x {model}{clock}, {'used' if is_big else 'unused'} by default")
    if record["cores_available"] < len(cores):
        print(f"  Quota: a cgroup allows the time of {record['cores_available']} core(s)")
    for title, present in (("Features", True), ("Lacks", False)):
        if names := [name for name, has in features.items() if has == present]:
            print(f"  {title}: {' '.join(names)}")
    if (memory := available_memory(root)) is not None:
        print(f"  Memory available: {megabytes(memory)}")
    doubts = machine.doubts(record, [])
    for doubt in doubts:
        print(f"  For timing: {doubt}")
    return record | {
        "clusters": [
            {"model": model, "cores": count, "max_khz": khz, "big": is_big}
            for (model, khz, is_big), count in clusters.items()
        ],
        "features": features,
        "warnings": doubts,
    }


def _opencl(root: Path) -> tuple[Part, Verdict]:
    """Check each device. Also returns the verdict on the one that `--target=cl` would use."""
    print("\nOpenCL", flush=True)
    answer, _ = call_isolated(_devices, timeout=_SECONDS)
    devices = [] if isinstance(answer, Failure) else answer
    verdicts = {device: _judge(device) for device in devices}
    outcome: Part = {"status": "ok", "reason": None}
    if isinstance(answer, Failure):
        print(f"  Cannot list the devices. {answer.reason}")
        # An error is one that we foresaw, such as a missing pyopencl, and no broken driver.
        outcome = asdict(
            replace(answer, status="unavailable") if answer.status == "error" else answer
        )
    elif not any(device.kind == "gpu" for device in devices):
        print("  No GPU was found." if devices else "  No platform has a device.")
    findings = diagnose(root, os.environ)
    for finding in findings:
        print(f"  Cause: {finding.cause}\n  Cure:  {finding.cure}")
    outcome["devices"] = [
        asdict(device) | {"extensions": sorted(device.extensions)} | _status(verdict)
        for device, verdict in verdicts.items()
    ]
    outcome["findings"] = [asdict(finding) for finding in findings]
    # A run passes over a device that reports an error, but not one that crashes or is wrong.
    ordered = [verdicts[device] for device in by_preference(devices)]
    absent = Failure("unavailable", outcome["reason"] or f"OpenCL has no device. {explain()}")
    return outcome, min(ordered, key=lambda v: _status(v)["status"] == "error", default=absent)


def _judge(device: DeviceInfo) -> Verdict:
    kind = "GPU" if device.kind == "gpu" else "not a GPU"
    print(
        f"  Device {device.index}: {device.name} ({kind})\n"
        f"    {device.driver}, {device.compute_units} compute unit(s), "
        f"{megabytes(device.memory_bytes)}, "
        f"{'with' if 'cl_khr_fp16' in device.extensions else 'no'} cl_khr_fp16",
        flush=True,
    )
    verdict, _ = call_isolated(check_target, "cl", str(device.index), timeout=_SECONDS)
    status, reason = _status(verdict).values()
    print(f"    {status}: {reason or 'It builds a small convolution, and gets the right answer.'}")
    return verdict


def _status(verdict: Verdict) -> Part:
    if isinstance(verdict, Failure):
        return {"status": verdict.status, "reason": verdict.reason}
    return {"status": "ok", "reason": None}


def _devices() -> list[DeviceInfo]:
    """List the devices without pyopencl's handles, which cannot leave their process."""
    return [replace(device, handle=None) for device in list_devices()]


def _targets(of_cl: Verdict) -> Part:
    print("\nTargets, each checked on a small convolution", flush=True)
    outcomes: Part = {}
    for target in TARGETS:
        answer = (
            of_cl if target == "cl" else call_isolated(check_target, target, timeout=_SECONDS)[0]
        )
        if isinstance(answer, Failure):
            text = answer.reason
            outcomes[target] = asdict(answer) | {"device": None}
        else:
            text = ", ".join(filter(None, (answer.name, answer.driver)))
            outcomes[target] = {"status": "ok", "reason": None, "device": asdict(answer)}
        print(f"  {target:<6} {outcomes[target]['status']:<12} {text}", flush=True)
    return outcomes


def _cache() -> Part:
    folder, usage = cache.folder(), cache.usage()
    print(f"\nCaches\n  {folder}: {_size(sum(usage.values()))} of {_size(cache.MAX_CACHE_BYTES)}")
    for kind, size in sorted(usage.items()):
        print(f"    {kind}: {_size(size)}")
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
    print(f"Cleared {_size(size)} from {cache.folder()}")
    return {"folder": str(cache.folder()), "cleared_bytes": size}


def _size(count: int) -> str:
    return megabytes(count) if count >= 10**6 else f"{count / 1e3:.0f} kB"
