"""From an NV12 frame to an int8 YOLOv8's or YOLO11's boxes, as a careful user would assemble it.

OpenCV converts, resizes and suppresses, and LiteRT runs the network. Buffers are made once, and
scores are compared as codes. The estimator runs this file under emulation, so it imports nothing
of ours.
"""

from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
WIDTH, HEIGHT = 1920, 1080
MIN_SCORE, OVERLAP = 0.25, 0.7  # Ultralytics' defaults.


def nv12_frame(picture: str) -> Array:
    """Stretch a picture to a frame."""
    if (pixels := cv2.imread(picture)) is None:
        raise SystemExit(f"OpenCV cannot read {picture}.")
    planes = cv2.cvtColor(cv2.resize(pixels, (WIDTH, HEIGHT)), cv2.COLOR_BGR2YUV_I420)
    return np.vstack([planes[:HEIGHT], planes[HEIGHT:].reshape(2, -1).T.reshape(-1, WIDTH)])


class OpenCvPipeline:
    def __init__(self, file: str, threads: int) -> None:
        from ai_edge_litert.interpreter import Interpreter

        cv2.setNumThreads(threads)
        self._interpreter = interpreter = Interpreter(file, num_threads=threads)
        interpreter.allocate_tensors()
        (given,), (made,) = interpreter.get_input_details(), interpreter.get_output_details()
        if given["dtype"] != np.int8 or made["dtype"] != np.int8:
            raise SystemExit(f"{file} is not Ultralytics' export with int8 at both ends.")
        self._input, self._output = map(interpreter.tensor, (given["index"], made["index"]))
        self._scale, self._zero_point = made["quantization"]
        scale, zero_point = given["quantization"]
        self._codes = (np.rint(np.arange(256) / 255 / scale) + zero_point).astype(np.int8)
        self._size = height, width = given["shape"][1:3]
        self._ratio = min(width / WIDTH, height / HEIGHT)
        wide, high = round(WIDTH * self._ratio), round(HEIGHT * self._ratio)
        self._corner = left, top = (width - wide) // 2, (height - high) // 2
        self._rgb = np.empty((HEIGHT, WIDTH, 3), np.uint8)
        self._boxed = np.full((height, width, 3), 114, np.uint8)
        self._resized = self._boxed[top : top + high, left : left + wide]

    def boxes(self, frame: Array) -> Array:
        """Give rows of class, score and corners, the best first."""
        cv2.cvtColor(frame, cv2.COLOR_YUV2RGB_NV12, self._rgb)
        cv2.resize(self._rgb, self._resized.shape[1::-1], self._resized)
        cv2.LUT(self._boxed, self._codes, self._input()[0])
        self._interpreter.invoke()
        codes = self._output()[0]
        columns = codes[:, codes[4:].max(axis=0) > int(MIN_SCORE / self._scale + self._zero_point)]
        real = (columns.T.astype(np.float32) - self._zero_point) * self._scale
        classes, scores = real[:, 4:].argmax(axis=1), real[:, 4:].max(axis=1)
        centres, sides = real[:, :2] * self._size[::-1], real[:, 2:4] * self._size[::-1]
        places = np.hstack([centres - sides / 2, sides])
        kept = list(cv2.dnn.NMSBoxesBatched(places, scores, classes, MIN_SCORE, OVERLAP))
        corners = np.hstack([places[kept, :2], places[kept, :2] + sides[kept]])
        corners = ((corners - self._corner * 2) / self._ratio).clip(0, (WIDTH, HEIGHT) * 2)
        return np.column_stack([classes[kept], scores[kept], corners])
