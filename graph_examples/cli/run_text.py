"""The text of a run: Compute Library's opening lines, what really ran, and the verdict."""

from collections.abc import Iterator, Sequence

from graph_examples.backends.base import Device
from graph_examples.jobs.accuracy import Accuracy
from graph_examples.jobs.loading import network_of
from graph_examples.jobs.request import Request
from graph_examples.jobs.result import Result
from graph_examples.model.description import Model
from graph_examples.runtime import Session
from graph_examples.support.tables import format_table, printable
from graph_examples.zoo.catalogue import MODEL_LINES

_TARGET_NAMES = {
    "neon": "Neon",
    "cl": "CL",
    "cpu": "CPU",
    "ref": "Ref",
    "armnn": "ArmNN",
    "litert": "LiteRT",
}
_LAST_LINE = 2**32 - 1


def format_banner(program: str, request: Request, result: Result) -> str:
    """Repeat the settings in Compute Library's words, and then say what really runs."""
    options, accuracy = request.where.session, request.accuracy
    model, session = result.model, result.session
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
        "Board": options.remote,
        "Cores": options.cores,
        "Data path": request.model.data,
        "Image file": ", ".join(request.inputs.picture_names),
        "Labels file": request.model.labels,
        "Validation range": accuracy.source and f"{first}-{last}",
        "Validation file": accuracy.validation_file,
        "Validation path": accuracy.validation_path,
    }
    settings = always | {name: value for name, value in when_set.items() if value}
    facts = [*_example_lines(request, model), *_rows(_facts(model, session))]
    return "\n".join(["", program, "", *_rows(settings), "", *facts])


def format_ending(result: Result, request: Request) -> str:
    """Give all that follows the answers: each check, the times, and the verdict."""
    return "\n".join(f"\n{section}" for section in _sections(result, request) if section)


def format_soak_so_far(result: Result) -> str:
    """Give the figures of a soak that was cut short."""
    parts = result.timing and result.timing.soak, result.costs
    return "\n\n".join(part.format() for part in parts if part)


def _sections(result: Result, request: Request) -> Iterator[str | None]:
    yield result.accuracy.format() if result.accuracy else None
    if isinstance(result.accuracy, Accuracy):
        yield _format_pictures(result.accuracy, result.model.labels)
    if quantization := result.quantization:
        yield quantization.format() if request.timing.profile else None
        yield quantization.summary()
    yield result.match.format() if result.match else None
    if result.profile is not None:
        from graph_examples.measure.profile import format_profile

        yield format_profile(result.profile)
    for part in (result.layers, result.against_float, result.timing and result.timing.soak):
        yield part.format() if part else None
    yield result.missed_accuracy
    yield printable(result.fault.message) if result.fault else None
    if (check := result.check) and not check.passed:
        yield f"{check.format()}\nFind the layer with --compare-with={check.against}."
    if costs := result.costs:
        first_run = f"{costs.format_first_run()} For a steady time, give --iterations."
        yield costs.format() if costs.samples_ms else first_run
    yield "\n".join(_verdict_lines(result))


def _verdict_lines(result: Result) -> Iterator[str]:
    check, earlier = result.check, result.earlier_check
    if not result.passed:
        yield "Test FAILED"
    elif not result.checked:
        doubts = (one.weak for one in (check, result.layers, result.match) if one)
        yield f"Nothing was checked. {next(doubts, None) or 'Leave out --no-check for a verdict.'}"
    else:
        if earlier:
            yield f"This compiled model matched {earlier['against']} on this device before."
        elif check and not check.weak:
            error = f"with a relative L2 error of {check.relative_l2:.2g}"
            yield f"The output matches that of {check.against}, {error}. {check.note or ''}".strip()
        yield "Test passed"


def _format_pictures(accuracy: Accuracy, labels: Sequence[str] | None) -> str:
    """Tabulate each labelled picture's result."""

    def called(class_id: int) -> str:
        return f"{class_id} {labels[class_id].partition(',')[0]}" if labels else str(class_id)

    rows = (
        [
            one.image,
            called(one.expected),
            called(one.top[0]) if one.top else "-",
            "right" if one.correct else "top 5" if one.expected in one.top else "wrong",
        ]
        for one in accuracy.pictures
    )
    return format_table(["Picture", "Expected", "Answer", "Result"], rows, "<<<<")


def _rows(values: dict[str, object]) -> list[str]:
    return [f"{name} : {value}" for name, value in values.items()]


def _example_lines(request: Request, model: Model) -> list[str]:
    """Make the lines that only some of Compute Library's examples print."""
    if model.variant is None or not (network := network_of(request.source)):
        return []
    if "image_width" in network.extra_flags:
        height, width = model.graph.inputs[0].shape[2:]
        return [f"Image width: {width}", f"Image height: {height}"]
    return [MODEL_LINES[model.name]] if model.name in MODEL_LINES else []


def _facts(model: Model, session: Session) -> dict[str, object]:
    weights, device = model.weights, session.device
    facts: dict[str, object] = {
        "Network": f"{model.name} ({model.variant} variant)" if model.variant else model.name,
        "Weights": f"{f'{weights.source} {weights.origin}'.strip()}, digest {weights.digest}",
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
    return f"{device.name} (not a GPU)" if target == "cl" and device.kind != "gpu" else device.name
