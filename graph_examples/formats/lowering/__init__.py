"""Rewrites that the exporters share: they restate a graph in fewer, plainer operators."""
