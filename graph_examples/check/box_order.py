"""Lines up two lists of detections, which rounding may have reordered or cut at another box."""

import numpy as np

from graph_examples.graph import Array

_LABEL, _SCORE = 1, 2
_SAME_BOX = 0.1  # Of the picture's side. Whether it is near enough is for the tolerance to say.
_MOST_EXCUSED = 0.1  # Of the boxes, lest a list whose scores all tie excuse anything.


def in_order_of(expected: Array, actual: Array, threshold: float, slack: float) -> Array:
    """The rows of `actual`, each where its box is in `expected`.

    A few boxes that only one side has are passed over if they score within `slack` of the cut.
    """
    images = zip(expected.reshape(actual.shape), actual, strict=True)
    return np.stack([_lined_up(theirs, ours, threshold, slack) for theirs, ours in images])


def _lined_up(expected: Array, actual: Array, threshold: float, slack: float) -> Array:
    distances = np.abs(expected[:, None, _SCORE:] - actual[None, :, _SCORE:]).max(axis=2)
    distances[expected[:, None, _LABEL] != actual[None, :, _LABEL]] = np.inf
    result, places, rows = actual.copy(), set(range(len(actual))), set(range(len(actual)))
    for place, row in sorted(np.argwhere(distances < _SAME_BOX), key=lambda at: distances[*at]):
        if place in places and row in rows:
            result[place] = actual[row]
            places.remove(place)
            rows.remove(row)
    cut = max(threshold, expected[:, _SCORE].min()) + slack
    excused = max(1, int(_MOST_EXCUSED * np.count_nonzero(expected[:, _SCORE])))
    for place, row in zip(sorted(places), sorted(rows), strict=True):
        is_marginal = expected[place, _SCORE] <= cut and actual[row, _SCORE] <= cut
        result[place] = expected[place] if is_marginal and len(places) <= excused else actual[row]
    return result
