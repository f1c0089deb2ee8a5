"""Compute Library's older spellings: the positional form, and flags of single examples."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from accessors.arrays import is_array_file
from graph_examples import zoo
from graph_examples.cli.run_request import RunRequest
from graph_examples.support.errors import InputError

_TARGETS = {"0": ("neon", False), "1": ("cl", False), "2": ("cl", True)}
_SWITCHES: dict[str, dict[str, object]] = {
    "model_id": {"0": 0, "1": 1},
    "layout": {"0": "NCHW", "1": "NHWC"},
    "fast_math": {"0": False, "1": True},
}


def apply_legacy_arguments(request: RunRequest, words: Sequence[str]) -> RunRequest:
    """Return the same request in today's options. `words` are those of the positional form."""
    if words:
        request = _with_positional(request, words)
    outputs, older = request.outputs, dict(vars(request.legacy))
    references = [outputs.reference, older.pop("expected_output_filename")]
    if name := next((name for name, path in older.items() if path), None):
        raise InputError(
            f"--{name}_opt checks Compute Library's 8-bit detector, which is not supported. "
            "Check a float or calibrated run with --reference."
        )
    labels = request.model.labels
    if isinstance(labels, str) and is_array_file(labels):  # Some examples take it in that place.
        references.append(labels)
        request = replace(request, model=replace(request.model, labels=None))
    given = [path for path in references if path]
    if len(given) > 1:
        raise InputError(f"{' and '.join(given)} are both given as the reference. Keep one.")
    return replace(request, outputs=replace(outputs, reference=next(iter(given), None)))


def _with_positional(request: RunRequest, words: Sequence[str]) -> RunRequest:
    names = ["model_id", "layout"] * _has_models(request.source)
    names += ["data", "image", "labels", "fast_math"]
    first, *rest = words
    if first not in _TARGETS or len(rest) > len(names):
        raise InputError(
            f"Cannot read '{' '.join(words)}'. Use flags such as --image=FILE, or the "
            f"form 'target {' '.join(names)}', where target is 0 (Neon), 1 (CL) or 2 (tuned CL); "
            "GLES is not supported."
        )
    target, tuned = _TARGETS[first]
    given: dict[str, object] = {"tuner": tuned or request.where.session.tuner}
    for name, word in zip(names, rest, strict=False):
        if name in _SWITCHES and word not in _SWITCHES[name]:
            raise InputError(f"In the positional form, {name} is 0 or 1, not '{word}'.")
        given[name] = _SWITCHES[name][word] if name in _SWITCHES else word

    def updated(record: Any) -> Any:
        return replace(record, **{name: given[name] for name in given if hasattr(record, name)})

    return replace(
        request,
        model=updated(request.model),
        inputs=updated(request.inputs),
        outputs=updated(request.outputs),
        where=replace(request.where, target=target, session=updated(request.where.session)),
    )


def _has_models(source: str | zoo.Network) -> bool:
    """Whether Compute Library's example has several models, and so a longer positional form."""
    if isinstance(source, str) and source.lower() in zoo.names():
        source = zoo.find(source.lower())
    return isinstance(source, zoo.Network) and "model_id" in source.extra_flags
