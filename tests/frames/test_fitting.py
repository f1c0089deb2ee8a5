"""Frames reach an input with the very pixels that OpenCV and Pillow make."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from accessors import ImageFormat
from accessors.pictures import as_picture
from graph_examples.frames.frame import FORMATS, Frame
from graph_examples.support import cpu
from graph_examples.support.errors import InputError, NotApplicableError
from tests.frames.frames import noise_frame, noise_frames, resized

SIDES = st.integers(1, 60)
FILTERS = st.sampled_from(["nearest", "linear", "bilinear", "bicubic"])


def assert_same_pixels(found, expected, interpolation):
    """We follow OpenCV on a PC. On Arm it resizes with other code."""
    levels = 1 if interpolation == "linear" and cpu.is_arm() else 0
    np.testing.assert_allclose(found.astype(int), expected, rtol=0, atol=levels)


def filled(frame, width, height, channels=3, **settings):
    pixels = np.zeros((height, width, channels), np.uint8)
    ImageFormat(**settings).fill(pixels.transpose(2, 0, 1), frame)
    return pixels


@settings(max_examples=200)
@given(noise_frames(), SIDES, SIDES, FILTERS, st.booleans())
def test_any_frame_is_converted_and_stretched(made, width, height, interpolation, bgr):
    frame, pixels = made
    expected = resized(pixels, (width, height), interpolation)[..., :: -1 if bgr else 1]
    found = filled(frame, width, height, interpolation=interpolation, bgr=bgr)
    assert_same_pixels(found, expected, interpolation)


@pytest.mark.parametrize("name", FORMATS)
@pytest.mark.parametrize("region", [None, (3, 1, 196, 9), (2, 0, 121, 10)])
def test_a_frame_that_shrinks_far_is_converted_only_where_it_is_read(name, region):
    frame, pixels = noise_frame(name, 200, 10, 2, region)
    found = filled(frame, 17, 3, interpolation="linear")
    assert_same_pixels(found, resized(pixels, (17, 3), "linear"), "linear")
    grey = np.asarray(Image.fromarray(pixels).convert("L"))
    found = filled(frame, 17, 3, 1, interpolation="linear")[..., 0]
    assert_same_pixels(found, resized(grey, (17, 3), "linear"), "linear")


@settings(max_examples=100)
@given(noise_frames(), SIDES, SIDES, FILTERS, st.booleans())
def test_a_letterbox_has_grey_bars(made, width, height, interpolation, top_left):
    frame, pixels = made
    ratio = min(height / len(pixels), width / pixels.shape[1])
    wide, high = (
        max((int if top_left else round)(side * ratio), 1) for side in pixels.shape[1::-1]
    )
    left, top = (0, 0) if top_left else (round((width - wide) / 2 - 0.1), (height - high) // 2)
    expected = np.full((height, width, 3), 114)
    expected[top : top + high, left : left + wide] = resized(pixels, (wide, high), interpolation)
    fit = {"letterbox": True, "top_left": top_left, "interpolation": interpolation}
    assert_same_pixels(filled(frame, width, height, **fit), expected, interpolation)


@settings(max_examples=60)
@given(noise_frames(), SIDES, FILTERS, st.sampled_from([0.875, 1.0]))
def test_a_crop_keeps_the_centre_and_a_grey_input_gets_luma(made, side, interpolation, crop):
    frame, pixels = made
    grey = np.asarray(Image.fromarray(pixels).convert("L"))
    wide, high = (int(int(side / crop) * length / min(grey.shape)) for length in grey.shape[::-1])
    left, top = round((wide - side) / 2), round((high - side) / 2)
    expected = resized(grey, (wide, high), interpolation)[top : top + side, left : left + side]
    found = filled(frame, side, side, 1, crop=crop, interpolation=interpolation)
    assert_same_pixels(found[..., 0], expected, interpolation)


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_values_are_normalised_in_the_tensors_order(dtype):
    frame, pixels = noise_frame("nv12", 20, 6)
    tensor = np.zeros((2, 3, 6, 20), dtype)
    ImageFormat(bgr=True, mean=(1, 2, 3), deviation=(4, 8, 2)).fill(tensor, frame)
    expected = ((pixels[..., ::-1] - [1, 2, 3]) / [4, 8, 2]).transpose(2, 0, 1)
    np.testing.assert_array_equal(tensor, [expected] * 2)


@pytest.mark.parametrize(
    ("colours", "red", "blue", "black", "luma_steps", "chroma_steps"),
    [
        ("bt709", 0.2126, 0.0722, 16, 219, 224),
        ("bt601-full", 0.299, 0.114, 0, 255, 255),
        ("bt709-full", 0.2126, 0.0722, 0, 255, 255),
    ],
)
def test_other_colours_follow_their_standards(colours, red, blue, black, luma_steps, chroma_steps):
    rgb = np.random.default_rng(0).random((500, 3))
    y = rgb @ [red, 1 - red - blue, blue]
    u, v = (rgb[:, 2] - y) / (2 - 2 * blue), (rgb[:, 0] - y) / (2 - 2 * red)
    y, u, v = black + y * luma_steps, 128 + u * chroma_steps, 128 + v * chroma_steps
    data = np.rint(np.column_stack([y, u, y, v])).astype(np.uint8)
    found = np.asarray(as_picture(Frame(data, 2, 500, "yuyv", colours=colours)))[:, 0]
    assert np.abs(found - 255 * rgb).max() < 2.2  # Half a step in each of Y, U and the result.


def test_only_a_function_of_each_value_becomes_a_table():
    shape, dtype = (3, 4, 4), np.dtype("float32")
    levels = ImageFormat(preprocessor=np.sqrt).fitting(shape, dtype).levels
    np.testing.assert_array_equal(levels, [np.sqrt(np.arange(256, dtype="f4"))] * 3)
    with pytest.raises(NotApplicableError, match="only Python"):
        ImageFormat(preprocessor=lambda x: x - x.mean()).fitting(shape, dtype)


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        ((bytes(23), 4, 4, "nv12"), "has 23 bytes.*takes 24"),
        ((bytes(25), 4, 4, "nv12"), "has 25 bytes.*takes 24"),
        ((bytes(18), 4, 3, "nv12"), "even width and height"),
        ((bytes(18), 3, 3, "yuyv"), "even width,"),
        ((bytes(48), 4, 4, "rgb", 11), "stride is 11.*takes 12"),
        ((bytes(30), 4, 4, "i420", 5), "stride of i420 is even"),
        ((bytes(16), 4, 4, "grey", None, (2, 0, 3, 4)), "no part of"),
        ((bytes(16), 4, 4, "grey", None, (0, 0, 4)), "4 whole number"),
        ((bytes(16), 4.0, 4, "grey"), "2 whole number"),
        ((b"", 0, 0, "grey"), "cannot be 0x0"),
        ((bytes(16), 4, 4, "p010"), "Choose from nv12"),
        ((np.zeros(16), 4, 4, "grey"), "not an array of float64"),
        (("frame.yuv", 4, 4, "grey"), "not str"),
        ((np.zeros((4, 6, 3), np.uint8), 4, 6, "bgr"), "width before the height"),
        ((np.zeros((3, 4, 6), np.uint8), 6, 4, "rgb"), "no rows of 18 bytes"),
        ((np.zeros((6, 8), np.uint8), 4, 8, "nv12"), "no rows of 4 bytes"),
    ],
)
def test_a_frame_that_cannot_be_is_refused(arguments, complaint):
    with pytest.raises(InputError, match=complaint):
        Frame(*arguments)


@pytest.mark.parametrize("shape", [(48,), (1, 48), (48, 1), (4, 12), (4, 6, 2), (1, 4, 6, 2)])
def test_a_frame_reads_a_driver_s_array_where_it_lies(shape):
    array = np.zeros(shape, np.uint8)
    assert np.shares_memory(Frame(array, 4, 4, "yuyv", 12).data, array)


def test_a_frame_cannot_change_after_its_checks():
    with pytest.raises(AttributeError, match="Make a new Frame"):
        Frame(bytes(16), 4, 4, "gray").region = (0, 0, 4000, 4000)


def test_an_array_that_may_be_nv12_is_not_taken_for_grey():
    with pytest.raises(InputError, match=r"Frame\(array, 8, 4, 'nv12'\)"):
        filled(np.zeros((6, 8), np.uint8), 4, 4)
    assert (filled(np.full((6, 8, 1), 7, np.uint8), 4, 4) == 7).all()
