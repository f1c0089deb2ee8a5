/* Finds which way up a camera was held, and turns its picture to match. */
#include <string.h>

#include "decoder.h"

enum { ORIENTATION_TAG = 0x112, SHORT_TYPE = 3, ENTRY_BYTES = 12 };

void read_exif(span notes, stored_picture *into) {
    while (TAKE_IF(&notes, "Exif\0\0")) continue;
    span header = notes;
    bool is_big = TAKE_IF(&header, "MM\0*");
    if ((!is_big && !TAKE_IF(&header, "II*\0")) || left(&header) < 4) return;
    uint32_t (*number)(span *, int) = is_big ? take_big : take_little;
    size_t directory = number(&header, 4);
    if (directory + 2 > left(&notes)) return;
    take(&notes, directory);
    for (int count = number(&notes, 2); count && left(&notes) >= ENTRY_BYTES; count--) {
        span entry = take(&notes, ENTRY_BYTES);
        if (number(&entry, 2) != ORIENTATION_TAG) continue;
        int bytes = number(&entry, 2) == SHORT_TYPE ? 2 : 4;
        take(&entry, 4);
        uint32_t value = number(&entry, bytes);
        into->exif_orientation = value >= 1 && value <= 8 ? value : 1;
    }
}

void read_xmp(span notes, stored_picture *into) {
    while (left(&notes) && !into->xmp_orientation) {
        if (!TAKE_IF(&notes, "tiff:Orientation=\"") && !TAKE_IF(&notes, "tiff:Orientation>"))
            notes.next++;
        else if (left(&notes) && *notes.next >= '1' && *notes.next <= '8')
            into->xmp_orientation = *notes.next - '0';
    }
}

picture upright(const stored_picture *stored) {
    static const struct {
        bool transposed, from_right, from_bottom;
    } TURNS[] = {[2] = {0, 1, 0}, {0, 1, 1}, {0, 0, 1}, {1, 0, 0}, {1, 0, 1}, {1, 1, 1}, {1, 1, 0}};
    int which = stored->exif_orientation ? stored->exif_orientation : stored->xmp_orientation;
    int width = stored->width, height = stored->height;
    bool transposed = TURNS[which].transposed;
    picture result = {transposed ? height : width, transposed ? width : height,
                      allocate((size_t)3 * width * height)};
    uint8_t *to = result.pixels;
    for (int y = 0; y < result.height; y++)
        for (int x = 0; x < result.width; x++, to += 3) {
            size_t column = transposed ? y : x, row = transposed ? x : y;
            if (TURNS[which].from_right) column = width - 1 - column;
            if (TURNS[which].from_bottom) row = height - 1 - row;
            memcpy(to, stored->rgba[row * width + column], 3);
        }
    return result;
}
