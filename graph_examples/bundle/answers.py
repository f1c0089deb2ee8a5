"""Lays out a bundle's decoder for `c/library/decoder.c`, and the golden's trials of it."""

from collections.abc import Sequence

import numpy as np
import xxhash

from accessors.decoding.decoders import (
    Classifier,
    Decoder,
    Detector,
    LoadedDecoder,
    Segmenter,
    View,
)
from graph_examples.backends.native.data_file import Fields
from graph_examples.backends.native.host_part import HostPart
from graph_examples.graph import Array
from graph_examples.model.answers import answer_rows, shown_labels
from graph_examples.model.description import Model

_TASKS = (Classifier, Detector, Segmenter)  # As in `ge_task`, after GE_NO_TASK.
_TRIAL_REGION = (7, 3, 211, 157)


def add_decoder(host: HostPart, model: Model, decoder: Decoder | None) -> None:
    """Link a model's decoder, if it has one, and describe it."""
    if decoder is None:
        host.fields.numbers(0)
        return
    fields, labels = host.fields, shown_labels(model)
    fields.numbers(1 + _TASKS.index(type(decoder)), host.link(decoder), answer_rows(model, decoder))
    fields.numbers(sum(decoder.work.values()), decoder.most, decoder.record_size)
    fields.words(decoder.own_view)
    if isinstance(decoder, Detector):
        fields.numbers(decoder.is_rotated, bool(decoder.prototypes), decoder.keypoints[0])
    else:
        fields.numbers(0, 0, 0)
    fields.numbers(len(labels)).texts(*labels)
    fields.real(decoder.min_score if isinstance(decoder, Detector) else 0)


def decoder_trials(decoder: Decoder | None, outputs: Sequence[Array]) -> Array:
    """Decode the golden's outputs here, for `c/program/golden_answers.c` to do again.

    A detector is tried with no minimum too, as the golden's input may show it no object.
    """
    fields = Fields()
    if decoder:
        arrays, routines = [*map(np.ascontiguousarray, outputs)], LoadedDecoder(decoder)
        view = View(*decoder.own_view[:4], *_TRIAL_REGION)
        scores = [decoder.min_score, 0] if isinstance(decoder, Detector) else [0]
        fields.numbers(len(scores))
        for score in scores:
            records, work = routines.decode(arrays, 0, view, score)
            pixels = None
            if isinstance(decoder, Segmenter):
                pixels = routines.class_map(work, view)
            elif isinstance(decoder, Detector) and decoder.prototypes and len(records):
                _, pixels = routines.mask(arrays, 0, view, work, records[0])
            fields.words(view).real(score).array(records.copy())
            fields.numbers(0 if pixels is None else xxhash.xxh64_intdigest(pixels.tobytes()))
    return np.frombuffer(b"".join(fields.pieces), np.uint8)
