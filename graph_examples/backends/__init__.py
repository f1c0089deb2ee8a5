"""The targets. Each is a package with `open_backend(options)`, imported when it is first used."""

from importlib import import_module

from graph_examples.backends.base import Backend, Options
from graph_examples.support.errors import InputError

TARGETS = ("neon", "cl", "cpu", "ref", "armnn", "litert")


def open_backend(target: str, options: Options) -> Backend:
    """Start a target, or raise TargetError with the cause and the cure."""
    if target not in TARGETS:
        raise InputError(f"There is no target '{target}'. Choose from {', '.join(TARGETS)}.")
    if options.remote:
        from graph_examples.backends.board.backend import open_on_board

        return open_on_board(target, options.remote, options)
    backend: Backend = import_module(f"{__name__}.{target}").open_backend(options)
    return backend
