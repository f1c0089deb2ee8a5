"""Makes busy, vivid pictures from a plain one, to show a network the extremes that it may meet.

One photograph lacks most colours, contrasts and directions of edge, so ranges that are set on it
clip others. Patches of all sizes that hide one another have the statistics of natural scenes (the
"dead leaves" model).
"""

import numpy as np
from PIL import Image, ImageOps

_PATCHES = 60
_LARGEST, _SMALLEST = 1.2, 0.05  # As shares of the collage's side.
_PLAIN, _COLOURED, _TILTED = 0.3, 0.5, 0.6  # The share of the patches that are so.


def collage(picture: Image.Image, side: int, seed: int) -> Image.Image:
    """Cover a picture with ever smaller copies of itself, tinted and turned, and plain patches."""
    random = np.random.RandomState(seed)  # Its stream is the same in every release of NumPy.
    canvas = picture.convert("RGB").resize((side, side))
    texture = ImageOps.autocontrast(canvas, cutoff=5)
    for share in np.geomspace(_LARGEST, _SMALLEST, _PATCHES):
        width, height = (max(int(side * share * part), 1) for part in random.uniform(0.3, 1, 2))
        is_coloured = random.rand() < _COLOURED
        if random.rand() < _PLAIN:
            colour = np.broadcast_to(255 * random.randint(0, 2, 3 if is_coloured else 1), 3)
            patch = Image.new("RGB", (width, height), tuple(colour.tolist()))
        else:
            gains = random.uniform(0.2, 1.6, 3) if is_coloured else np.ones(3)
            table = np.minimum(np.outer(gains, range(256)), 255).astype(int)
            patch = texture.resize((width, height)).point(table.ravel().tolist())
        angle = random.uniform(0, 360) if random.rand() < _TILTED else 0
        patch = patch.convert("RGBA").rotate(angle, Image.Resampling.BILINEAR, expand=True)
        left, top = random.randint(0, side, 2).tolist()
        canvas.paste(patch, (left - patch.width // 2, top - patch.height // 2), patch)
    return canvas
