"""The best classes of a classifier's output."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from accessors.base import AccessorError, Array, Shape
from accessors.decoding.decoders import Classifier, LoadedDecoder
from accessors.decoding.tables import Output


@dataclass(frozen=True)
class Prediction:
    id: int
    label: str | None
    score: float  # The integer code, for a quantised output.

    def __str__(self) -> str:
        score = str(self.score) if isinstance(self.score, int) else f"{self.score:.4f}"
        return f"{score} - [id = {self.id}]" + (f", {self.label}" if self.label else "")


def class_count(shape: Shape) -> int:
    """Count the classes in a shape. Scores may carry axes of one, as (N, C, 1, 1) does."""
    return next((size for size in reversed(shape[1:] or shape) if size != 1), 1)


def score_rows(tensor: Array) -> Array:
    return tensor.reshape(-1, class_count(tensor.shape))


def best_classes(scores: Array, count: int) -> list[int]:
    """List the best classes, best first. A tie goes to the lower id, and NaN comes last."""
    scores = np.ascontiguousarray(scores, scores.dtype.newbyteorder("="))
    if (most := min(count, scores.size)) < 1:
        return []
    decoder = Classifier.of(Output(0, scores.shape, scores.dtype.name), scores.size, most)
    records, _ = LoadedDecoder(decoder).decode([scores], 0, decoder.own_view)
    return [int(index) for index in records[:, 0]]


class TopNPredictionsAccessor:
    """Prints the best classes of each row, and keeps the latest in `predictions`."""

    def __init__(self, labels: Sequence[str] | None = None, top_n: int = 5) -> None:
        self.predictions: list[list[Prediction]] = []
        self._labels, self._top_n = labels, top_n

    def access_tensor(self, tensor: Array) -> bool:
        rows, labels = score_rows(tensor), self._labels
        if labels and len(labels) != rows.shape[1]:
            raise AccessorError(
                f"There are {len(labels)} labels for {rows.shape[1]} classes. "
                "Give read_labels the number of classes."
            )
        self.predictions = [
            [
                Prediction(index, labels[index] if labels else None, scores[index].item())
                for index in best_classes(scores, self._top_n)
            ]
            for scores in rows
        ]
        for best in self.predictions:
            print(f"---------- Top {len(best)} predictions ----------\n", *best, sep="\n")
        return True
