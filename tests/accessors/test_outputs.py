import numpy as np
import pytest
from PIL import Image

import accessors
from accessors import AccessorError, compare


def test_one_value_in_four_is_75_percent(tmp_path, capsys):
    np.save(tmp_path / "ref.npy", np.array([1, 2, 3, 4], np.float32))
    accessor = accessors.NumPyAccessor(tmp_path / "ref.npy")
    assert not accessor.access_tensor(np.array([[1, 2, 6, 4]], np.float32))
    first, second, third = capsys.readouterr().out.splitlines()
    assert first == f"Results: 75 % matches with the provided output[{tmp_path}/ref.npy]."
    assert second.startswith("         3 out of 4 matches")
    assert "L2 error 0.548; largest error 3 at [0, 2]; the top class differs" in third


@pytest.mark.parametrize(
    ("actual", "expected", "passed"),
    [
        (np.nan, np.nan, False),
        (1.0, np.inf, False),
        (np.inf, np.inf, True),
        (1000.1, 1000.0, True),
        (1000.2, 1000.0, False),
        (np.uint8(0), np.uint8(255), False),
    ],
)
def test_what_matches(actual, expected, passed):
    assert compare(actual, expected).passed is passed


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
@pytest.mark.parametrize(
    ("shape", "axis"), [((1, 100, 6), 2), ((1, 84, 300), 1), ((15, 40), 0), ((1, 3, 4, 4, 9), 4)]
)
def test_scores_cannot_hide_beside_boxes_along_any_axis(tmp_path, shape, axis, dtype):
    right = np.random.default_rng(0).uniform(0, 640, shape)
    np.moveaxis(right, axis, 0)[4] /= 640
    np.save(tmp_path / "ref.npy", right.astype(np.float32))
    wrong = right.copy()
    np.moveaxis(wrong, axis, 0)[4] *= 1.1
    accessor = accessors.NumPyAccessor(tmp_path / "ref.npy")
    assert accessor.access_tensor(right.astype(dtype))
    assert not accessor.access_tensor(wrong.astype(dtype))


@pytest.mark.parametrize("size", [1e-20, 1e-6, 1, 1e6])
def test_the_default_follows_the_scale_and_given_tolerances_do_not(size):
    right = size * np.linspace(-1, 1, 101)
    assert compare(right + 1e-5 * size, right).passed
    assert not compare(right + 1e-3 * size, right).passed
    assert compare(right + 0.5, right, atol=0.501, rtol=0).passed
    assert not compare(right + 0.5, right, atol=0.499, rtol=0).passed


def test_a_channel_that_a_relu_has_all_but_silenced_is_not_held_to_its_own_scale():
    right = np.random.default_rng(0).uniform(0, 50, (1, 4, 8, 8)).astype(np.float16)
    right[0, 0] = 0
    rounded = right.copy()
    right[0, 0, 3, 3], rounded[0, 0, 3, 3] = 0.01, 0.06
    assert compare(rounded, right).passed


def test_the_percentage_is_rounded_down():
    assert compare(np.arange(10**5) == 7, np.zeros(10**5)).percent == 99.99


def test_only_leading_ones_may_differ():
    with pytest.raises(AccessorError, match=r"\(4, 1\), but \(1, 4\)"):
        compare(np.zeros((1, 4)), np.zeros((4, 1)))


def test_top_n_is_stable_and_prints_codes_whole(capsys):
    accessor = accessors.TopNPredictionsAccessor(["a", "b", "c"], 2)
    accessor.access_tensor(np.array([[0, 200, 200]], np.uint8))
    accessor.access_tensor(np.array([np.nan, 0.25, 0.5], np.float16).reshape(1, 3, 1, 1))
    title = "---------- Top 2 predictions ----------\n\n"
    assert capsys.readouterr().out == (
        f"{title}200 - [id = 1], b\n200 - [id = 2], c\n"
        f"{title}0.5000 - [id = 2], c\n0.2500 - [id = 1], b\n"
    )


def test_fillers():
    tensor, again = np.full(500, np.nan), np.empty(500)
    dummy = accessors.DummyAccessor(2)
    assert [dummy.access_tensor(tensor) for _ in range(3)] == [True, True, False]
    assert not tensor.any()
    for array in (tensor, again):
        accessors.RandomAccessor(-2, 3, seed=5).access_tensor(array)
    assert (tensor == again).all() and -2 <= tensor.min() < -1.9 and 2.9 < tensor.max() < 3


def test_writers(tmp_path, capsys):
    tensor = np.arange(2400, dtype=np.float32).reshape(2, 3, 20, 20) % 256
    accessors.SaveNumPyAccessor(tmp_path / "out").access_tensor(tensor)
    accessors.PPMWriter(tmp_path / "p", bgr=True).access_tensor(tensor)
    accessors.PrintAccessor().access_tensor(tensor)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["out", "p0.ppm", "p1.ppm"]
    np.testing.assert_array_equal(np.load(tmp_path / "out"), tensor)
    with Image.open(tmp_path / "p1.ppm") as picture:
        np.testing.assert_array_equal(picture, tensor[1, ::-1].transpose(1, 2, 0))
    assert capsys.readouterr().out.count(".") == tensor.size


def test_detections_are_scaled_to_the_picture_and_drawn(capsys):
    accessor = accessors.DetectionOutputAccessor([(200, 100)], ["background", "cat"])
    accessor.access_tensor(np.array([[[0, 1, 0.9987, 0.0625, 0.25, 0.5, 0.75], [0] * 7]]))
    assert capsys.readouterr().out.endswith("0       cat     0.9987       [12.5, 25, 100, 75]\n")
    drawn = accessors.draw_detections(Image.new("RGB", (200, 100)), accessor.detections)
    assert drawn.getbbox() == (12, 25, 101, 76) and drawn.getpixel((60, 60)) == (0, 0, 0)
    accessor.access_tensor(np.zeros((1, 4, 7)))
    assert capsys.readouterr().out.endswith("No detection found.\n")


def test_yolo_heads_decode_as_in_darknet():
    heads = [np.zeros((1, 3, 7, side, side), np.float32) for side in (13, 26, 52)]
    heads[1][0, 2, :, 5, 9] = 0.5, 0.5, np.log(2), 0, 0.9, 0, 1  # Anchor 59 × 119, cells of 16.
    heads[1][0, 2, :, 5, 10] = 0, 0.5, np.log(2), 0, 0.8, 0, 1  # The same object, less sure.
    rows = accessors.decode_yolo([h.reshape(1, 21, *h.shape[3:]) for h in heads], (416, 416))
    corners = np.array([152 - 59, 88 - 59.5, 152 + 59, 88 + 59.5]) / 416
    np.testing.assert_allclose(rows, [[0, 1, 0.9, *corners]], rtol=1e-6)
