/* Windows bitmaps that are not compressed. */
#include <stdlib.h>
#include <string.h>

#include "decoder.h"

enum { PLAIN = 0, BIT_FIELDS = 3 };                         /* Compressions. */
enum { CORE = 12, INFO = 40, WITH_ALPHA = 56, NEWEST = 124 }; /* Headers, by their bytes. */
enum { FILE_HEADER_BYTES = 14, SIGNATURE_BYTES = 2 };

typedef struct {
    int64_t width, height; /* The bottom row comes first, unless the height is negative. */
    int bits;
    uint32_t masks[4];
    uint8_t palette[256][4];
} bitmap;

static void take_masks(span *fields, int count, bitmap *form) {
    uint32_t masks[4] = {0};
    for (int c = 0; c < count; c++) masks[c] = take_little(fields, 4);
    if (masks[0] | masks[1] | masks[2]) memcpy(form->masks, masks, sizeof masks);
    else form->masks[3] = 0xFF000000;
    if (form->bits < 32) form->masks[3] = 0;
}

/* Takes the header and the palette, and leaves `file` at the pixels. */
static void take_header(span *file, bitmap *form) {
    span rest = *file;
    take(&rest, 8);
    size_t offset = take_little(&rest, 4), size = take_little(&rest, 4), colours = 0;
    if (size != CORE && (size < INFO || size > NEWEST)) damaged(file, "its header is of no BMP");
    span header = take(&rest, size - 4);
    form->width = (int32_t)take_little(&header, size == CORE ? 2 : 4);
    form->height = (int32_t)take_little(&header, size == CORE ? 2 : 4);
    take(&header, 2);
    int bits = form->bits = take_little(&header, 2);
    if (bits != 1 && bits != 4 && (bits % 8 || bits < 8 || bits > 32))
        undecoded(file, "a BMP of an unusual depth");
    for (int c = 0, width = bits == 16 ? 5 : 8; c < 3; c++)
        form->masks[c] = ((1 << width) - 1) << (2 - c) * width;
    if (size != CORE) {
        uint32_t compression = take_little(&header, 4);
        take(&header, 12);
        colours = take_little(&header, 4);
        take(&header, 4);
        if (compression == BIT_FIELDS)
            take_masks(size == INFO ? &rest : &header, size < WITH_ALPHA ? 3 : 4, form);
        else if (compression != PLAIN) undecoded(file, "a compressed BMP");
    }
    for (size_t i = 0; bits <= 8 && i < GE_MIN(colours ? colours : 1u << bits, 256); i++) {
        const uint8_t *bgr = take(&rest, size == CORE ? 3 : 4).next;
        for (int c = 0; c < 3; c++) form->palette[i][c] = bgr[2 - c];
    }
    if (offset > FILE_HEADER_BYTES + size) take(file, offset - SIGNATURE_BYTES);
    else *file = rest; /* Some writers leave the palette out of the offset. */
}

static int level(uint32_t pixel, uint32_t mask) {
    return mask ? (uint64_t)(pixel & mask) * 255 / mask : 0;
}

void decode_bmp(span file, stored_picture *into) {
    bitmap form = {0};
    take_header(&file, &form);
    make_pixels(into, &file, form.width, llabs(form.height));
    into->has_alpha = form.masks[3];
    size_t row_bytes = (form.width * form.bits + 7) / 8;
    for (int y = 0; y < into->height; y++) {
        if (y) take(&file, -row_bytes % 4);
        span row = take(&file, row_bytes);
        uint8_t (*to)[4] = into->rgba + (form.height < 0 ? y : into->height - 1 - y) * form.width;
        for (int x = 0; x < into->width; x++) {
            if (form.bits <= 8) {
                memcpy(to[x], form.palette[packed_sample(row.next, x, form.bits)], 4);
                continue;
            }
            uint32_t pixel = take_little(&row, form.bits / 8);
            for (int c = 0; c < 4; c++) to[x][c] = level(pixel, form.masks[c]);
        }
    }
}
