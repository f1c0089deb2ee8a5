"""The architectures that a bundle can be built for."""

from graph_examples.backends.compiler import Architecture

__all__ = ["Architecture"]
