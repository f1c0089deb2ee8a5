"""A compiled model as C runs it, with no Python: in a bundle, or on a board for a session.

`model_file` lays it out for the sources in `c/`, and `programs` builds those with `toolchain`.
"""
