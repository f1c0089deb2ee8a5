"""How much of a layer one work-item computes, for each family of devices. Data only.

Valhall's are the largest that Mesa's compiler keeps in 64 registers, and the smallest whose loop is
still mostly multiplies. The older Malis' follow Compute Library and LiteRT. None has been timed on
a Mali by this project: the tuner does that on the user's own.
"""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np

from graph_examples.support.errors import InputError

Precision = Literal["f32", "f16", "int8"]


def precision_of(dtype: np.dtype[Any]) -> Precision:
    return "int8" if dtype.kind != "f" else "f32" if dtype == np.float32 else "f16"


@dataclass(frozen=True)
class Features:
    """The optional arithmetic that a device has, and the longest side of an image, if any."""

    half: bool = False
    dot: bool = False
    image_side: int = 0


@dataclass(frozen=True)
class Tile:
    """A work-item's sums: `pixels` by `vectors` of `width` channels, fed `depth` at a step."""

    pixels: int
    vectors: int
    width: int
    depth: int = 1


@dataclass(frozen=True)
class AttentionTile:
    """A work-item's share of attention.

    So many `keys` at a step. A GPU's `vectors` are of values, a CPU's of queries.
    """

    keys: int
    vectors: int


@dataclass(frozen=True, kw_only=True)
class Family:
    name: str
    gemm: Mapping[Precision, tuple[Tile, ...]]  # The largest first.
    # Each pixel of a strided layer or a window needs registers for a pointer, or two if padded.
    unpadded_gemm: Mapping[Precision, tuple[Tile, ...]] | None = None
    padded_gemm: Mapping[Precision, tuple[Tile, ...]] | None = None
    # An input is staged unless it can be loaded this many channels at a time.
    least_depth: Mapping[Precision, int] = field(default_factory=lambda: _ANY_DEPTH)
    # With weights in an image, the texture unit relieves the load unit, and other tiles are best.
    # By kind of layer: "pointwise", "even" for windows whose pixels are evenly spaced, or "any".
    image_gemm: Mapping[str, Mapping[Precision, tuple[Tile, ...]]] | None = None
    neighbours: int = 1  # Work-items whose loads of weights share a cache line.
    width: int  # Channels in a vector, in every other kernel.
    sliding_pixels: tuple[int, ...]
    sliding_vectors: int = 1024  # The sums, taps and columns that a sliding tile may keep alive.
    half_depthwise: Tile | None = None  # Twice as wide, so that a load of halves is a full one.
    winograd_widths: Mapping[int, int]  # By a patch's side, which has (side + 2)² vectors alive.
    attention: AttentionTile
    flops_per_byte: float  # What a byte from memory costs, to weigh Winograd's larger weights.
    group: int  # Work-items in a work-group.
    min_items: int  # Tiles shrink until a launch has this many work-items.
    # The operations that fit in the pause between two launches: a guess of 10 µs at the peak rate.
    # Depthwise and pointwise layers share a launch if that wastes fewer.
    launch_work: int = 0
    serial: bool = False  # A work-item is a loop on a CPU core, not a lane of a warp.
    widest_vector: int = 16  # In lanes. Mesa's Midgard compiler aborts on more than four.
    scalar: bool = False  # Each lane of a vector takes instructions of its own.
    dot_products: bool = True  # False where a driver could only emulate them.


def _tiles(*rows: tuple[int, int, int, int]) -> tuple[Tile, ...]:
    return tuple(Tile(*row) for row in rows)


_ANY_DEPTH: Mapping[Precision, int] = {"f32": 1, "f16": 1, "int8": 1}
_GPU_DEPTH: Mapping[Precision, int] = {"f32": 4, "f16": 8, "int8": 8}
_ONE_PIXEL = (1, 1, 4, 16)
_GPUS = (
    Family(
        name="midgard",
        gemm={
            "f32": _tiles((2, 1, 4, 4), (1, 1, 4, 4)),
            "f16": _tiles((2, 1, 4, 4), (1, 1, 4, 4)),
            "int8": _tiles((2, 1, 4, 4), (1, 1, 4, 4)),
        },
        least_depth={"f32": 4, "f16": 4, "int8": 4}, neighbours=4, width=4,
        sliding_pixels=(2, 1), sliding_vectors=10, winograd_widths={2: 2},
        attention=AttentionTile(4, 4),
        flops_per_byte=6, group=32, min_items=1024, widest_vector=4, dot_products=False,
    ),
    Family(
        name="bifrost",
        gemm={
            "f32": _tiles((4, 1, 4, 4), (2, 1, 4, 8), _ONE_PIXEL),
            "f16": _tiles((4, 1, 4, 8), (2, 1, 4, 8), _ONE_PIXEL),
            "int8": _tiles((4, 1, 4, 16), (2, 1, 4, 16), _ONE_PIXEL),
        },
        padded_gemm={
            "f32": _tiles((2, 1, 4, 8), (2, 1, 4, 4), _ONE_PIXEL),
            "f16": _tiles((3, 1, 4, 8), (2, 1, 4, 8), _ONE_PIXEL),
            "int8": _tiles((3, 1, 4, 16), (2, 1, 4, 16), _ONE_PIXEL),
        },
        least_depth=_GPU_DEPTH, neighbours=4, width=4,
        sliding_pixels=(3, 2, 1), sliding_vectors=10, winograd_widths={2: 2, 4: 1},
        attention=AttentionTile(4, 8),
        flops_per_byte=10, group=32, min_items=1024, scalar=True,
    ),
    Family(
        name="valhall",
        gemm={
            "f32": _tiles((3, 2, 4, 4), (4, 1, 4, 4), _ONE_PIXEL),
            "f16": _tiles((4, 1, 4, 16), _ONE_PIXEL),
            "int8": _tiles((3, 2, 4, 16), (4, 2, 4, 8), (4, 1, 4, 16), _ONE_PIXEL),
        },
        unpadded_gemm={
            "f32": _tiles((3, 2, 4, 4), _ONE_PIXEL),
            "f16": _tiles((3, 1, 4, 16), (3, 1, 4, 8), _ONE_PIXEL),
            "int8": _tiles((3, 2, 4, 16), _ONE_PIXEL),
        },
        padded_gemm={
            "f32": _tiles((2, 2, 4, 4), _ONE_PIXEL),
            "f16": _tiles((3, 1, 4, 16), (3, 1, 4, 8), _ONE_PIXEL),
            "int8": _tiles((3, 2, 4, 8), _ONE_PIXEL),
        },
        image_gemm={
            "pointwise": {
                "f32": _tiles((4, 2, 4, 4), (4, 1, 4, 4)),
                "f16": _tiles((5, 1, 4, 16), (4, 1, 4, 16)),
                "int8": _tiles((4, 2, 4, 8), (4, 1, 4, 16)),
            },
            "even": {
                "f32": _tiles((4, 1, 4, 4)),
                "f16": _tiles((3, 1, 4, 16), (3, 1, 4, 8)),
                "int8": _tiles((4, 1, 4, 16), (3, 2, 4, 8)),
            },
            "any": {
                "f32": _tiles((3, 1, 4, 4)),
                "f16": _tiles((3, 1, 4, 16), (3, 1, 4, 8)),
                "int8": _tiles((3, 2, 4, 8)),
            },
        },
        least_depth=_GPU_DEPTH, neighbours=4, width=4,
        sliding_pixels=(4, 3, 2, 1), sliding_vectors=10, winograd_widths={2: 2, 4: 1},
        half_depthwise=Tile(2, 1, 8), attention=AttentionTile(6, 8),
        flops_per_byte=16, group=64, min_items=2048, launch_work=10**7,
        scalar=True,
    ),
    Family(
        name="desktop",
        gemm={
            "f32": _tiles((4, 2, 4, 4), (4, 1, 4, 4), (2, 1, 4, 4), _ONE_PIXEL),
            "f16": _tiles((4, 1, 8, 8), (2, 1, 8, 8), _ONE_PIXEL),
            "int8": _tiles((4, 2, 4, 16), (4, 1, 4, 16), _ONE_PIXEL),
        },
        least_depth=_GPU_DEPTH, neighbours=8, width=4,
        sliding_pixels=(4, 2, 1), sliding_vectors=24, winograd_widths={2: 2, 4: 1},
        attention=AttentionTile(8, 16),
        flops_per_byte=20, group=64, min_items=16384, scalar=True,
    ),
)  # fmt: skip

# Pixels by vectors, leaving a register for each vector of weights and one for the input.
_CPU_SHAPES = {
    16: ((6, 2), (4, 3), (5, 2), (8, 1), (2, 4), (1, 8)),
    32: ((6, 4), (7, 3), (5, 4), (8, 2), (4, 4), (8, 1), (2, 8), (1, 8)),
}
# Widening takes registers of its own.
_CPU_NARROW_SHAPES = ((4, 2), (8, 1), (1, 4))


def cpu_family(width: int, registers: int) -> Family:
    """For a processor with that many vector registers, of `width` floats each."""
    return Family(
        name=f"cpu{width}x{registers}",
        gemm={
            "f32": tuple(Tile(*shape, width) for shape in _CPU_SHAPES[registers]),
            "f16": tuple(Tile(*shape, width, 4) for shape in _CPU_NARROW_SHAPES),
            "int8": tuple(Tile(*shape, width) for shape in _CPU_NARROW_SHAPES),
        },
        width=width,
        sliding_pixels=(8, 7, 10, 9, 6, 5, 4) if registers == 16 else (14, 16, 12, 10, 8, 7, 5),
        winograd_widths={2: width, 4: width},
        attention=AttentionTile(5 if registers == 16 else 8, 2),
        flops_per_byte=width,
        group=1,
        min_items=1,
        serial=True,
    )


_FORCED = {family.name: family for family in _GPUS} | {
    "neon": cpu_family(4, 32),
    "avx2": cpu_family(8, 16),
    "avx512": cpu_family(16, 32),
}
FAMILY_NAMES = (*_FORCED, "cpu")
_MALI_NAMES = {
    "midgard": r"mali[- ]?t\d",
    "bifrost": r"mali[- ]?g(31|51|52|71|72|76)(?!\d)",  # Also G51BIG, G52LIT and G72AE.
    "valhall": "mali",
}


def family_name(device_name: str, is_gpu: bool) -> str:
    """Name a device's family of tiles. A Mali that is newer than these tables gets Valhall's."""
    name = device_name.lower().replace("immortalis", "mali")
    found = (family for family, pattern in _MALI_NAMES.items() if re.search(pattern, name))
    return next(found, "desktop") if is_gpu else "cpu"


def find_family(name: str, host: Family) -> Family:
    """Return the tiles of a name, or `host` for "cpu"."""
    if name.lower() not in FAMILY_NAMES:
        raise InputError(
            f"There are no OpenCL tiles for '{name}'. Choose from {', '.join(FAMILY_NAMES)}."
        )
    return _FORCED.get(name.lower(), host)
