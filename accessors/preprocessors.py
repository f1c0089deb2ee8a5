"""From pixels of 0..255 to the values that a network was trained on."""

from collections.abc import Callable, Sequence

import numpy as np

from accessors.base import AccessorError, Array

# Takes and returns float32 of shape (channels, height, width).
Preprocessor = Callable[[Array], Array]


class MeanDeviationPreprocessor:
    """(pixel − mean) / deviation, each one value or one a channel in the tensor's order."""

    def __init__(
        self, mean: float | Sequence[float] = (0,), deviation: float | Sequence[float] = (1,)
    ) -> None:
        self.mean, self.deviation = _numbers("mean", mean), _numbers("deviation", deviation)
        with np.errstate(over="ignore"):
            self._mean = np.asarray(self.mean, np.float32).reshape(-1, 1, 1)
            self._deviation = np.asarray(self.deviation, np.float32).reshape(-1, 1, 1)
        finite = np.isfinite(self._mean).all() and np.isfinite(self._deviation).all()
        if not finite or not self._deviation.all():
            raise AccessorError(
                f"Mean {self.mean} and deviation {self.deviation} give no finite values. "
                "Give finite numbers, and no deviation of 0."
            )

    def __call__(self, pixels: Array) -> Array:
        if not {len(self._mean), len(self._deviation)} <= {1, len(pixels)}:
            raise AccessorError(
                f"The input has {len(pixels)} channel(s), but there are {len(self._mean)} mean(s) "
                f"and {len(self._deviation)} deviation(s). Give one of each, or one a channel."
            )
        values: Array = (pixels - self._mean) / self._deviation
        return values


class CaffePreprocessor(MeanDeviationPreprocessor):
    """(pixel − mean) · scale. The mean is given as R, G, B, and reversed for a BGR tensor."""

    def __init__(self, mean: Sequence[float] = (0,), bgr: bool = True, scale: float = 1) -> None:
        super().__init__(mean[::-1] if bgr else mean, (1 / scale,))


class TFPreprocessor(MeanDeviationPreprocessor):
    """Maps 0..255 onto `low`..`high`."""

    def __init__(self, low: float = -1, high: float = 1) -> None:
        step = 255 / (high - low)
        super().__init__((-low * step,), (step,))


def _numbers(name: str, given: float | Sequence[float]) -> tuple[float, ...]:
    try:
        return tuple(np.asarray(given, np.float64).ravel().tolist())
    except (TypeError, ValueError) as error:
        raise AccessorError(
            f"The {name} is {given!r}. Give a number, or one for each channel."
        ) from error
