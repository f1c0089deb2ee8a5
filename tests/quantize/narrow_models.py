"""Wraps hand-built graphs as the models that `load` would give."""

from dataclasses import replace

from graph_examples.model.imported import imported_model


def narrow_model(graph, narrowed, calibration=()):
    data_type = "QASYMM8_SIGNED" if calibration else "F16"
    original = imported_model(graph, "model")
    return replace(
        original, graph=narrowed, data_type=data_type, original=original, calibration=calibration
    )
