"""The `inspect` command. It reads a model, and compiles nothing."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

from graph_examples.cli.json_output import model_json
from graph_examples.cli.parser import Command, Invocation
from graph_examples.cli.shared_options import ModelRequest
from graph_examples.formats import DEFAULT_SIGNATURE, read_signatures
from graph_examples.jobs.compiling import would_fall_back
from graph_examples.jobs.loading import load_model, network_of
from graph_examples.model.description import Model, TensorInfo
from graph_examples.runtime.partition import describe_nodes, operators_of
from graph_examples.support.options import choice, option
from graph_examples.support.tables import counted, format_table, paragraph

_TARGETS = ("neon", "cl")


@dataclass(frozen=True, kw_only=True)
class InspectRequest(ModelRequest):
    target: str = option("neon", "whose operators to list: neon or cl", parse=choice(_TARGETS))


def run(request: InspectRequest, invocation: Invocation) -> int:
    signatures = [] if network_of(request.source) else read_signatures(str(request.source))
    # Nothing runs, so a file with no default is no error here, and the text says which is shown.
    usual = DEFAULT_SIGNATURE if DEFAULT_SIGNATURE in signatures else next(iter(signatures), None)
    signature = request.model.signature or usual
    model = load_model(request.source, replace(request.model, signature=signature))
    graphs, fallen = {}, {}
    for target in _TARGETS:
        graphs[target], fallen[target] = would_fall_back(model.graph, target)
    operators = Counter(operators_of([node])[0] for node in graphs[request.target].nodes)
    print(*map(paragraph, _summary(model)), sep="\n")
    if signatures:
        print(paragraph(f"Signatures: {', '.join(signatures)}. This is {signature}."))
    print("", _table("Input", model.inputs), "", _table("Output", model.outputs), sep="\n")
    rows = ([kind, str(count)] for kind, count in operators.most_common())
    print("", format_table(["Operator", "Layers"], rows, "<>"), "", sep="\n")
    for target, nodes in fallen.items():
        verdict = f"{describe_nodes(nodes)} would fall back" if nodes else "nothing would fall back"
        print(paragraph(f"On {target}, {verdict}."))
    facts = {
        "task": model.task,
        "head": model.head,
        "preprocessing": model.preprocessing and model.preprocessing.json(),
        "labels": model.labels,
        "flops": model.graph.flops,
        "inputs": [info.json() for info in model.inputs],
        "outputs": [info.json() for info in model.outputs],
        "signatures": signatures,
        "signature": signature,
        "operators": operators,
        "target": request.target,
        "fallback_nodes": [node.name for node in fallen[request.target]],
        "fallback_operators": operators_of(fallen[request.target]),
    }
    invocation.json.write(model_json(model) | facts)
    return 0


COMMAND = Command(InspectRequest(), run)


def _summary(model: Model) -> list[str]:
    labels = f", with {counted(len(model.labels), 'label')}" if model.labels else ""
    lines = [f"{model.name}: {model.data_type}, {model.graph.flops / 1e9:.3g} GFLOP"]
    head = f" ({model.head} head)" if model.head else ""
    lines.append(f"Task: {model.task}{head}{labels}")
    if model.weights.source == "synthetic":
        lines.append("Weights: synthetic, so its outputs mean nothing")
    if model.preprocessing:
        unstated = "the file does not say how, so give --mean and --deviation"
        lines.append(f"Pictures: {model.preprocessing if model.knows_pixels else unstated}")
    return lines


def _table(title: str, tensors: Sequence[TensorInfo]) -> str:
    rows = (
        [
            info.name,
            "x".join(map(str, info.shape)) or "scalar",
            info.dtype.name,
            *(["-", "-"] if info.scale is None else [f"{info.scale:.6g}", str(info.zero_point)]),
        ]
        for info in tensors
    )
    return format_table([title, "Shape", "Type", "Scale", "Zero point"], rows, "<<<>>")
