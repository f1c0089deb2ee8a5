"""SSD's post-processing: decode the boxes, and suppress those that overlap a better one."""

import numpy as np

from graph_examples.graph import Array, ops


@np.errstate(all="ignore")
def detect(op: ops.DetectionOutput, offsets: Array, scores: Array, priors: Array) -> Array:
    result = np.zeros((len(offsets), op.keep_top_k, 7))
    for image, rows in enumerate(result):
        boxes = _decode(offsets[image].astype(np.float64).reshape(-1, 4), priors)
        by_class = scores[image].reshape(-1, op.classes).T
        found = [
            (image, label, by_class[label, box], *boxes[box])
            for label in range(op.classes)
            if label != op.background
            for box in suppress(boxes, by_class[label], op.confidence, op.nms, op.top_k)
        ]
        best = sorted(found, key=lambda row: -row[2])[: op.keep_top_k]
        rows[: len(best)] = np.reshape(sorted(best, key=lambda row: row[1]), (-1, 7))
    return result


def _decode(offsets: Array, priors: Array) -> Array:
    corners, variances = priors.astype(np.float64).reshape(2, -1, 4)
    size = corners[:, 2:] - corners[:, :2]
    centre = (corners[:, :2] + corners[:, 2:]) / 2 + variances[:, :2] * offsets[:, :2] * size
    half = size * np.exp(variances[:, 2:] * offsets[:, 2:]) / 2
    return np.hstack([centre - half, centre + half])


def suppress(boxes: Array, scores: Array, least: float, overlap: float, most: int) -> list[int]:
    """Of the `most` best boxes that score above `least`, list those that no kept box overlaps."""
    candidates = np.flatnonzero(scores > least)
    candidates = candidates[np.argsort(-scores[candidates], kind="stable")[:most]]
    areas, kept = np.prod(boxes[:, 2:] - boxes[:, :2], axis=1), []
    while candidates.size:
        best, rest = candidates[0], candidates[1:]
        kept.append(int(best))
        sides = np.minimum(boxes[best, 2:], boxes[rest, 2:])
        sides -= np.maximum(boxes[best, :2], boxes[rest, :2])
        shared = np.prod(np.maximum(sides, 0), axis=1)
        candidates = rest[~(shared > overlap * (areas[best] + areas[rest] - shared))]
    return kept
