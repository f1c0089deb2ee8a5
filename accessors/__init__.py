"""Accessors fill and consume NumPy arrays: pictures, .npy files, scores, boxes and references."""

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
from accessors.validation import (
    ValidationInputAccessor,
    ValidationOutputAccessor,
)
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
