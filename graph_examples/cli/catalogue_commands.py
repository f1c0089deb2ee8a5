"""The commands that compile nothing: `list`, `download` and `inspect`."""

import shlex
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

from graph_examples import zoo
from graph_examples.backends.compiler import COMPILED_TARGETS
from graph_examples.cli.parser import Command, Invocation
from graph_examples.formats import DEFAULT_SIGNATURE, read_signatures
from graph_examples.jobs.compiling import would_fall_back
from graph_examples.jobs.loading import network_of
from graph_examples.jobs.options import weight_files
from graph_examples.jobs.request import ModelRequest
from graph_examples.jobs.result import model_json
from graph_examples.model.description import Model, TensorInfo
from graph_examples.runtime.partition import describe_nodes, operators_of
from graph_examples.support.options import choice, option, output_folder_option
from graph_examples.support.tables import counted, format_table, paragraph

_HEADERS = ("Network", "Input", "GFLOP", "Parameters", "Types", "Weights")
_WEIGHTS = {"acl": "--data", "timm": "timm"}  # Where each variant gets its real weights.


@dataclass(frozen=True)
class ListRequest:
    """It takes only the flags that every command has."""


def list_networks(request: ListRequest, invocation: Invocation) -> int:
    networks = [zoo.describe(name) for name in zoo.names()]
    rows = [
        [
            network.name,
            "x".join(map(str, network.input_shape)),
            f"{network.gflop:.2f}",
            f"{network.parameters / 1e6:.2f} M",
            "any" if "F32" in network.types else " ".join(network.types),
            ", ".join(sorted(map(_WEIGHTS.__getitem__, network.variants), reverse=True)),
        ]
        for network in networks
    ]
    print(format_table(_HEADERS, rows, "<<>><<"))
    invocation.json.write({"networks": [vars(network) for network in networks]})
    return 0


LIST = Command(ListRequest(), list_networks)


@dataclass(frozen=True, kw_only=True)
class DownloadRequest:
    network: str = option("", "a name from `list`", "NETWORK", parse=str.lower, positional=True)
    output: str = output_folder_option("the folder to fill", "checkpoint")
    weights: str = option("pretrained", "pretrained, or a hub id", files=weight_files)


def download(request: DownloadRequest, invocation: Invocation) -> int:
    asked = request.network, request.output, request.weights
    saved = str(zoo.download(*asked, force=invocation.force))
    print(f"Saved the weights in {saved}. Copy that to the board, and run there:")
    print(f"python -m graph_examples.{request.network} --weights={shlex.quote(saved)}")
    invocation.json.write({"model": request.network, "output": saved})
    return 0


DOWNLOAD = Command(DownloadRequest(), download)


@dataclass(frozen=True, kw_only=True)
class InspectRequest(ModelRequest):
    target: str = option(
        "neon", "whose operators to list: neon or cl", parse=choice(COMPILED_TARGETS)
    )


def inspect(request: InspectRequest, invocation: Invocation) -> int:
    signatures = [] if network_of(request.source) else read_signatures(str(request.source))
    # Nothing runs, so a file with no default is no error here, and the text says which is shown.
    usual = DEFAULT_SIGNATURE if DEFAULT_SIGNATURE in signatures else next(iter(signatures), None)
    signature = request.model.signature or usual
    model = replace(request, model=replace(request.model, signature=signature)).load()
    graphs, fallen = {}, {}
    for target in COMPILED_TARGETS:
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


INSPECT = Command(InspectRequest(), inspect)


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
            "x".join("?" if size is None else str(size) for size in info.shape) or "scalar",
            info.dtype.name,
            *(["-", "-"] if info.scale is None else [f"{info.scale:.6g}", str(info.zero_point)]),
            info.role or "-",
        ]
        for info in tensors
    )
    return format_table([title, "Shape", "Type", "Scale", "Zero point", "Role"], rows, "<<<>><")
