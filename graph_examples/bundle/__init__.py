"""Bundles: a compiled model as a folder that runs on a board with no Python.

A `Destination` compiles the graph into plain data. `model_file` and `golden_file` lay those out for
the C sources in `c/`, which `toolchain` compiles. `building` joins the parts, and `folder` writes.
"""
