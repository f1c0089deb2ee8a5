import struct
import zlib

import numpy as np
import pytest
from PIL import Image

from accessors import (
    AccessorError,
    CaffePreprocessor,
    ImageAccessor,
    ImageFormat,
    MeanDeviationPreprocessor,
    TFPreprocessor,
)
from accessors.pictures import read_picture

PIXELS = (np.random.RandomState(0).randint(0, 16, (6, 8, 3)) * 17).astype(np.uint8)
PICTURE = Image.fromarray(PIXELS)


def loaded(source, shape=(1, 3, 6, 8), **settings):
    tensor = np.zeros(shape, np.float32)
    assert ImageAccessor(source, ImageFormat(**settings)).access_tensor(tensor)
    return tensor.transpose(0, 2, 3, 1)


def deep_png(pixels):
    def chunk(body):
        return struct.pack(">I", len(body) - 4) + body + struct.pack(">I", zlib.crc32(body))

    rows = b"".join(b"\0" + (row.astype(int) * 257).astype(">u2").tobytes() for row in pixels)
    header = b"IHDR" + struct.pack(">IIBBBBB", 8, 6, 16, 2 if pixels.ndim == 3 else 0, 0, 0, 0)
    return b"\x89PNG\r\n\x1a\n" + b"".join(
        map(chunk, (header, b"IDAT" + zlib.compress(rows), b"IEND"))
    )


WRITTEN = {
    "comments.ppm": b"P6 # by hand\n#again\n  8\t6\r\n255\n" + PIXELS.tobytes(),
    "plain.ppm": b"P3\n8 6\n255\n" + " ".join(map(str, PIXELS.ravel())).encode(),
    "deep.ppm": b"P6\n8 6\n65535\n" + (PIXELS.astype(int) * 257).astype(">u2").tobytes(),
    "shallow.ppm": b"P6\n8 6\n15\n" + (PIXELS // 17).tobytes(),
    "wrong.eps": b"P6 8 6 255\n" + PIXELS.tobytes(),
    "deep.png": deep_png(PIXELS),
}
SAVED = {
    "alpha.png": (PICTURE.convert("RGBA"), "PNG"),
    "palette.png": (PICTURE.quantize(256), "PNG"),
    "UPPER.BMP": (PICTURE, "BMP"),
    "a é.tiff": (PICTURE, "TIFF"),
    "cmyk.tiff": (PICTURE.convert("CMYK"), "TIFF"),
    "lossless.webp": (PICTURE, "WEBP"),
    "wrong.jpg": (PICTURE, "PNG"),
}


@pytest.mark.parametrize("name", [*WRITTEN, *SAVED])
def test_the_same_pixels_in_any_form(tmp_path, name):
    if name in WRITTEN:
        (tmp_path / name).write_bytes(WRITTEN[name])
    else:
        SAVED[name][0].save(tmp_path / name, SAVED[name][1], lossless=True)
    np.testing.assert_array_equal(loaded(tmp_path / name)[0], PIXELS)


@pytest.mark.parametrize("channels", [1, 3])
def test_deep_grey_is_scaled_and_not_clipped(tmp_path, channels):
    grey = PIXELS[..., 0]
    (tmp_path / "a.png").write_bytes(deep_png(grey))
    (tmp_path / "b.pgm").write_bytes(
        b"P5 8 6 4095\n" + (grey // 17 * np.uint16(273)).astype(">u2").tobytes()
    )
    assert (loaded(tmp_path, (2, channels, 6, 8)) == grey[..., None]).all()


@pytest.mark.parametrize("mode", ["RGB", "CMYK"])
def test_a_rotated_jpeg_comes_out_upright(tmp_path, mode):
    upright = np.kron(PIXELS[:2, :3], np.ones((8, 8, 1), np.uint8))
    exif = Image.Exif()
    exif[0x0112] = 6
    stored = Image.fromarray(np.rot90(upright)).convert(mode)
    stored.save(tmp_path / "a.jpg", exif=exif, quality=100, subsampling=0)
    np.testing.assert_allclose(loaded(tmp_path / "a.jpg", (1, 3, 16, 24))[0], upright, atol=3)


def test_the_crop_is_timms():
    """timm resizes 451 × 300 to 353 × 235, and rounds the margins 64.5 and 5.5 to even."""
    cat = Image.fromarray(np.random.RandomState(1).randint(0, 256, (300, 451, 3), np.uint8))
    tensor = np.zeros((3, 224, 224), np.float32)
    ImageFormat(crop=0.95, interpolation="bicubic").fill(tensor, cat)
    resized = np.asarray(cat.resize((353, 235), Image.Resampling.BICUBIC))
    np.testing.assert_array_equal(tensor.transpose(1, 2, 0), resized[6:230, 64:288])


def test_a_thin_strip_is_not_blown_up():
    tensor = np.zeros((3, 224, 224), np.float32)
    ImageFormat(crop=0.9).fill(tensor, Image.new("RGB", (2_000_000, 1), (9, 9, 9)))
    assert (tensor == 9).all()


@pytest.mark.parametrize(
    ("bgr", "preprocessor", "expected"),
    [
        (True, CaffePreprocessor((1, 2, 3), scale=0.5), (PIXELS[..., ::-1] - [3, 2, 1]) / 2),
        (False, TFPreprocessor(), PIXELS / 127.5 - 1),
        (False, TFPreprocessor(0, 1), PIXELS / 255),
        (False, MeanDeviationPreprocessor((1, 2, 3), (4,)), (PIXELS - [1, 2, 3]) / 4),
    ],
)
def test_preprocessors(tmp_path, bgr, preprocessor, expected):
    PICTURE.save(tmp_path / "a.png")
    actual = loaded(tmp_path / "a.png", bgr=bgr, preprocessor=preprocessor)[0]
    np.testing.assert_allclose(actual, expected, atol=1e-6)


def test_a_folder_fills_batches_in_order(tmp_path):
    for value in (3, 1, 2):
        Image.new("L", (2, 2), value).save(tmp_path / f"{value}.PNG")
    (tmp_path / "._1.png").write_text("a resource fork")
    (tmp_path / "notes.txt").write_text("no picture")
    accessor, tensor, seen = ImageAccessor(tmp_path), np.zeros((2, 1, 1, 1), np.uint8), []
    while accessor.access_tensor(tensor):
        seen.append(tensor.ravel().tolist())
    assert seen == [[1, 2], [3, 3]]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "not a picture"),
        (b"%!PS-Adobe-3.0 EPSF-3.0\n%%BoundingBox: 0 0 8 8\n", "not a picture"),
        (WRITTEN["comments.ppm"][:-9], "cut-off"),
        (b"P6 100000 100000 255\n", "limit"),
        (b"P6 13300 13300 255\n", "limit"),
    ],
)
def test_a_bad_picture_is_named(tmp_path, content, cause):
    (tmp_path / "x.ppm").write_bytes(content)
    with pytest.raises(AccessorError, match=f"x.ppm .*{cause}"):
        loaded(tmp_path / "x.ppm")


def test_a_rotated_grey_tiff_comes_out_upright(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(np.rot90(PIXELS[..., 0])).save(tmp_path / "a.tif", exif=exif)
    assert (loaded(tmp_path / "a.tif") == PIXELS[..., :1]).all()


@pytest.mark.parametrize("first", [10, 32, 35, 200])
@pytest.mark.parametrize(
    ("ending", "trailer"),
    [
        *((ending, b"") for ending in (b"\n", b" ", b"\r", b"\r\n", b" \n", b"\n\n", b" # x\n")),
        (b"\n# made by hand\n", b""),
        (b"\n", b"\n"),
        (b"\r\n", b"\r\n"),
        (b"\n", b"P6 1 1 255\nabc"),
    ],
)
def test_the_end_of_a_ppm_header_never_shifts_the_pixels(tmp_path, first, ending, trailer):
    pixels = bytes([first, 1, 2, 3, 4, 5])
    (tmp_path / "x.ppm").write_bytes(b"P6\r\n2 1\r\n255" + ending + pixels + trailer)
    assert read_picture(tmp_path / "x.ppm").tobytes() == pixels
