"""The `list` command."""

from argparse import ArgumentParser, Namespace

from graph_examples import zoo
from graph_examples.cli.json_output import write_json
from graph_examples.measure.tables import format_table

_HEADERS = ("Network", "Input", "GFLOP", "Parameters", "Types", "Variants", "Weights")


def add_arguments(parser: ArgumentParser) -> None:
    """It takes only the flags that every command has."""


def run(args: Namespace) -> int:
    networks = [zoo.describe(name) for name in zoo.names()]
    rows = [
        [
            network.name,
            "x".join(map(str, network.input_shape)),
            f"{network.gflop:.2f}",
            f"{network.parameters / 1e6:.2f} M",
            " ".join(network.types),
            " ".join(network.variants),
            network.weights,
        ]
        for network in networks
    ]
    print(format_table(_HEADERS, rows, "<<>><<<"))
    write_json(args, {"networks": [vars(network) for network in networks]})
    return 0
