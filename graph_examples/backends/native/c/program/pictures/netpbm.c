/* PPM and PGM, binary or plain, as accessors/netpbm.py reads them. */
#include <ctype.h>
#include <math.h>

#include "decoder.h"

static void skip_comment(span *text) {
    if (!TAKE_IF(text, "#")) return;
    while (left(text) && *text->next != '\r' && *text->next != '\n') text->next++;
}

static void skip_gap(span *text) {
    for (skip_comment(text); left(text) && isspace(*text->next); skip_comment(text)) text->next++;
}

static int64_t take_number(span *text) {
    skip_gap(text);
    if (!left(text) || !isdigit(*text->next)) damaged(text, "a number is missing");
    int64_t number = 0;
    for (; left(text) && isdigit(*text->next); text->next++)
        number = GE_MIN(10 * number + *text->next - '0', INT32_MAX);
    return number;
}

/* The bytes between the maxval and the pixels: one by the standard, more if there is room. */
static size_t padding(span rest, size_t size) {
    if (left(&rest) <= size) return 1;
    span spare = {rest.next, rest.end - size, rest.path}, gap = spare, line = spare;
    bool ends_in_pixels = false;
    for (size_t i = size + 1; i < left(&rest); i++) ends_in_pixels |= !isspace(rest.next[i]);
    skip_gap(&gap);
    if (ends_in_pixels && !left(&gap) && isspace(spare.end[-1])) return left(&spare);
    while (TAKE_IF(&line, " ") || TAKE_IF(&line, "\t")) continue;
    skip_comment(&line);
    return TAKE_IF(&line, "\r\n") || TAKE_IF(&line, "\n") ? line.next - spare.next : 1;
}

void decode_netpbm(span file, char kind, stored_picture *into) {
    int64_t width = take_number(&file), height = take_number(&file), maxval = take_number(&file);
    if (maxval < 1 || maxval > UINT16_MAX) damaged(&file, "its maxval is out of range");
    make_pixels(into, &file, width, height);
    bool is_binary = kind >= '5';
    int colours = kind == '3' || kind == '6' ? 3 : 1, bytes = maxval > 255 ? 2 : 1;
    if (is_binary) take(&file, padding(file, width * height * colours * bytes));
    for (int64_t pixel = 0; pixel < width * height; pixel++)
        for (int c = 0, level = 0; c < 3; c++) {
            if (c < colours) {
                double sample = is_binary ? take_big(&file, bytes) : take_number(&file);
                level = GE_MIN(maxval == 255 ? sample : rint(sample / maxval * 255), 255);
            }
            into->rgba[pixel][c] = level;
        }
}
