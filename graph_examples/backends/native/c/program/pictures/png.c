/* PNG of every depth and kind of colour, interlaced or not. Of an animation, the still picture. */
#include <ctype.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "decoder.h"

enum { GREY = 0, COLOUR = 2, INDEXED = 3, WITH_ALPHA = 4 };
enum { NO_FILTER, SUB, UP, AVERAGE, PAETH };
enum { MOST_NOTE_BYTES = 1 << 20 };

typedef struct {
    int depth, kind, channels;
    bool is_interlaced, has_key;
    unsigned key[3]; /* The colour that is transparent. */
    uint8_t palette[256][4];
} png;

/* The pixels of one pass: its first, and the steps to the next. */
typedef struct {
    int x, y, across, down;
} pass;
static const pass WHOLE[] = {{0, 0, 1, 1}, {0}};
static const pass ADAM7[] = {{0, 0, 8, 8}, {4, 0, 8, 8}, {0, 4, 4, 8}, {2, 0, 4, 4},
                             {0, 2, 2, 4}, {1, 0, 2, 2}, {0, 1, 1, 2}, {0}};

/* Gives a chunk's name and its content. */
static span take_chunk(span *file) {
    span chunk = take(file, 4 + (size_t)take_big(file, 4));
    if (take_big(file, 4) != crc32_of(chunk.next, left(&chunk))) damaged(file, "a checksum fails");
    return chunk;
}

static void read_header(span chunk, png *form, stored_picture *into) {
    static const struct {
        int channels, depths; /* Each depth is a power of two, and so a bit. */
    } KINDS[] = {{1, 31}, {0, 0}, {3, 24}, {1, 15}, {2, 24}, {0, 0}, {4, 24}};
    if (!TAKE_IF(&chunk, "IHDR")) undecoded(&chunk, "a PNG with no header at its start");
    uint32_t width = take_big(&chunk, 4), height = take_big(&chunk, 4);
    int depth = form->depth = take_big(&chunk, 1), kind = form->kind = take_big(&chunk, 1);
    if (kind >= (int)GE_COUNT(KINDS) || depth & (depth - 1) || !(depth & KINDS[kind].depths) ||
        take_big(&chunk, 2))
        damaged(&chunk, "its header is of no PNG");
    form->channels = KINDS[kind].channels;
    form->is_interlaced = take_big(&chunk, 1);
    for (int i = 0; i < 256; i++) form->palette[i][3] = 255;
    make_pixels(into, &chunk, width, height);
}

static void read_transparency(span chunk, png *form) {
    form->has_key = form->kind == GREY || form->kind == COLOUR;
    for (int c = 0; form->has_key && c < form->channels; c++) form->key[c] = take_big(&chunk, 2);
    for (int i = 0; form->kind == INDEXED && i < 256 && left(&chunk); i++)
        form->palette[i][3] = take_big(&chunk, 1);
}

/* ImageMagick's form of EXIF: three lines, and then hexadecimal digits. */
static void read_exif_text(span text, bool is_packed, stored_picture *into) {
    uint8_t *plain = allocate(MOST_NOTE_BYTES), *bytes = allocate(MOST_NOTE_BYTES);
    if (is_packed && TAKE_IF(&text, "\0"))
        text = (span){plain, plain + inflate(text, plain, MOST_NOTE_BYTES), text.path};
    size_t digits = 0;
    for (int lines = 0; left(&text) && digits < 2 * MOST_NOTE_BYTES; text.next++) {
        int letter = tolower(*text.next);
        lines += letter == '\n';
        if (lines < 3 || !isxdigit(letter)) continue;
        bytes[digits / 2] = bytes[digits / 2] << 4 | (letter - (isdigit(letter) ? '0' : 'a' - 10));
        digits++;
    }
    read_exif((span){bytes, bytes + digits / 2, text.path}, into);
    free(plain), free(bytes);
}

/* Reads the chunks after the header, and joins the pieces of the pixels' stream in `joined`. */
static span read_chunks(span file, uint8_t *joined, png *form, stored_picture *into) {
    size_t size = 0;
    while (left(&file)) {
        span chunk = take_chunk(&file);
        if (TAKE_IF(&chunk, "IEND")) break;
        if (TAKE_IF(&chunk, "IDAT")) {
            memcpy(joined + size, chunk.next, left(&chunk));
            size += left(&chunk);
        } else if (TAKE_IF(&chunk, "PLTE")) {
            for (int i = 0; i < 256 && left(&chunk); i++)
                memcpy(form->palette[i], take(&chunk, 3).next, 3);
        } else if (TAKE_IF(&chunk, "tRNS")) read_transparency(chunk, form);
        else if (TAKE_IF(&chunk, "eXIf")) read_exif(chunk, into);
        else if (TAKE_IF(&chunk, "tEXtRaw profile type exif\0")) read_exif_text(chunk, false, into);
        else if (TAKE_IF(&chunk, "zTXtRaw profile type exif\0")) read_exif_text(chunk, true, into);
        else if (TAKE_IF(&chunk, "iTXtXML:com.adobe.xmp\0")) read_xmp(chunk, into);
    }
    return (span){joined, joined + size, file.path};
}

static int predicted(int filter, int before, int above, int corner) {
    if (filter != PAETH)
        return filter == SUB ? before : filter == UP ? above : (before + above) / 2;
    int guess = before + above - corner;
    int nearest = abs(guess - above) < abs(guess - before) ? above : before;
    return abs(guess - corner) < abs(guess - nearest) ? corner : nearest;
}

/* `above` is NULL for a pass's first row. `step` is the bytes of a pixel. */
static void unfilter(int filter, uint8_t *row, const uint8_t *above, size_t size, size_t step) {
    for (size_t i = 0; i < size && filter != NO_FILTER; i++)
        row[i] += predicted(filter, i >= step ? row[i - step] : 0, above ? above[i] : 0,
                            above && i >= step ? above[i - step] : 0);
}

static void read_pixel(const png *form, const uint8_t *row, size_t x, uint8_t rgba[4]) {
    bool is_keyed = form->has_key;
    uint8_t levels[4] = {0};
    for (int c = 0; c < form->channels; c++) {
        unsigned sample = packed_sample(row, x * form->channels + c, form->depth);
        if (form->kind == INDEXED) {
            memcpy(rgba, form->palette[sample], 4);
            return;
        }
        /* Of 16 bits, grey alone is rounded. Pillow drops the low byte of all else. */
        int dropped = form->depth == 16 && form->kind != GREY ? 8 : 0;
        int white = (1 << (form->depth - dropped)) - 1;
        levels[c] = white == 255 ? sample >> dropped : rintf(sample * (float)(255.0 / white));
        is_keyed = is_keyed && sample >> dropped == form->key[c] >> dropped;
    }
    for (int c = 0; c < 3; c++) rgba[c] = levels[form->kind & COLOUR ? c : 0];
    rgba[3] = form->kind & WITH_ALPHA ? levels[form->channels - 1] : is_keyed ? 0 : 255;
}

static size_t steps(int size, int first, int step) { return (size - first + step - 1) / step; }

static size_t row_bytes(const png *form, size_t pixels) {
    return (pixels * form->channels * form->depth + 7) / 8;
}

static void read_pass(span *rows, pass one, const png *form, stored_picture *into) {
    size_t pixels = steps(into->width, one.x, one.across), size = row_bytes(form, pixels);
    const uint8_t *above = NULL;
    for (int y = one.y; pixels && y < into->height; y += one.down) {
        int filter = take_big(rows, 1);
        if (filter > PAETH) damaged(rows, "a row has no known filter");
        uint8_t *row = (uint8_t *)take(rows, size).next;
        unfilter(filter, row, above, size, row_bytes(form, 1));
        for (size_t x = 0; x < pixels; x++)
            read_pixel(form, row, x, into->rgba[(size_t)y * into->width + one.x + x * one.across]);
        above = row;
    }
}

void decode_png(span file, stored_picture *into) {
    png form = {0};
    read_header(take_chunk(&file), &form, into);
    uint8_t *joined = allocate(left(&file));
    span stream = read_chunks(file, joined, &form, into);
    const pass *passes = form.is_interlaced ? ADAM7 : WHOLE;
    size_t size = 0;
    for (const pass *one = passes; one->down; one++) {
        size_t pixels = steps(into->width, one->x, one->across);
        if (pixels) size += steps(into->height, one->y, one->down) * (1 + row_bytes(&form, pixels));
    }
    uint8_t *filtered = allocate(size);
    span rows = {filtered, filtered + inflate(stream, filtered, size), file.path};
    for (const pass *one = passes; one->down; one++) read_pass(&rows, *one, &form, into);
    into->has_alpha = form.has_key || form.kind == INDEXED || form.kind & WITH_ALPHA;
    free(filtered), free(joined);
}
