#include "canvas.h"

#include <ctype.h>
#include <math.h>
#include <string.h>

enum { GLYPH_COLUMNS = 3, GLYPH_ROWS = 5 };

/* Each octal digit is a row of three dots. The last stands for any other character. */
static const char LETTERS[] = " .-_0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZ";
static const uint16_t GLYPHS[sizeof LETTERS] = {
    000000, 000002, 000700, 000007, 075557, 026227, 071747, 071717, 055711, 074717, 074757,
    071122, 075757, 075717, 025755, 065656, 034443, 065556, 074647, 074644, 034553, 055755,
    072227, 011152, 055655, 044447, 057755, 065555, 025552, 065644, 025563, 065655, 034216,
    072222, 055557, 055552, 055775, 055255, 055222, 071247, 061202,
};

colour class_colour(int id) {
    static const int ORDERS[6][3] = {{0, 3, 1}, {2, 0, 1}, {1, 0, 3},
                                     {1, 2, 0}, {3, 1, 0}, {0, 1, 2}};
    double turns = id * 0.618, sixths = 6 * (turns - floor(turns)), part = sixths - (int)sixths;
    double levels[] = {1, 1 - 0.7, 1 - 0.7 * part, 1 - 0.7 * (1 - part)};
    colour result;
    for (int c = 0; c < 3; c++) result.rgb[c] = 255 * levels[ORDERS[(int)sixths % 6][c]];
    return result;
}

static uint8_t *pixel_at(const picture *on, int x, int y) {
    return on->pixels + 3 * ((size_t)y * on->width + x);
}

void tint(picture *on, int x, int y, colour paint) {
    if (x < 0 || y < 0 || x >= on->width || y >= on->height) return;
    for (int c = 0; c < 3; c++) pixel_at(on, x, y)[c] = (pixel_at(on, x, y)[c] + paint.rgb[c]) / 2;
}

/* It takes NaN to 0. */
static double within(double value, double low, double high) { return fmin(fmax(value, low), high); }

static void fill(picture *on, point corner, double width, double height, colour paint) {
    int right = within(corner.x + width, 0, on->width);
    int bottom = within(corner.y + height, 0, on->height);
    for (int y = within(corner.y, 0, on->height); y < bottom; y++)
        for (int x = within(corner.x, 0, on->width); x < right; x++)
            memcpy(pixel_at(on, x, y), paint.rgb, 3);
}

void draw_square(picture *on, point centre, int side, colour paint) {
    fill(on, (point){centre.x - side / 2, centre.y - side / 2}, side, side, paint);
}

void draw_line(picture *on, point from, point to, int stroke, colour paint) {
    double length = fmax(fabs(to.x - from.x), fabs(to.y - from.y));
    int steps = within(ceil(length), 1, 4.0 * (on->width + on->height));
    for (int i = 0; i <= steps; i++) {
        point at = {from.x + (to.x - from.x) * i / steps, from.y + (to.y - from.y) * i / steps};
        draw_square(on, at, stroke, paint);
    }
}

void draw_caption(picture *on, point corner, const char *text, int dot, colour paint) {
    for (; *text; text++) {
        if ((*text & 0xC0) == 0x80) continue; /* The rest of a character in UTF-8. */
        const char *known = strchr(LETTERS, toupper((unsigned char)*text));
        int glyph = GLYPHS[known ? (size_t)(known - LETTERS) : sizeof LETTERS - 1];
        fill(on, corner, (GLYPH_COLUMNS + 2) * dot, (GLYPH_ROWS + 2) * dot, paint);
        for (int i = 0, last = GLYPH_COLUMNS * GLYPH_ROWS - 1; i <= last; i++) {
            int column = 1 + i % GLYPH_COLUMNS, row = 1 + i / GLYPH_COLUMNS;
            point at = {corner.x + column * dot, corner.y + row * dot};
            if (glyph >> (last - i) & 1) fill(on, at, dot, dot, (colour){{0}});
        }
        corner.x += (GLYPH_COLUMNS + 1) * dot;
    }
}
