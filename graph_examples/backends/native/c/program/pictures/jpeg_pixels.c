/* From coefficients to pixels. The standard leaves the rounding open, so each step rounds as
 * libjpeg-turbo does by default, on which Pillow and OpenCV are built. */
#include <stdlib.h>

#include "jpeg.h"

enum { FACTOR_BITS = 13, KEPT_BITS = 2, COLOUR_BITS = 16 };
#define FIXED(factor, bits) ((int64_t)((factor) * (1 << (bits)) + 0.5))
#define TIMES(value, factor) ((value) * FIXED(factor, FACTOR_BITS))

/* For each place of a block, row by row, its turn in the zigzag. */
static const uint8_t ZIGZAG[BLOCK] = {
    0,  1,  5,  6,  14, 15, 27, 28, 2,  4,  7,  13, 16, 26, 29, 42,
    3,  8,  12, 17, 25, 30, 41, 43, 9,  11, 18, 24, 31, 40, 44, 53,
    10, 19, 23, 32, 39, 45, 52, 54, 20, 22, 33, 38, 46, 51, 55, 60,
    21, 34, 37, 47, 50, 56, 59, 61, 35, 36, 48, 49, 57, 58, 62, 63,
};

static int64_t rounded(int64_t value, int bits) { return (value + (1 << (bits - 1))) >> bits; }
static uint8_t clamped(int64_t level) { return level < 0 ? 0 : level > 255 ? 255 : level; }

/* The inverse DCT of one row or column, in the factors of Loeffler, Ligtenberg and Moschytz. */
static void transform(int64_t *values, int step, int dropped_bits) {
    int64_t x[SIDE];
    for (int i = 0; i < SIDE; i++) x[i] = values[i * step];
    int64_t sum = TIMES(x[0] + x[4], 1), difference = TIMES(x[0] - x[4], 1);
    int64_t turned = TIMES(x[2] + x[6], 0.541196100);
    int64_t outer = turned + TIMES(x[2], 0.765366865), inner = turned - TIMES(x[6], 1.847759065);
    int64_t even[] = {sum + outer, difference + inner, difference - inner, sum - outer};
    int64_t all = TIMES(x[1] + x[3] + x[5] + x[7], 1.175875602);
    int64_t of17 = TIMES(x[1] + x[7], 0.899976223), of35 = TIMES(x[3] + x[5], 2.562915447);
    int64_t of15 = TIMES(x[1] + x[5], 0.390180644), of37 = TIMES(x[3] + x[7], 1.961570560);
    int64_t odd[] = {
        all + TIMES(x[1], 1.501321110) - of17 - of15,
        all + TIMES(x[3], 3.072711026) - of35 - of37,
        all + TIMES(x[5], 2.053119869) - of35 - of15,
        all + TIMES(x[7], 0.298631336) - of17 - of37,
    };
    for (int i = 0; i < SIDE / 2; i++) {
        values[i * step] = rounded(even[i] + odd[i], dropped_bits);
        values[(SIDE - 1 - i) * step] = rounded(even[i] - odd[i], dropped_bits);
    }
}

static size_t pitch_of(const component *one) { return SIDE * one->columns; }

static uint8_t *samples_of(const component *one) {
    size_t pitch = pitch_of(one), rows = divided_up(one->height, SIDE);
    uint8_t *samples = allocate(pitch * rows * SIDE);
    for (size_t block = 0; block < rows * one->columns; block++) {
        int64_t values[BLOCK];
        for (int i = 0; i < BLOCK; i++)
            values[i] = (int64_t)one->blocks[block][ZIGZAG[i]] * one->quantiser[ZIGZAG[i]];
        for (int x = 0; x < SIDE; x++) transform(values + x, SIDE, FACTOR_BITS - KEPT_BITS);
        for (int y = 0; y < SIDE; y++) transform(values + y * SIDE, 1, FACTOR_BITS + KEPT_BITS + 3);
        uint8_t *corner = samples + SIDE * (block / one->columns * pitch + block % one->columns);
        for (int i = 0; i < BLOCK; i++)
            corner[i / SIDE * pitch + i % SIDE] = clamped(values[i] + 128);
    }
    return samples;
}

/* Of samples at half the pixels' rate, the second nearest to a pixel. */
static int neighbour(int pixel, int count) {
    return pixel % 2 ? GE_MIN(pixel / 2 + 1, count - 1) : GE_MAX(pixel / 2 - 1, 0);
}

/* A component at half the rate is interpolated, 3 parts to 1, with a rounding that alternates. At
 * any other rate, or if it is very narrow, its samples are repeated. */
static void enlarge(const jpeg *frame, int index, stored_picture *into) {
    const component *one = &frame->components[index];
    int wider = frame->most_across / one->across, taller = frame->most_down / one->down;
    bool is_smooth = wider == 2 ? taller <= 2 && one->width > 2 : wider == 1 && taller == 2;
    uint8_t *samples = samples_of(one), (*to)[4] = into->rgba;
    for (int y = 0; y < into->height; y++) {
        const uint8_t *near = samples + y / taller * pitch_of(one), *far = near;
        if (taller == 2) far = samples + neighbour(y, one->height) * pitch_of(one);
        for (int x = 0; x < into->width; x++, to++) {
            if (!is_smooth) {
                (*to)[index] = near[x / wider];
                continue;
            }
            int first = wider == 2 ? x / 2 : x, second = wider == 2 ? neighbour(x, one->width) : x;
            int bias = wider == taller ? 8 - x % 2 : 4 + 4 * ((wider == 2 ? x : y) % 2);
            (*to)[index] =
                (9 * near[first] + 3 * (near[second] + far[first]) + far[second] + bias) / 16;
        }
    }
    free(samples);
}

static void from_ycc(uint8_t *pixel) {
    int luma = pixel[0], blue = pixel[1] - 128, red = pixel[2] - 128;
    int64_t green = -blue * FIXED(0.34414, COLOUR_BITS) - red * FIXED(0.71414, COLOUR_BITS);
    pixel[0] = clamped(luma + rounded(red * FIXED(1.402, COLOUR_BITS), COLOUR_BITS));
    pixel[1] = clamped(luma + rounded(green, COLOUR_BITS));
    pixel[2] = clamped(luma + rounded(blue * FIXED(1.772, COLOUR_BITS), COLOUR_BITS));
}

/* Adobe stores 255 for no ink. What it has turned to YCC is the other way up, but for black. */
static void from_inks(uint8_t *pixel, bool was_ycc) {
    for (int c = 0; c < 3; c++) {
        int ink = was_ycc ? pixel[c] : 255 - pixel[c];
        pixel[c] = pixel[3] - (ink * pixel[3] + 127) / 255;
    }
}

void make_jpeg_pixels(const jpeg *frame, stored_picture *into) {
    for (int c = 0; c < frame->component_count; c++) enlarge(frame, c, into);
    for (size_t i = 0; i < (size_t)into->width * into->height; i++) {
        uint8_t *pixel = into->rgba[i];
        if (frame->is_ycc) from_ycc(pixel);
        if (frame->component_count == 1) pixel[1] = pixel[2] = pixel[0];
        if (frame->component_count == 4) from_inks(pixel, frame->is_ycc);
    }
}
