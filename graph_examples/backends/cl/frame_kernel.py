"""The kernel that fits a frame to an input on the device.

It reads the block that the host code has placed and weighed, and gives the same pixels as that
code's `fit`. A work-item makes a few rows of one column, which share their source rows.
"""

from typing import NamedTuple

from graph_examples.frames import block
from graph_examples.frames.block import Word
from graph_examples.frames.fitting import Fitting
from graph_examples.frames.frame import COLOUR_BITS, COLOURS, FORMATS
from graph_examples.support.rounding import ceil_div

NAME = "fit_frame"
GROUP = 64
TAP_WORK = 30  # The operations that convert and weigh one source pixel.
_STRIP_ROWS = 4
_ELEMENTS = {1: "uchar", 2: "ushort", 4: "uint", 8: "ulong"}

_BODY = """
typedef struct {
  __global const uchar *data;
  long stride, plane;
  int format;
  int8 matrix;
} frame;

static inline int3 from_yuv(const frame *from, int y, int u, int v) {
  const int8 matrix = from->matrix;
  const int light = max(y - matrix.s0, 0) * matrix.s1 + (1 << (COLOUR_BITS - 1));
  u -= 128, v -= 128;
  const int3 tint = (int3)(v * matrix.s2, u * matrix.s3 + v * matrix.s4, u * matrix.s5);
  return min(max((light + tint) >> COLOUR_BITS, (int3)0), (int3)255);
}

static inline int3 colour_at(const frame *from, int x, int y) {
  __global const uchar *row = from->data + y * from->stride;
  __global const uchar *pair = from->data + from->plane + (y >> 1) * from->stride + (x & ~1);
  switch (from->format) {
    case NV12: return from_yuv(from, row[x], pair[0], pair[1]);
    case NV21: return from_yuv(from, row[x], pair[1], pair[0]);
    case I420:
      pair = from->data + from->plane + (y >> 1) * (from->stride >> 1) + (x >> 1);
      return from_yuv(from, row[x], pair[0], pair[from->plane >> 2]);
    case YUYV: return from_yuv(from, row[2 * x], row[4 * (x >> 1) + 1], row[4 * (x >> 1) + 3]);
    case RGB: return (int3)(row[3 * x], row[3 * x + 1], row[3 * x + 2]);
    case BGR: return (int3)(row[3 * x + 2], row[3 * x + 1], row[3 * x]);
    case RGBA: return (int3)(row[4 * x], row[4 * x + 1], row[4 * x + 2]);
    default: return (int3)row[x];
  }
}

static inline int3 pillow_level(int3 sum) {
  return min(max((sum + (1 << (PILLOW_BITS - 1))) >> PILLOW_BITS, (int3)0), (int3)255);
}

static inline int3 resized_across(const frame *from, __global const int *taps, int left, int y) {
  int3 sum = 0;
  for (int tap = 0; tap < taps[1]; tap++) {
    int3 colour = colour_at(from, left + taps[0] + tap, y);
    if (IS_GREY)
      colour = (colour.x * LUMA_0 + colour.y * LUMA_1 + colour.z * LUMA_2 + (1 << 15)) >> 16;
    sum += colour * taps[TAP_HEADER + tap];
  }
  return IS_LINEAR ? sum >> 4 : pillow_level(sum);
}

__kernel void fit_frame(__global uchar *input, ulong input_at, __global const uchar *data,
                        ulong data_at, __global const long *block, ulong block_at) {
  const int id = get_global_id(0), x = id % WIDTH, top = id / WIDTH * STRIP;
  if (top >= HEIGHT) return;
  __global const uchar *bytes = (__global const uchar *)block;
  const frame from = {data, block[WORD_STRIDE], block[WORD_STRIDE] * block[WORD_FRAME_HEIGHT],
                      block[WORD_FORMAT], MATRIX(block[WORD_COLOURS])};
  const int column = x - block[WORD_FIRST_COLUMN];
  const int pitch = block[WORD_ROW_TAPS] + TAP_HEADER;
  __global const int *rows = (__global const int *)(bytes + block[WORD_ROW_TABLE]);
  const int first = top - block[WORD_FIRST_ROW];
  const int start = max(first, 0), end = min(first + STRIP, (int)block[WORD_ROWS]);
  const bool is_covered = column >= 0 && column < block[WORD_COLUMNS] && start < end;
  int3 sums[STRIP];
  for (int i = 0; i < STRIP; i++) sums[i] = 0;
  if (is_covered) {
    __global const int *taps = (__global const int *)(bytes + HEAD_BYTES)
                               + column * (block[WORD_COLUMN_TAPS] + TAP_HEADER);
    __global const int *last = rows + (end - 1) * pitch;
    for (int source = rows[start * pitch]; source < last[0] + last[1]; source++) {
      const int y = block[WORD_REGION_Y] + min(max(source, 0), (int)block[WORD_REGION_HEIGHT] - 1);
      const int3 level = resized_across(&from, taps, block[WORD_REGION_X], y);
      for (int i = 0; i < STRIP; i++) {
        __global const int *own = rows + min(max(first + i, start), end - 1) * pitch;
        const int tap = source - own[0];
        if (tap >= 0 && tap < own[1])
          sums[i] += level * own[TAP_HEADER + tap] >> (IS_LINEAR ? 16 : 0);
      }
    }
  }
  __global const ELEMENT *levels = (__global const ELEMENT *)(bytes + LEVELS_AT);
  for (int i = 0; i < STRIP; i++) {
    if (top + i >= HEIGHT) return;
    int3 pixel = IS_LINEAR ? (sums[i] + 2) >> 2 : pillow_level(sums[i]);
    if (!is_covered || first + i < start || first + i >= end) pixel = BAR_GREY;
    __global uchar *to = input + block[WORD_INPUT] + (top + i) * block[WORD_ROW_STEP]
                         + x * block[WORD_COLUMN_STEP];
    *(__global ELEMENT *)(to + block[WORD_RED_AT]) = levels[pixel.x];
    if (IS_GREY) continue;
    *(__global ELEMENT *)(to + block[WORD_GREEN_AT]) = levels[256 + pixel.y];
    *(__global ELEMENT *)(to + block[WORD_BLUE_AT]) = levels[512 + pixel.z];
  }
}
"""


class FrameKernel(NamedTuple):
    source: str
    items: int


def frame_kernel(fitting: Fitting) -> FrameKernel:
    """Write the kernel for one input. The block's `INPUT` is an offset in that input's buffer."""
    strip = 1 if fitting.code.is_linear else _STRIP_ROWS  # OpenCV's rows seldom share a source.
    matrices = (f"colours == {n} ? (int8){(*one, 0, 0)}" for n, one in enumerate(COLOURS.values()))
    constants = {
        "WIDTH": fitting.width,
        "HEIGHT": fitting.height,
        "STRIP": strip,
        "IS_LINEAR": int(fitting.code.is_linear),
        "IS_GREY": int(len(fitting.levels) == 1),
        "ELEMENT": _ELEMENTS[fitting.levels.itemsize],
        "MATRIX(colours)": f"({' : '.join(matrices)} : (int8)0)",
        "COLOUR_BITS": COLOUR_BITS,
        "PILLOW_BITS": block.PILLOW_BITS,
        "BAR_GREY": block.BAR_GREY,
        "HEAD_BYTES": block.HEAD_BYTES,
        "LEVELS_AT": block.LEVELS_AT,
        "TAP_HEADER": block.TAP_HEADER,
        **{f"LUMA_{channel}": weight for channel, weight in enumerate(block.LUMA_WEIGHTS)},
        **{f"WORD_{word.name}": word.value for word in Word},
        **{name.upper(): number for number, name in enumerate(FORMATS)},
    }
    lines = [f"#define {name} {value}" for name, value in constants.items()]
    source = "\n".join([*lines, _BODY])
    return FrameKernel(source, fitting.width * ceil_div(fitting.height, strip))
