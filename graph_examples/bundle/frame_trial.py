"""A frame for a bundle's golden, by which `run` checks the way into each picture input."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import xxhash

from graph_examples.backends.native.data_file import Fields
from graph_examples.frames.fitting import Fitting, fit_frame
from graph_examples.frames.frame import Frame
from graph_examples.graph import Graph

_WIDTH, _HEIGHT = 202, 118


def frame_trial(graph: Graph, fittings: Mapping[int, Fitting]) -> Fields:
    """Give a frame of noise in NV12, and the checksum of each input that it makes here."""
    noise = np.random.default_rng(0).bytes(_WIDTH * _HEIGHT * 3 // 2)
    frame, checksums = Frame(noise, _WIDTH, _HEIGHT, "nv12"), []
    for place, fitting in fittings.items():
        rows = np.empty(graph.inputs[place].shape, fitting.levels.dtype)
        for row in rows:
            planes = row if fitting.is_planar else row.transpose(2, 0, 1)
            fit_frame(replace(fitting, is_planar=True), frame, planes)
        checksums.append(xxhash.xxh64_intdigest(rows.tobytes()))
    fields = Fields().numbers(_WIDTH, _HEIGHT).array(frame.data[: None if fittings else 0])
    return fields.array(np.array(checksums, np.uint64))
