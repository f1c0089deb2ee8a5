"""Rewrites that TFLite and TOSA export share: they restate a graph in fewer, plainer operators."""
