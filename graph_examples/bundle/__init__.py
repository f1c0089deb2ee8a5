"""Bundles: a compiled model as a folder that runs on a board with no Python.

A target's `Compiler` turns the graph into plain data. `model_file` and `golden_file` lay it out for
the C sources in `c/`, which `toolchain` compiles. `building` joins the parts, and `folder` writes.
"""
