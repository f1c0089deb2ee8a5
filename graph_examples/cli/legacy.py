"""Compute Library's older spellings: the positional form, and flags of single examples."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from accessors.arrays import is_array_file
from graph_examples import zoo
from graph_examples.jobs.request import Request
from graph_examples.support.errors import InputError
from graph_examples.support.options import group, option, reads

_TARGETS = {"0": ("neon", False), "1": ("cl", False), "2": ("cl", True)}
_SWITCHES: dict[str, dict[str, object]] = {
    "model_id": {"0": 0, "1": 1},
    "layout": {"0": "NCHW", "1": "NHWC"},
    "fast_math": {"0": False, "1": True},
}


def _older_flag(flag: str) -> str | None:
    return option(None, None, flags=(flag,), files=reads())


@dataclass(frozen=True, kw_only=True)
class LegacyOptions:
    """The flags that single examples of Compute Library have. The help leaves them out."""

    expected_output_filename: str | None = _older_flag("--expected-output-filename")
    detection_boxes: str | None = _older_flag("--detection_boxes_opt")
    detection_classes: str | None = _older_flag("--detection_classes_opt")
    detection_scores: str | None = _older_flag("--detection_scores_opt")
    num_detections: str | None = _older_flag("--num_detections_opt")


@dataclass(frozen=True, kw_only=True)
class RunLine(Request):
    """A request as the command line takes it, with Compute Library's flags too."""

    legacy: LegacyOptions = group(LegacyOptions(), "output")


def apply_legacy_arguments(request: RunLine, words: Sequence[str]) -> RunLine:
    """Return the same request in today's options. `words` are those of the positional form."""
    if words:
        request = _with_positional(request, words)
    checks, older = request.checks, dict(vars(request.legacy))
    references = [checks.reference, in_any_order := older.pop("expected_output_filename")]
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
    reference = next(iter(given), None)
    checks = replace(checks, reference=reference, reference_may_be_nhwc=bool(in_any_order))
    return replace(request, checks=checks)


def _with_positional(request: RunLine, words: Sequence[str]) -> RunLine:
    names = ["model_id", "layout"] if _has_models(request.source) else []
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
        where=replace(request.where, target=target, session=updated(request.where.session)),
    )


def _has_models(source: object) -> bool:
    """Whether Compute Library's example has several models, and so a longer positional form."""
    if isinstance(source, str) and source.lower() in zoo.names():
        source = zoo.find(source.lower())
    return isinstance(source, zoo.Network) and "model_id" in source.extra_flags
