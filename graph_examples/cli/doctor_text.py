"""Prints the parts of `doctor` that this machine and a board share. Each also returns its JSON."""

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import asdict
from typing import Any

from graph_examples.backends.base import Device
from graph_examples.backends.cl.discovery import DeviceInfo
from graph_examples.measure import machine
from graph_examples.measure.isolation import Failure
from graph_examples.support import cpu
from graph_examples.support.limits import megabytes
from graph_examples.support.tables import printable

Part = dict[str, Any]
Verdict = Device | Failure

# Those that decide which kernels can run.
_ARM_FEATURES = ("asimd", "asimdhp", "asimddp", "i8mm")
_X86_FEATURES = ("avx2", "fma", "f16c", "avx_vnni", "avx512f", "avx512_vnni")


def describe_processor(
    record: machine.Record,
    cores: Sequence[cpu.Core],
    big: Sequence[cpu.Core],
    present: Collection[str],
    memory: int | None = None,
) -> Part:
    clusters = Counter((core.model, core.max_khz, core in big) for core in cores)
    wanted = _ARM_FEATURES if "asimd" in present else _X86_FEATURES
    features = {name: name in present for name in wanted}
    print(f"\nProcessor\n  {printable(machine.format_record(record))}")
    for (model, khz, is_big), count in clusters.items():
        clock = f" at up to {khz / 1e3:.0f} MHz" if khz else ""
        print(f"  Cluster: {count} x {model}{clock}, {'used' if is_big else 'unused'} by default")
    if record["cores_available"] < len(cores):
        print(f"  Quota: a cgroup allows the time of {record['cores_available']} core(s)")
    for title, is_there in (("Features", True), ("Lacks", False)):
        if names := [name for name, has in features.items() if has == is_there]:
            print(f"  {title}: {' '.join(names)}")
    if memory is not None:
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


def describe_device(device: DeviceInfo, check: Callable[[str], Verdict]) -> Verdict:
    """Print a device, and then what `check` finds, given its index."""
    kind = "GPU" if device.kind == "gpu" else "not a GPU"
    print(
        f"  Device {device.index}: {printable(device.name)} ({kind})\n"
        f"    {printable(device.release)}, {device.compute_units} compute unit(s), "
        f"{megabytes(device.memory_bytes)}, "
        f"{'with' if 'cl_khr_fp16' in device.extensions else 'no'} cl_khr_fp16",
        flush=True,
    )
    verdict = check(str(device.index))
    status, reason = status_of(verdict).values()
    print(f"    {status}: {reason or 'It builds a small convolution, and gets the right answer.'}")
    return verdict


def describe_targets(targets: Iterable[str], check: Callable[[str], Verdict]) -> Part:
    print("\nTargets, each checked on a small convolution", flush=True)
    outcomes: Part = {}
    for target in targets:
        if isinstance(answer := check(target), Failure):
            text = answer.reason
            outcomes[target] = asdict(answer) | {"device": None}
        else:
            text = ", ".join(filter(None, (answer.name, answer.driver)))
            outcomes[target] = {"status": "ok", "reason": None, "device": asdict(answer)}
        print(f"  {target:<6} {outcomes[target]['status']:<12} {text}", flush=True)
    return outcomes


def status_of(verdict: Verdict) -> Part:
    if isinstance(verdict, Failure):
        return {"status": verdict.status, "reason": verdict.reason}
    return {"status": "ok", "reason": None}


def describe_size(count: int) -> str:
    return megabytes(count) if count >= 10**6 else f"{count / 1e3:.0f} kB"
