"""Makes frames in every format, and converts and resizes them with OpenCV and Pillow."""

import ctypes
import mmap

import cv2
import numpy as np
from hypothesis import strategies as st
from PIL import Image

from graph_examples.frames.frame import FORMATS, Frame

TO_RGB = {
    "nv12": cv2.COLOR_YUV2RGB_NV12,
    "nv21": cv2.COLOR_YUV2RGB_NV21,
    "i420": cv2.COLOR_YUV2RGB_I420,
    "yuyv": cv2.COLOR_YUV2RGB_YUYV,
    "bgr": cv2.COLOR_BGR2RGB,
    "rgba": cv2.COLOR_RGBA2RGB,
    "grey": cv2.COLOR_GRAY2RGB,
}


def fenced(content, at_end):
    """Copy bytes to just after or just before a page that may not be read."""
    page = mmap.PAGESIZE
    room = -(-content.size // page) * page
    memory = np.frombuffer(mmap.mmap(-1, room + 2 * page), np.uint8)
    for fence in (0, page + room):
        address = ctypes.c_void_p(memory.ctypes.data + fence)
        assert ctypes.CDLL(None).mprotect(address, ctypes.c_size_t(page), 0) == 0
    start = page + (room - content.size) * at_end
    memory[start : start + content.size] = content
    return memory[start : start + content.size]


def noise_frame(name, width, height, padding=0, region=None, seed=0):
    """Give a frame of noise, and the RGB pixels that OpenCV makes of its region."""
    form = FORMATS[name]
    rows = height * 3 // 2 if form.shares_rows else height
    dense = np.random.default_rng(seed).integers(
        256, size=(rows, width, form.pixel_bytes), dtype="u1"
    )
    pixels = cv2.cvtColor(dense, TO_RGB[name]) if name in TO_RGB else dense
    planes = [(dense.reshape(rows, -1), padding)]
    if name == "i420":
        planes = [
            (dense[:height, :, 0], padding),
            (dense[height:].reshape(height, -1), padding // 2),
        ]
    data = np.concatenate([np.pad(plane, [(0, 0), (0, pad)]).ravel() for plane, pad in planes])
    data = fenced(data[: data.size - planes[-1][1]], at_end=seed % 4 < 3)
    frame = Frame(data, width, height, name, width * form.pixel_bytes + padding, region)
    x, y, wide, high = frame.region
    return frame, np.ascontiguousarray(pixels[y : y + high, x : x + wide])


@st.composite
def noise_frames(draw):
    name = draw(st.sampled_from([*FORMATS]))
    form = FORMATS[name]
    width = draw(st.integers(1, 70)) * (1 + form.shares_columns)
    height = draw(st.integers(1, 50)) * (1 + form.shares_rows)
    region = None
    if draw(st.booleans()):
        x, y = draw(st.integers(0, width - 1)), draw(st.integers(0, height - 1))
        region = x, y, draw(st.integers(1, width - x)), draw(st.integers(1, height - y))
    padding = draw(st.integers(0, 9)) * (2 if name == "i420" else 1)
    return noise_frame(name, width, height, padding, region, draw(st.integers(0, 99)))


def resized(pixels, size, interpolation):
    if interpolation == "linear":
        return cv2.resize(pixels, size, interpolation=cv2.INTER_LINEAR)
    method = Image.Resampling[interpolation.upper()]
    # Pillow resizes across first, but from version 13 not if the height shrinks far more.
    across = Image.fromarray(pixels).resize((size[0], len(pixels)), method)
    return np.asarray(across.resize(size, method))
