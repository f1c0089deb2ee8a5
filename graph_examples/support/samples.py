"""Finds the bundled sample files, in an installed package or in a checkout."""

from pathlib import Path

_PACKAGE = Path(__file__).resolve().parent.parent
SAMPLE_IMAGE = "cat.ppm"
IMAGENET_LABELS = "imagenet-labels.txt"
IMAGENET_SYNSETS = "imagenet-synsets.txt"


def sample_path(name: str) -> Path:
    installed = _PACKAGE / "samples" / name
    return installed if installed.exists() else _PACKAGE.parent / "data" / name


def resolve(given: str) -> Path:
    """A user's path; or the bundled sample, for its bare name when no such file is at hand."""
    if given in (SAMPLE_IMAGE, IMAGENET_LABELS) and not Path(given).exists():
        return sample_path(given)
    return Path(given)
