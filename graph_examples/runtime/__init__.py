"""Picks the target, divides a graph among targets, and runs it."""

from graph_examples.runtime.session import LayerTime, Session

__all__ = ["LayerTime", "Session"]
