"""Accessors fill and consume NumPy arrays: pictures, .npy files, scores, boxes and references."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from accessors.arrays import read_array, read_arrays
    from accessors.base import Accessor, AccessorError
    from accessors.comparison import Comparison, NumPyAccessor, compare
    from accessors.detections import DetectionOutputAccessor, decode_yolo, draw_detections
    from accessors.fillers import DummyAccessor, NumPyBinLoader, RandomAccessor
    from accessors.images import ImageAccessor, ImageFormat
    from accessors.labels import read_labels
    from accessors.picture_lists import read_validation_list
    from accessors.preprocessors import CaffePreprocessor, MeanDeviationPreprocessor, TFPreprocessor
    from accessors.top import TopNPredictionsAccessor
    from accessors.validation import ValidationInputAccessor, ValidationOutputAccessor
    from accessors.writers import PPMWriter, PrintAccessor, SaveNumPyAccessor

__all__ = [
    "Accessor",
    "AccessorError",
    "CaffePreprocessor",
    "Comparison",
    "DetectionOutputAccessor",
    "DummyAccessor",
    "ImageAccessor",
    "ImageFormat",
    "MeanDeviationPreprocessor",
    "NumPyAccessor",
    "NumPyBinLoader",
    "PPMWriter",
    "PrintAccessor",
    "RandomAccessor",
    "SaveNumPyAccessor",
    "TFPreprocessor",
    "TopNPredictionsAccessor",
    "ValidationInputAccessor",
    "ValidationOutputAccessor",
    "compare",
    "decode_yolo",
    "draw_detections",
    "read_array",
    "read_arrays",
    "read_labels",
    "read_validation_list",
]

_HOMES = {
    "arrays": ("read_array", "read_arrays"),
    "base": ("Accessor", "AccessorError"),
    "comparison": ("Comparison", "NumPyAccessor", "compare"),
    "detections": ("DetectionOutputAccessor", "decode_yolo", "draw_detections"),
    "fillers": ("DummyAccessor", "NumPyBinLoader", "RandomAccessor"),
    "images": ("ImageAccessor", "ImageFormat"),
    "labels": ("read_labels",),
    "picture_lists": ("read_validation_list",),
    "preprocessors": ("CaffePreprocessor", "MeanDeviationPreprocessor", "TFPreprocessor"),
    "top": ("TopNPredictionsAccessor",),
    "validation": ("ValidationInputAccessor", "ValidationOutputAccessor"),
    "writers": ("PPMWriter", "PrintAccessor", "SaveNumPyAccessor"),
}


def __getattr__(name: str) -> object:
    """Import on first use, so that a run pays only for the accessors that it needs."""
    for home, names in _HOMES.items():
        if name in names:
            return getattr(import_module(f"{__name__}.{home}"), name)
    raise AttributeError(f"module '{__name__}' has no attribute '{name}'")


def __dir__() -> list[str]:
    return __all__
