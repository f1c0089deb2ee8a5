/* Tells a picture's format by its content, and makes upright RGB of what its decoder gives. */
#include <stdlib.h>
#include <string.h>

#include "decoder.h"

enum { NEARLY_WHITE = 240 };

void damaged(const span *file, const char *cause) {
    refuse("%s is a damaged or cut-off picture (%s). Copy or save it again.", file->path, cause);
}

void undecoded(const span *file, const char *kind) {
    refuse("%s is %s, which this program does not decode. Convert it to PNG, as in: "
           "convert FILE out.png",
           file->path, kind);
}

span take(span *from, size_t count) {
    if (count > left(from)) damaged(from, "data are missing");
    from->next += count;
    return (span){from->next - count, from->next, from->path};
}

uint32_t take_big(span *from, int bytes) {
    uint32_t number = 0;
    for (span digits = take(from, bytes); left(&digits);) number = number << 8 | *digits.next++;
    return number;
}

uint32_t take_little(span *from, int bytes) {
    uint32_t number = 0;
    for (span digits = take(from, bytes); left(&digits);) number = number << 8 | *--digits.end;
    return number;
}

bool take_if(span *from, const char *bytes, size_t size) {
    if (size > left(from) || memcmp(from->next, bytes, size)) return false;
    from->next += size;
    return true;
}

unsigned packed_sample(const uint8_t *row, size_t index, int bits) {
    if (bits == 16) return row[2 * index] << 8 | row[2 * index + 1];
    return row[index * bits / 8] >> (8 - bits - index * bits % 8) & ((1 << bits) - 1);
}

void make_pixels(stored_picture *into, const span *file, int64_t width, int64_t height) {
    if (width < 1 || height < 1) damaged(file, "it has no pixels");
    if (width > GE_MAX_IMAGE_PIXELS / height)
        refuse("%s is past the limit of %d pixels. Scale it down first.", file->path,
               GE_MAX_IMAGE_PIXELS);
    into->width = width, into->height = height;
    into->rgba = allocate(width * height * sizeof *into->rgba);
}

/* It divides by 255 with Pillow's rounding. */
static int laid_on(int background, int level, int alpha) {
    int sum = (level * alpha + background * (255 - alpha) + 128) << 7;
    return (sum + (sum >> 8)) >> 15;
}

/* Lays a picture on white, or on black if all that it shows is white itself. */
static void remove_alpha(stored_picture *stored) {
    uint8_t (*pixel)[4], (*end)[4] = stored->rgba + (size_t)stored->width * stored->height;
    bool shows = false;
    int background = 0;
    for (pixel = stored->rgba; pixel < end; pixel++) {
        shows |= (*pixel)[3];
        for (int c = 0; c < 3; c++)
            if (laid_on(255, (*pixel)[c], (*pixel)[3]) < NEARLY_WHITE) background = 255;
    }
    /* Screenshots often leave a fourth channel at zero, and mean nothing by it. */
    for (pixel = stored->rgba; shows && pixel < end; pixel++)
        for (int c = 0; c < 3; c++) (*pixel)[c] = laid_on(background, (*pixel)[c], (*pixel)[3]);
}

picture read_picture(const char *path) {
    size_t size;
    uint8_t *content = read_file(path, &size);
    span file = {content, content + size, path};
    stored_picture stored = {0};
    if (TAKE_IF(&file, "\x89PNG\r\n\x1A\n")) decode_png(file, &stored);
    else if (TAKE_IF(&file, "\xFF\xD8")) decode_jpeg(file, &stored);
    else if (TAKE_IF(&file, "BM")) decode_bmp(file, &stored);
    else if (TAKE_IF(&file, "P2") || TAKE_IF(&file, "P3") || TAKE_IF(&file, "P5") ||
             TAKE_IF(&file, "P6"))
        decode_netpbm(file, content[1], &stored);
    else
        refuse("%s is no JPEG, PNG, BMP, PPM or PGM picture. Convert it to one, as in: convert "
               "FILE out.png. For raw pixels, give --frame.",
               path);
    if (stored.has_alpha) remove_alpha(&stored);
    picture result = upright(&stored);
    free(stored.rgba);
    free(content);
    return result;
}
