"""Sweeps as one HTML page that needs no script, no other file and no network."""

from graph_examples.report.html.page import write_report

__all__ = ["write_report"]
