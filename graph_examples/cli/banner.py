"""Prints Compute Library's opening lines, then what really runs."""

from graph_examples import zoo
from graph_examples.backends.base import Device
from graph_examples.cli.json_output import WhatRan
from graph_examples.cli.run_request import RunRequest
from graph_examples.jobs.loading import network_of
from graph_examples.model.description import Model
from graph_examples.zoo.presets import MODEL_LINES

_TARGET_NAMES = {
    "neon": "Neon",
    "cl": "CL",
    "cpu": "CPU",
    "ref": "Ref",
    "armnn": "ArmNN",
    "litert": "LiteRT",
}
_LAST_LINE = 2**32 - 1


def print_banner(program: str, request: RunRequest, model: Model, session: WhatRan) -> None:
    options, accuracy = request.where.session, request.accuracy
    first, last = accuracy.validation_range or (0, _LAST_LINE)
    always = {
        "Threads": session.device.threads,
        "Target": _TARGET_NAMES[session.target],
        "Data type": model.data_type,
        "Data layout": request.inputs.layout or "NHWC",
        "Tuner enabled?": str(options.tuner).lower(),
        "Cache enabled?": str(options.cl_cache and session.target == "cl").lower(),
        "Tuner mode": options.tuner_mode.title(),
        "Tuner file": options.tuner_file or "",
        "MLGO file": request.where.mlgo_file or "",
        "Fast math enabled?": str(options.fast_math).lower(),
    }
    when_set = {
        "Board": request.where.session.remote,
        "Data path": request.model.data,
        "Image file": request.inputs.image,
        "Labels file": request.model.labels,
        "Validation range": accuracy.source and f"{first}-{last}",
        "Validation file": accuracy.validation_file,
        "Validation path": accuracy.validation_path,
    }
    print(f"\n{program}\n")
    _print_rows(always | {name: value for name, value in when_set.items() if value})
    print("", *_example_lines(request.source, model), sep="\n")
    _print_rows(_facts(model, session))
    print(flush=True)


def _print_rows(rows: dict[str, object]) -> None:
    print(*(f"{name} : {value}" for name, value in rows.items()), sep="\n")


def _example_lines(source: str | zoo.Network, model: Model) -> list[str]:
    """Make the lines that only some of Compute Library's examples print."""
    if model.variant is None or not (network := network_of(source)):
        return []
    if "image_width" in network.extra_flags:
        height, width = model.graph.inputs[0].shape[2:]
        return [f"Image width: {width}", f"Image height: {height}"]
    return [MODEL_LINES[model.name]] if model.name in MODEL_LINES else []


def _facts(model: Model, session: WhatRan) -> dict[str, object]:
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
