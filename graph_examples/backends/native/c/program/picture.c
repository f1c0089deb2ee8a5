/* Binary PPM and PGM pictures. The preprocessing is a table, which Python filled. */
#include <ctype.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "run.h"

#define CONVERT_IT "Convert it first, as in: convert in.jpg -resize %ldx%ld! out.ppm"

enum { MOST_HEADER_BYTES = 1 << 16 };

static const char *past_gap(const char *next) {
    while (isspace((unsigned char)*next) || *next == '#')
        next += *next == '#' ? strcspn(next, "\r\n") : 1;
    return next;
}

static long take_number(const char **next) {
    char *end;
    *next = past_gap(*next);
    if (!isdigit((unsigned char)**next)) return 0;
    long number = strtol(*next, &end, 10);
    *next = end;
    return number;
}

/* The bytes between the maxval and the pixels: one by the standard, more if there is room. */
static size_t padding(const char *after, size_t spare, size_t size) {
    bool ends_in_pixels = false;
    for (size_t i = size + 1; i < size + spare; i++)
        ends_in_pixels |= !isspace((unsigned char)after[i]);
    if (ends_in_pixels && past_gap(after) >= after + spare &&
        isspace((unsigned char)after[spare - 1]))
        return spare;
    size_t line = strspn(after, " \t");
    if (after[line] == '#') line += strcspn(after + line, "\r\n");
    line += after[line] == '\r';
    return after[line] == '\n' && line < spare ? line + 1 : 1;
}

static int level(const uint8_t *samples, size_t index, long maxval) {
    int sample = maxval > 255 ? samples[2 * index] << 8 | samples[2 * index + 1] : samples[index];
    return maxval == 255 ? sample : fmin(rint((double)sample / maxval * 255), 255);
}

void *read_picture(const char *path, const ge_tensor *tensor, const picture_format *format) {
    size_t pixels = format->height * format->width, size;
    const char *file = read_file(path, MOST_HEADER_BYTES + 6 * pixels, &size), *next = file + 2;
    bool is_binary = file[0] == 'P' && (file[1] == '5' || file[1] == '6');
    long width = take_number(&next), height = take_number(&next), maxval = take_number(&next);
    if (!is_binary || maxval < 1 || maxval > 65535)
        refuse("%s is no binary PPM or PGM picture. " CONVERT_IT, path, format->width,
               format->height);
    if (width != format->width || height != format->height)
        refuse("%s is %ld x %ld, and this program does not resize. " CONVERT_IT, path, width,
               height, format->width, format->height);
    size_t colours = file[1] == '6' ? 3 : 1, needed = pixels * colours * (maxval > 255 ? 2 : 1);
    size_t left = file + size - next;
    if (left <= needed) refuse("%s is cut off. Copy it again.", path);
    const uint8_t *samples = (const uint8_t *)next + padding(next, left - needed, needed);
    size_t channels = format->channels, bytes = tensor->element_bytes;
    size_t row_bytes = pixels * channels * bytes;
    char *values = allocate(tensor->bytes);
    for (size_t pixel = 0; pixel < pixels; pixel++) {
        int rgb[3];
        for (size_t c = 0; c < 3; c++)
            rgb[c] = level(samples, pixel * colours + c % colours, maxval);
        if (channels == 1)
            rgb[0] = (19595 * rgb[0] + 38470 * rgb[1] + 7471 * rgb[2] + 0x8000) >> 16;
        for (size_t c = 0; c < channels; c++) {
            size_t to = format->is_nhwc ? pixel * channels + c : c * pixels + pixel;
            size_t from = 256 * c + rgb[format->is_bgr ? channels - 1 - c : c];
            memcpy(values + to * bytes, format->values + from * bytes, bytes);
        }
    }
    for (size_t done = row_bytes; done < tensor->bytes; done += row_bytes)
        memcpy(values + done, values, row_bytes);
    if (format->is_cropped)
        warn_that("%s is taken as it is. Python would enlarge it and cut out its centre.", path);
    return values;
}
