"""Transparent and deep pictures are read as they are seen, and none in a folder goes unseen."""

import struct
import zlib

import numpy as np
import pytest
from PIL import Image

from accessors import AccessorError
from accessors.class_lookup import ClassLookup
from accessors.picture_lists import read_class_folders
from accessors.pictures import as_picture, list_pictures, read_picture
from graph_examples.support.notices import warnings_to

INK = np.eye(8, dtype=bool)
ALPHA = Image.fromarray(INK).convert("L")
RAMP = np.linspace(0, 255, 16).astype(np.uint8).reshape(4, 4)
HEIC = b"\0\0\0\x18ftypheic\0\0\0\0mif1heic"


def grey(picture):
    return np.asarray(picture)[..., 1]


def drawing(mode, colour="black"):
    picture = Image.new(mode, INK.shape, colour)
    picture.putalpha(ALPHA)
    return picture


def keyed_png(depth, colour_type, key, row):
    """Make a PNG of two pixels, in which `key` is the transparent colour."""
    header = b"IHDR" + struct.pack(">IIBBBBB", 2, 1, depth, colour_type, 0, 0, 0)
    chunks = header, b"tRNS" + key, b"IDAT" + zlib.compress(b"\0" + row), b"IEND"
    return b"\x89PNG\r\n\x1a\n" + b"".join(
        struct.pack(">I", len(body) - 4) + body + struct.pack(">I", zlib.crc32(body))
        for body in chunks
    )


@pytest.mark.parametrize(
    "name", ["RGB.png", "L.png", "RGB.tiff", "L.tiff", "RGB.webp", "P.png", "P.gif"]
)
def test_a_black_drawing_lies_on_white(tmp_path, name):
    if name.startswith("P"):
        picture = Image.fromarray(INK.astype(np.uint8))
        picture.putpalette([0, 0, 0, 0, 0, 1])
        picture.save(tmp_path / name, transparency=0)
    else:
        drawing(name.partition(".")[0]).save(tmp_path / name, lossless=True)
    np.testing.assert_array_equal(grey(read_picture(tmp_path / name)), 255 * ~INK)


@pytest.mark.parametrize(
    ("depth", "colour_type", "key", "row"),
    [
        (2, 0, b"\0\1", b"\x10"),
        (4, 0, b"\0\1", b"\x01"),
        (8, 0, b"\0\1", b"\0\1"),
        (16, 0, b"\0\1", b"\0\0\0\1"),
        (8, 2, b"\0\1" * 3, b"\0\0\0\1\1\1"),
        (16, 2, b"\2\0" * 3, bytes(6) + b"\2\0" * 3),
    ],
)
def test_a_transparent_colour_of_any_depth(depth, colour_type, key, row):
    assert grey(as_picture(keyed_png(depth, colour_type, key, row))).tolist() == [[0, 255]]


def test_transparency_in_memory_a_white_drawing_and_an_unused_channel():
    black = drawing("RGB")
    for given in (black, np.asarray(black), black.convert("RGBa"), drawing("L").convert("La")):
        np.testing.assert_array_equal(grey(as_picture(given)), 255 * ~INK)
    np.testing.assert_array_equal(grey(as_picture(drawing("RGB", "white"))), 255 * INK)
    assert grey(as_picture(np.array([[[1, 2, 3, 0]]], np.uint8))) == 2
    assert grey(as_picture(np.array([[[0, 0, 0, 51]]], np.uint8))) == 204


@pytest.mark.parametrize(
    ("dtype", "white"),
    [
        ("i4", 255),
        ("i4", 65535),
        ("i4", 2**31 - 1),
        ("u2", 65535),
        ("f4", 1),
        ("f4", 255),
        ("f4", 65535),
    ],
)
def test_deep_grey(tmp_path, dtype, white):
    values = RAMP / 255 * white
    Image.fromarray((values if dtype == "f4" else values.round()).astype(dtype)).save(
        tmp_path / "a.tif"
    )
    np.testing.assert_array_equal(grey(read_picture(tmp_path / "a.tif")), RAMP)


def test_unsigned_32_bit_grey(tmp_path):
    path = tmp_path / "a.tif"
    Image.fromarray((RAMP.astype("u4") * 0x01010101).view("i4")).save(path)
    signed, unsigned = (struct.pack("<HHII", 339, 3, 1, kind) for kind in (2, 1))
    path.write_bytes(path.read_bytes().replace(signed, unsigned))
    np.testing.assert_array_equal(grey(read_picture(path)), RAMP)


@pytest.mark.parametrize("values", [[0, 4095], [-1000, 200], [0.0, 3.5], [0.0, np.nan]])
def test_grey_on_no_usual_scale_is_refused(tmp_path, values):
    dtype = "f4" if isinstance(values[0], float) else "i4"
    Image.fromarray(np.array([values], dtype)).save(tmp_path / "a.tif")
    with pytest.raises(AccessorError, match="which is white"):
        read_picture(tmp_path / "a.tif")


def fill(folder, *names, kind="PNG"):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (8, 8), "white").save(folder / name, kind)


def test_links_are_followed_and_loops_are_not(tmp_path):
    fill(tmp_path, "val/0/a.png", "store/b.png", "stray.png")
    links = {"val/1": "../store", "val/0/up": "..", "store/top": "..", "store/val": "../val"}
    for name, target in links.items():
        (tmp_path / name).symlink_to(target)
    found = read_class_folders(tmp_path / "val", ClassLookup(None, 3).find, 3, True)
    assert [(one.path[-5:], one.class_id) for one in found] == [("a.png", 0), ("b.png", 1)]
    for target in ("unmounted", "2"):
        (tmp_path / "val/2").symlink_to(target)
        with pytest.raises(AccessorError, match="leads nowhere"):
            list_pictures(tmp_path / "val")
        (tmp_path / "val/2").unlink()


def test_pictures_are_told_by_content_and_the_rest_is_named(tmp_path):
    kinds = {"a.avif": "AVIF", "b.jfif": "JPEG", "c": "PNG", "d.heic": "JPEG", "e.tga": "TGA"}
    for name, kind in kinds.items():
        fill(tmp_path, name, kind=kind)
    for name in ("notes.txt", "z.json", ".DS_Store", "._a.avif"):
        (tmp_path / name).write_text("text")
    said = []
    with warnings_to(said.append):
        found = list_pictures(tmp_path)
    assert [path.name for path in found] == list(kinds)
    assert all(grey(read_picture(path)).min() > 250 for path in found)
    assert len(said) == 1 and "notes.txt" in said[0] and "1 more" in said[0]


@pytest.mark.parametrize("name", ["b.heic", "b", "b.dng", "b.jpg"])
def test_a_picture_that_cannot_be_decoded_is_refused(tmp_path, name):
    (tmp_path / name).write_bytes(HEIC)
    with pytest.raises(AccessorError, match="Convert it"):
        [read_picture(path) for path in list_pictures(tmp_path)]


def test_numbered_folders_need_labels_or_leading_zeros(tmp_path):
    def classes(folder, labels=None):
        found = read_class_folders(tmp_path / folder, ClassLookup(labels, 12).find, 12, not labels)
        return {int(one.path.split("/")[-2]): one.class_id for one in found}

    fill(
        tmp_path,
        *(f"bare/{n}/a.png" for n in range(12)),
        *(f"padded/{n:02}/a.png" for n in range(12)),
    )
    with pytest.raises(AccessorError, match="rename 2 to 02"):
        classes("bare")
    assert classes("padded") == {n: n for n in range(12)}
    assert classes("bare", sorted(map(str, range(12))))[10] == 2
