"""Compute Library's older spellings: the positional form, and flags of single examples."""

from argparse import SUPPRESS, ArgumentParser, Namespace

from accessors.arrays import is_array_file
from graph_examples.support.errors import InputError

_TARGETS = {"0": ("neon", False), "1": ("cl", False), "2": ("cl", True)}
_SWITCHES: dict[str, dict[str, object]] = {
    "model_id": {"0": 0, "1": 1},
    "layout": {"0": "NCHW", "1": "NHWC"},
    "fast_math": {"0": False, "1": True},
}
_SSD_REFERENCES = (
    "detection_boxes_opt",
    "detection_classes_opt",
    "detection_scores_opt",
    "num_detections_opt",
)


def add_legacy_arguments(parser: ArgumentParser) -> None:
    parser.set_defaults(positional=[])
    for name in ("expected-output-filename", *_SSD_REFERENCES):
        parser.add_argument(f"--{name}", help=SUPPRESS)


def apply_legacy_arguments(args: Namespace) -> None:
    """Rewrite them as today's flags."""
    if args.positional:
        _apply_positional(args)
    for name in _SSD_REFERENCES:
        if getattr(args, name):
            raise InputError(
                f"--{name} checks Compute Library's 8-bit ssd_mobilenet, which is not supported. "
                "Check a float or calibrated run with --reference."
            )
    references = [args.reference, args.expected_output_filename]
    if args.labels and is_array_file(args.labels):  # As resnext50 has it.
        references.append(args.labels)
    given = [path for path in references if path]
    if len(given) > 1:
        raise InputError(f"{' and '.join(given)} are both given as the reference. Keep one.")
    args.reference = next(iter(given), None)


def _apply_positional(args: Namespace) -> None:
    is_mobilenet = getattr(args.model, "name", args.model) == "mobilenet"
    names = ["model_id", "layout"] * is_mobilenet + ["data", "image", "labels", "fast_math"]
    target, *rest = args.positional
    if target not in _TARGETS or len(rest) > len(names):
        raise InputError(
            f"Cannot read '{' '.join(args.positional)}'. Use flags such as --image=FILE, or the "
            f"form 'target {' '.join(names)}', where target is 0 (Neon), 1 (CL) or 2 (tuned CL); "
            "GLES is not supported."
        )
    args.target, tuned = _TARGETS[target]
    args.enable_tuner |= tuned
    for name, word in zip(names, rest, strict=False):
        if name in _SWITCHES and word not in _SWITCHES[name]:
            raise InputError(f"In the positional form, {name} is 0 or 1, not '{word}'.")
        setattr(args, name, _SWITCHES[name][word] if name in _SWITCHES else word)
