"""Compute Library's opening lines, then what really runs."""

from argparse import Namespace

from graph_examples.backends.base import Device
from graph_examples.runtime import Session
from graph_examples.zoo.model import Model

_TARGET_NAMES = {"neon": "Neon", "cl": "CL", "cpu": "CPU", "ref": "Ref", "armnn": "ArmNN"}
_LAST_LINE = 2**32 - 1


def print_banner(args: Namespace, model: Model, session: Session) -> None:
    first, last = args.validation_range or (0, _LAST_LINE)
    always = {
        "Threads": session.device.threads,
        "Target": _TARGET_NAMES[session.target],
        "Data type": model.data_type,
        "Data layout": args.layout or "NHWC",
        "Tuner enabled?": str(args.enable_tuner).lower(),
        "Cache enabled?": str(args.enable_cl_cache and session.target == "cl").lower(),
        "Tuner mode": args.tuner_mode.title(),
        "Tuner file": args.tuner_file or "",
        "MLGO file": args.mlgo_file or "",
        "Fast math enabled?": str(args.fast_math).lower(),
    }
    when_set = {
        "Data path": args.data,
        "Image file": args.image,
        "Labels file": args.labels,
        "Validation range": args.validation_file and f"{first}-{last}",
        "Validation file": args.validation_file,
        "Validation path": args.validation_path,
    }
    print(f"\n{args.program}\n")
    _print_rows(always | {name: value for name, value in when_set.items() if value})
    print("", *_example_lines(args, model), sep="\n")
    _print_rows(_facts(model, session))
    print(flush=True)


def _print_rows(rows: dict[str, object]) -> None:
    print(*(f"{name} : {value}" for name, value in rows.items()), sep="\n")


def _example_lines(args: Namespace, model: Model) -> list[str]:
    if model.variant is None:
        return []
    from graph_examples import zoo

    network = args.model if isinstance(args.model, zoo.Network) else zoo.find(args.model.lower())
    if "image_width" in network.extra_flags:
        height, width = model.graph.inputs[0].shape[2:]
        return [f"Image width: {width}", f"Image height: {height}"]
    return ["Model: Shufflenet_1_g4"] if model.name == "shufflenet" else []


def _facts(model: Model, session: Session) -> dict[str, object]:
    weights, device = model.weights, session.device
    origin = f" {weights.origin}" if weights.origin else ""
    facts: dict[str, object] = {
        "Network": model.name + (f" ({model.variant} variant)" if model.variant else ""),
        "Weights": f"{weights.source}{origin}, digest {weights.digest}",
        "Device": _device_name(session.target, device),
    }
    others = {name: d for name, d in session.devices.items() if name not in (session.target, "ref")}
    if others:
        facts["Other devices"] = "; ".join(
            f"{name} on {_device_name(name, other)}" for name, other in others.items()
        )
    if session.passed_over:
        facts["Passed over"] = "; ".join(session.passed_over)
    if session.target != session.target_requested:
        facts["Fallback"] = f"from {session.target_requested} to {session.target}"
    if session.fallback_nodes:
        facts["Fallback layers"] = f"{len(session.fallback_nodes)} of {len(session.graph.nodes)}"
    if model.data_type == "F16":
        facts["F16 arithmetic"] = "native" if device.native_half else "half storage, float sums"
    return facts


def _device_name(target: str, device: Device) -> str:
    return device.name + " (not a GPU)" * (target == "cl" and device.kind != "gpu")
