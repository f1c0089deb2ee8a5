"""The C's decoders give Pillow's very pixels, and survive damaged files under the sanitisers."""

import io
import itertools
import struct
import zlib
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, PngImagePlugin

from accessors.pictures import read_picture
from tests.bundle.conftest import SANITIZE, start

RANDOM = np.random.default_rng(0)
SIZES = [(1, 1), (4, 3), (5, 18), (37, 29), (48, 32)]
ADAM7 = [(0, 0, 8, 8), (4, 0, 8, 8), (0, 4, 4, 8), (2, 0, 4, 4), (0, 2, 2, 4), (1, 0, 2, 2)]
ADAM7 += [(0, 1, 1, 2)]


@pytest.fixture(scope="module")
def program(sanitized):
    build = sanitized / "build"
    objects = *build.glob("program/pictures/*.o"), build / "program/output.o"
    headers = (f"-I{sanitized / name}" for name in ("include", "src", "src/library", "src/program"))
    own = Path(__file__).with_name("decoding.c"), "-D_GNU_SOURCE", "-lm", "-o", build / "decoding"
    built = start("cc", "-Wall", "-Werror", *SANITIZE, *headers, *objects, *own)
    assert built.returncode == 0, built.stderr
    return build / "decoding"


@pytest.fixture
def decode(program, tmp_path):
    """Gives each file's path and exit status, and all the messages."""

    def run(contents):
        paths = [tmp_path / str(number) for number in range(len(contents))]
        for path, content in zip(paths, contents, strict=True):
            path.write_bytes(content)
        done = start(program, *paths)
        return dict(zip(paths, map(int, done.stdout.split()), strict=True)), done.stderr

    return run


def scene(size, mode="RGB"):
    """Smooth colours with sharp specks, which reach both ends of the range."""
    smooth = Image.fromarray(RANDOM.integers(0, 256, (4, 4, 4), np.uint8)).resize(size)
    specks = RANDOM.choice(np.uint8([0, 255]), (*size[::-1], 4))
    pixels = np.where(RANDOM.random((*size[::-1], 1)) < 0.1, specks, smooth)
    if mode == "CMYK":
        return Image.frombytes(mode, size, pixels.tobytes())
    return Image.fromarray(pixels if "A" in mode else pixels[..., :3]).convert(mode)


def saved(picture, kind, **options):
    picture.save(content := io.BytesIO(), kind, **options)
    return content.getvalue()


def without(jpeg, marker):
    while (at := jpeg.find(marker, 0, jpeg.index(b"\xff\xda"))) >= 0:
        jpeg = jpeg[:at] + jpeg[at + 2 + int.from_bytes(jpeg[at + 2 : at + 4]) :]
    return jpeg


def resampled(size, subsampling, sampling):
    """Pillow writes few samplings. The same blocks, arranged otherwise, are of another picture."""
    jpeg = bytearray(saved(scene((64, 64)), "JPEG", subsampling=subsampling))
    at = jpeg.index(b"\xff\xc0")
    jpeg[at + 5 : at + 9], jpeg[at + 11] = struct.pack(">HH", *size[::-1]), sampling
    return bytes(jpeg)


def turned(orientation):
    exif = Image.Exif()
    exif.endian, exif[0x10F], exif[0x112] = "<>"[orientation % 2], "maker", orientation
    return exif


def jpegs():
    for size, progressive in itertools.product(SIZES, (False, True)):
        for subsampling, quality in enumerate((100, 30, 85)):
            options = {"subsampling": subsampling, "quality": quality, "progressive": progressive}
            yield saved(scene(size), "JPEG", restart_marker_blocks=size[0] % 3, **options)
        for mode in ("L", "CMYK"):
            yield saved(scene(size, mode), "JPEG", progressive=progressive, optimize=True)
    yield from (resampled((61, 59), 1, 0x12), resampled((61, 59), 2, 0x41))
    yield saved(scene((20, 20)), "JPEG", keep_rgb=True)
    inks = saved(scene((20, 20), "CMYK"), "JPEG")
    yield inks[: (at := inks.index(b"Adobe") + 11)] + b"\2" + inks[at + 1 :]  # YCCK
    yield without(saved(scene((64, 64)), "JPEG", quality=98), b"\xff\xc4")  # Motion JPEG
    yield saved(scene((9, 9)), "JPEG").replace(b"\xff\xda", b"junk\xff\xff\xda") + b"trailer"
    yield from (saved(scene((7, 5)), "JPEG", exif=turned(number)) for number in range(10))
    yield saved(scene((7, 5)), "JPEG", xmp=b'<x tiff:Orientation="6"/>')


def chunk(name, content):
    return struct.pack(
        f">I{len(content) + 4}sI", len(content), name + content, zlib.crc32(name + content)
    )


def png(size, kind, depth, interlaced, keyed):
    """Any bytes are a picture, whichever filter each row names."""
    bits, rows = depth * {0: 1, 2: 3, 3: 1, 4: 2, 6: 4}[kind], b""
    for x, y, across, down in ADAM7 if interlaced else [(0, 0, 1, 1)]:
        count = (len(range(x, size[0], across)) * bits + 7) // 8
        for _ in range(y, size[1] if count else 0, down):
            rows += bytes([RANDOM.integers(5), *RANDOM.choice([0, 0, 1, 130, 255], count)])
    packer = zlib.compressobj(RANDOM.choice([0, 9, 9]), strategy=RANDOM.choice([0, zlib.Z_FIXED]))
    stream = packer.compress(rows) + packer.flush()
    chunks = [chunk(b"IHDR", struct.pack(">IIBBxxB", *size, depth, kind, interlaced))]
    chunks += [chunk(b"PLTE", RANDOM.bytes(3 << depth))] if kind == 3 else []
    keys = {0: bytes(2), 2: bytes(6), 3: RANDOM.bytes(2)}
    chunks += [chunk(b"tRNS", keys[kind])] if keyed and kind in keys else []
    chunks += [chunk(b"IDAT", stream[:5]), chunk(b"IDAT", stream[5:]), chunk(b"IEND", b"")]
    return b"\x89PNG\r\n\x1a\n" + b"".join(chunks)


def pngs():
    kinds = {0: (1, 2, 4, 8, 16), 2: (8, 16), 3: (1, 2, 4, 8), 4: (8, 16), 6: (8, 16)}
    for kind, depths in kinds.items():
        for depth, interlaced, keyed in itertools.product(depths, (0, 1), (0, 1)):
            yield png(SIZES[RANDOM.integers(1, 5)], kind, depth, interlaced, keyed)
    yield from (png((1, 1), 2, 8, 1, 0), saved(scene((200, 150)), "PNG"))
    (unseen := scene((9, 9))).putalpha(0)
    (white := Image.new("RGB", (9, 9), "white")).putalpha(scene((9, 9), "L"))
    yield from (saved(unseen, "PNG"), saved(white, "PNG"))
    yield saved(scene((7, 5)), "PNG", exif=turned(6))
    for packed in (False, True):
        notes, exif = PngImagePlugin.PngInfo(), turned(7).tobytes()
        notes.add_text("Raw profile type exif", f"\nexif\n{len(exif)}\n{exif.hex()}\n", packed)
        yield saved(scene((7, 5)), "PNG", pnginfo=notes)


def bmp(bits, height=3, masks=(), header=40):
    fields = struct.pack(
        f"<IiiHHI20x{len(masks)}I", header, 5, height, 1, bits, 3 * bool(masks), *masks
    )
    start = fields.ljust(header, b"\0") + RANDOM.bytes(4 << bits if bits <= 8 else 0)
    return struct.pack("<2s8xI", b"BM", 14 + len(start)) + start + RANDOM.bytes(60)


def plain_pictures():
    for mode in ("1", "L", "P", "RGB", "RGBA"):
        yield saved(scene((13, 7), mode), "BMP")
    yield from (bmp(4), bmp(16), bmp(24, -3), bmp(16, masks=(0xF800, 0x7E0, 0x1F)))
    yield bmp(32, masks=(0xFF0000, 0xFF00, 0xFF, 0xFF000000), header=124)
    for end in (b"\n", b"\r\n", b" # a comment\n"):
        yield b"P6\r\n# made by hand\r\n3 2\r\n255" + end + bytes(range(100, 118))
    yield from (b"P5 3 2 100\n" + bytes(range(95, 101)), b"P6 2 2 65535\n" + RANDOM.bytes(24))
    yield from (b"P2 3 1 15\n0 7\n15\n", b"P3\n1 1\n255\n# red\n255 9 0")


@pytest.mark.parametrize("files", [jpegs, pngs, plain_pictures])
def test_pixels_are_those_that_python_reads(files, decode):
    statuses, messages = decode([*files()])
    assert not messages and set(statuses.values()) == {0}
    for path in statuses:
        ours = np.asarray(Image.open(f"{path}.ppm"))
        np.testing.assert_array_equal(ours, np.asarray(read_picture(path)), str(path), strict=True)


def with_sound_checksums(content):
    """Damage must get past a PNG's checksums to reach its decoder."""
    if not content.startswith(b"\x89PNG"):
        return content
    mended, rest = content[:8], content[8:]
    while rest:
        length = int.from_bytes(rest[:4])
        mended, rest = mended + chunk(rest[4:8], rest[8 : 8 + length]), rest[12 + length :]
    return mended


def test_damaged_files_are_decoded_or_refused(decode):
    contents = []
    for content in [*jpegs(), *pngs(), *plain_pictures()]:
        damaged = np.frombuffer(content, np.uint8).copy()
        places = RANDOM.integers(2, min(len(content), RANDOM.choice([200, 900])), 2)
        damaged[places] ^= RANDOM.integers(1, RANDOM.choice([8, 256]), 2, np.uint8)
        contents.append(with_sound_checksums(damaged.tobytes()))
    statuses, messages = decode(contents)
    assert set(statuses.values()) == {0, 2}, messages
    assert len(messages.splitlines()) == [*statuses.values()].count(2)


def test_a_cut_off_file_or_another_format_is_refused_with_the_cure(decode):
    whole = [saved(scene((40, 40)), kind) for kind in ("JPEG", "PNG", "BMP", "PPM")]
    whole.append(saved(scene((40, 40)), "JPEG", progressive=True))
    cut = [content[: len(content) * part // 8] for content in whole for part in range(1, 8)]
    statuses, messages = decode(cut)
    assert set(statuses.values()) == {2} and messages.count("Copy or save it again") == len(cut)
    others = [b"", saved(scene((9, 9)), "GIF"), whole[0].replace(b"\xff\xc0", b"\xff\xc9")]
    statuses, messages = decode(others)
    assert set(statuses.values()) == {2} and messages.count("Convert it") == len(others)
