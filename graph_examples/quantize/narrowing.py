"""Gives a float model a narrow type, with the layers in F32 that its accuracy needs."""

import json
from collections.abc import Collection
from dataclasses import replace

import numpy as np

from graph_examples.model.default_inputs import default_inputs
from graph_examples.model.description import IO_DTYPES, DataType, IoType, Model
from graph_examples.quantize.calibration import CACHE_KIND, cache_key
from graph_examples.quantize.dynamic_int8 import suits_dynamic, to_dynamic
from graph_examples.quantize.half import to_half
from graph_examples.quantize.int8 import to_int8
from graph_examples.quantize.observation import Samples
from graph_examples.support import cache
from graph_examples.support.digest import digest, source_digest
from graph_examples.support.notices import warn
from graph_examples.support.options import option_name
from graph_examples.zoo.sources import abridged

_DEFAULT_HALF_AGREEMENT, _DEFAULT_INT8_AGREEMENT = 0.99, 0.93


def narrow(model: Model, data_type: DataType, samples: Samples) -> Model:
    """Convert a float model, and widen layers until it agrees with float as its precision asks.

    If that cannot be reached, none is widened, and `narrowing_fault` refuses the result.
    """
    precision = model.precision
    if precision.min_agreement is None:
        usual = _DEFAULT_HALF_AGREEMENT if data_type == "F16" else _DEFAULT_INT8_AGREEMENT
        precision = replace(precision, min_agreement=usual)
    judged = samples
    if data_type != "F16" and not len(samples):  # A dynamic model needs none.
        judged = [default_inputs(model)]
    if (target := precision.min_agreement) and _has_accuracy(model, data_type, judged):
        widened, before, after, share = _search(model, data_type, judged, target)
        precision = replace(precision, widened=tuple(widened), agreement=after)
        if widened:
            warn(
                f"These layers stay in F32, with {100 * share:.0f} % of the operations, to raise "
                f"the agreement with float from {before:.3f} to {after:.3f}: {abridged(widened)}."
                f" A lower {option_name('min_agreement')} widens fewer, and 0 none."
            )
        elif after < target:
            warn(f"The agreement with float is {after:.3f}, and no widening reaches the target.")
    elif model.precision.min_agreement:
        warn(f"{option_name('min_agreement')} is ignored: seeded weights have no accuracy to keep.")
    return converted(replace(model, precision=precision), data_type, samples, precision.widened)


def converted(
    model: Model, data_type: DataType, samples: Samples, widened: Collection[str]
) -> Model:
    """Convert a float model with exactly these layers widened, besides those that it names."""
    keep_float, io_type = model.precision.keep_float, model.precision.io_type
    if data_type == "F16":
        graph = to_half(model.graph, keep_float=keep_float, widened=widened)
    elif suits_dynamic(model):
        graph = to_dynamic(model.graph, keep_float=keep_float, widened=widened)
    else:
        graph = to_int8(
            model.graph,
            samples,
            signed=data_type == "QASYMM8_SIGNED",
            keep_float=keep_float,
            widened=widened,
            io_type=IO_DTYPES[io_type] if io_type else None,
        )
    return replace(model, graph=graph, data_type=data_type, original=model, calibration=samples)


def _has_accuracy(model: Model, data_type: DataType, samples: Samples) -> bool:
    """Test that there is accuracy to keep. Seeded weights have none.

    Scales that were set on the default noise serve only for timing, unless a target was given.
    """
    if model.weights.source == "synthetic":
        return False
    if data_type == "F16" or len(samples) != 1 or model.precision.min_agreement:
        return True
    if suits_dynamic(model) and model.preprocessing and model.knows_pixels:
        return True  # Its default input is a photograph.
    return not all(map(np.array_equal, samples[0], default_inputs(model)))


def _search(
    model: Model, data_type: DataType, samples: Samples, target: float
) -> tuple[list[str], float, float, float]:
    """Do what `choose_widened` does, or recall it. The two 8-bit types share one answer."""
    data_type = "F16" if data_type == "F16" else "QASYMM8_SIGNED"
    # 8-bit ends round values that no widened layer gets back, so they are judged too.
    io_type: IoType | None = "QASYMM8_SIGNED" if model.precision.has_coded_ends else None
    model = replace(model, precision=replace(model.precision, io_type=io_type))
    key = digest(
        cache_key(samples) if len(samples) else source_digest(),
        model.graph.fingerprint(),
        *(node.name for node in model.graph.nodes),
        f"{data_type} {target} {model.precision.keep_float} {model.task} {io_type}",
        f"{model.preprocessing} {model.knows_pixels}",
    )
    if (entry := cache.load(CACHE_KIND, key)) is not None:
        widened, before, after, share = json.loads(bytes(entry))
        return widened, before, after, share
    from graph_examples.quantize.widening import choose_widened

    def convert(calibration: Samples, widened: Collection[str]) -> Model:
        return converted(model, data_type, calibration, widened)

    found = choose_widened(model, convert, data_type == "F16", samples, target)
    cache.store(CACHE_KIND, key, json.dumps(found).encode())
    return found
