"""The `list` command."""

from dataclasses import dataclass

from graph_examples import zoo
from graph_examples.cli.parser import Command, Invocation
from graph_examples.support.tables import format_table

_HEADERS = ("Network", "Input", "GFLOP", "Parameters", "Types", "Weights")
_WEIGHTS = {"acl": "--data", "timm": "timm"}  # Where each variant gets its real weights.


@dataclass(frozen=True)
class ListRequest:
    """It takes only the flags that every command has."""


def run(request: ListRequest, invocation: Invocation) -> int:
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


COMMAND = Command(ListRequest(), run)
