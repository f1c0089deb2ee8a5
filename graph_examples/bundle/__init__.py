"""Bundles: a compiled model as a folder that runs on a board with no Python.

`division` says what of a model is bundled, `golden_file` lays out what its `run` checks, and
`building` joins those with the files and programs of `backends/native`.
"""
