"""The command line: flags, printing and exit codes."""

from graph_examples.cli.dispatch import main, run_network

__all__ = ["main", "run_network"]
