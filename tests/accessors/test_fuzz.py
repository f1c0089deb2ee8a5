"""Damaged files are read or refused, and nothing else. FUZZ_ROUNDS makes the run longer."""

import io
import os
import random

import numpy as np
import pytest
from PIL import Image

from accessors import AccessorError, read_arrays, read_labels, read_validation_list
from accessors.pictures import read_picture

ROUNDS = int(os.environ.get("FUZZ_ROUNDS", "200"))
PIECES = [
    *(bytes([b]) for b in b"\0\xff\n\r\t ,;:\"'{}()-#019"),
    b"9" * 30,
    b"\xff\xfe",
    "²".encode(),
]
PIXELS = np.arange(48, dtype=np.uint8).reshape(4, 4, 3)


def saved(save):
    content = io.BytesIO()
    save(content)
    return content.getvalue()


SEEDS = {
    "labels": (lambda path: read_labels(path, 3), b"id,name\n0,n01440764 a\n1,'b'\n2,c\n"),
    "gaps": (read_labels, b"0 a\n1 b\n3 c\n"),
    "validation": (read_validation_list, b'file,class\n"a b.jpg",1\nc.png 22\n'),
    "table": (read_validation_list, b",file,class\n0,a.jpg,1\n1,c.png,22,cat\n"),
    "npy": (read_arrays, saved(lambda file: np.save(file, PIXELS))),
    "npz": (read_arrays, saved(lambda file: np.savez_compressed(file, PIXELS, PIXELS.T))),
    "ppm": (read_picture, saved(lambda file: Image.fromarray(PIXELS).save(file, "PPM"))),
    "png": (read_picture, saved(lambda file: Image.fromarray(PIXELS).save(file, "PNG"))),
}


@pytest.mark.parametrize("kind", SEEDS)
def test_damage_is_survived(tmp_path, kind):
    read, seed = SEEDS[kind]
    generator, path, refused = random.Random(kind), tmp_path / "damaged", 0
    for _ in range(ROUNDS):
        content = bytearray(seed)
        for _ in range(generator.randint(1, 4)):
            at, length = generator.randrange(len(content) + 1), generator.choice([0, 1, 1, 1, 9])
            content[at : at + length] = generator.choice([*PIECES, b"", generator.randbytes(1)])
        path.write_bytes(content)
        try:
            read(path)
        except AccessorError as error:
            assert "damaged" in str(error)  # The file's name.
            refused += 1
    assert refused
