/* The segments of a JPEG file. */
#include "jpeg.h"

#include <stdlib.h>
#include <string.h>

enum {
    BASELINE = 0xC0, PROGRESSIVE = 0xC2, HUFFMAN_TABLES = 0xC4, LAST_FRAME_KIND = 0xCF,
    END = 0xD9, SCAN = 0xDA, QUANTISERS = 0xDB, RESTART_INTERVAL = 0xDD,
    JFIF = 0xE0, EXIF = 0xE1, PROFILE = 0xE2, ADOBE = 0xEE,
};
enum { DC, AC };

/* What the segments have said so far. */
typedef struct {
    huffman codes[2][TABLES];
    uint16_t quantisers[TABLES][BLOCK];
    bool has_quantiser[TABLES], is_jfif, has_exif, has_profile, is_adobe, is_adobe_ycc;
} tables;

/* A camera's Motion JPEG leaves out the tables of the standard's annex K. An AC table's longest
 * codes are for the symbols that are not listed here, in their order. */
static const huffman USUAL_CODES[2][2] = {
    {{{0, 0, 1, 5, 1, 1, 1, 1, 1, 1}, {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11}},
     {{0, 0, 3, 1, 1, 1, 1, 1, 1, 1, 1, 1}, {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11}}},
    {{{0, 0, 2, 1, 3, 3, 2, 4, 3, 5, 5, 4, 4, 0, 0, 1},
      {0x01, 0x02, 0x03, 0x00, 0x04, 0x11, 0x05, 0x12, 0x21, 0x31, 0x41, 0x06, 0x13,
       0x51, 0x61, 0x07, 0x22, 0x71, 0x14, 0x32, 0x81, 0x91, 0xA1, 0x08, 0x23, 0x42,
       0xB1, 0xC1, 0x15, 0x52, 0xD1, 0xF0, 0x24, 0x33, 0x62, 0x72, 0x82}},
     {{0, 0, 2, 1, 2, 4, 4, 3, 4, 7, 5, 4, 4, 0, 1, 2},
      {0x00, 0x01, 0x02, 0x03, 0x11, 0x04, 0x05, 0x21, 0x31, 0x06, 0x12, 0x41, 0x51, 0x07, 0x61,
       0x71, 0x13, 0x22, 0x32, 0x81, 0x08, 0x14, 0x42, 0x91, 0xA1, 0xB1, 0xC1, 0x09, 0x23, 0x33,
       0x52, 0xF0, 0x15, 0x62, 0x72, 0xD1, 0x0A, 0x16, 0x24, 0x34, 0xE1, 0x25, 0xF1}}},
};

static huffman with_longest_codes(huffman code) {
    bool is_listed[256] = {0};
    int count = 0;
    for (int length = 1; length < LONGEST_CODE; length++) count += code.counts[length];
    for (int i = 0; i < count; i++) is_listed[code.symbols[i]] = true;
    for (int symbol = 0; symbol < 256; symbol++)
        if (!is_listed[symbol] && symbol % 16 >= 1 && symbol % 16 <= 10)
            code.symbols[count + code.counts[LONGEST_CODE]++] = symbol;
    return code;
}

int take_marker(span *file) {
    for (; left(file) >= 2; file->next++)
        if (file->next[0] == 0xFF && file->next[1] && file->next[1] != 0xFF)
            return take_big(file, 2) & 0xFF;
    return 0;
}

/* Takes two numbers from one byte, which must be below these limits. */
static int take_halves(span *segment, int high_limit, int low_limit, int *low) {
    int byte = take_big(segment, 1);
    if (byte / 16 >= high_limit || byte % 16 >= low_limit) damaged(segment, "a header is wrong");
    *low = byte % 16;
    return byte / 16;
}

static void read_codes(span segment, tables *known) {
    while (left(&segment)) {
        int index, kind = take_halves(&segment, 2, TABLES, &index), count = 0;
        huffman *code = &known->codes[kind][index];
        for (int length = 1; length <= LONGEST_CODE; length++)
            count += code->counts[length] = take_big(&segment, 1);
        if (count > 256) damaged(&segment, "a table is wrong");
        for (int i = 0; i < count; i++) code->symbols[i] = take_big(&segment, 1);
    }
}

static void read_quantisers(span segment, tables *known) {
    while (left(&segment)) {
        int index, bytes = 1 + take_halves(&segment, 2, TABLES, &index);
        for (int i = 0; i < BLOCK; i++) known->quantisers[index][i] = take_big(&segment, bytes);
        known->has_quantiser[index] = true;
    }
}

static void read_frame(span segment, jpeg *frame, stored_picture *into) {
    if (frame->component_count) damaged(&segment, "it has two frames");
    if (take_big(&segment, 1) != 8) undecoded(&segment, "a JPEG of more than 8 bits");
    int height = take_big(&segment, 2), width = take_big(&segment, 2);
    int count = frame->component_count = take_big(&segment, 1);
    if (count != 1 && count != 3 && count != 4) damaged(&segment, "it is neither grey nor colour");
    make_pixels(into, &segment, width, height);
    for (component *one = frame->components; one < frame->components + count; one++) {
        one->id = take_big(&segment, 1);
        one->across = take_halves(&segment, 5, 5, &one->down);
        take_halves(&segment, 1, TABLES, &one->quantiser_index);
        if (!one->across || !one->down) damaged(&segment, "a header is wrong");
        frame->most_across = GE_MAX(frame->most_across, one->across);
        frame->most_down = GE_MAX(frame->most_down, one->down);
    }
    frame->unit_columns = divided_up(width, SIDE * frame->most_across);
    frame->unit_rows = divided_up(height, SIDE * frame->most_down);
    for (component *one = frame->components; one < frame->components + count; one++) {
        if (frame->most_across % one->across || frame->most_down % one->down)
            undecoded(&segment, "a JPEG whose colours are sampled at a fraction");
        one->width = divided_up(width * one->across, frame->most_across);
        one->height = divided_up(height * one->down, frame->most_down);
        one->columns = frame->unit_columns * one->across;
        one->blocks = allocate(sizeof *one->blocks * one->columns * frame->unit_rows * one->down);
    }
}

/* Some writers give two components one id, so each is sought after the one before it. */
static void read_members(span *segment, jpeg *frame, const tables *known, scan *pass) {
    component *one = frame->components, *end = one + frame->component_count;
    for (int count = take_big(segment, 1); pass->member_count < count; one++) {
        int id = take_big(segment, 1), ac, dc = take_halves(segment, TABLES, TABLES, &ac);
        while (one < end && one->id != id) one++;
        if (one == end || !known->has_quantiser[one->quantiser_index])
            damaged(segment, "a scan lacks its component or its table");
        if (!one->is_scanned)
            memcpy(one->quantiser, known->quantisers[one->quantiser_index], sizeof one->quantiser);
        one->is_scanned = true;
        pass->members[pass->member_count++] =
            (scan_member){one, &known->codes[DC][dc], &known->codes[AC][ac], 0};
    }
}

static void read_scan(span segment, span *file, jpeg *frame, const tables *known) {
    scan pass = {.last = BLOCK - 1};
    read_members(&segment, frame, known, &pass);
    if (frame->is_progressive) {
        pass.first = take_big(&segment, 1);
        pass.last = take_big(&segment, 1);
        pass.is_refinement = take_halves(&segment, 15, 14, &pass.low_bit);
    }
    bool mixes_dc_and_ac = frame->is_progressive && !pass.first && pass.last;
    if (!pass.member_count || pass.first > pass.last || pass.last >= BLOCK || mixes_dc_and_ac)
        damaged(file, "a header is wrong");
    decode_scan(file, frame, &pass);
}

static void read_notes(int marker, span segment, tables *known, stored_picture *into) {
    if (marker == JFIF) known->is_jfif |= TAKE_IF(&segment, "JFIF\0");
    if (marker == PROFILE) known->has_profile |= TAKE_IF(&segment, "ICC_PROFILE\0");
    if (marker == ADOBE && TAKE_IF(&segment, "Adobe") && left(&segment) >= 7)
        known->is_adobe = true, known->is_adobe_ycc = segment.next[6];
    if (marker != EXIF) return;
    if (TAKE_IF(&segment, "http://ns.adobe.com/xap/1.0/\0")) read_xmp(segment, into);
    else if (!known->has_exif && (known->has_exif = TAKE_IF(&segment, "Exif\0\0")))
        read_exif(segment, into);
}

/* JPEG itself does not say what the components stand for. */
static bool is_ycc(const jpeg *frame, const tables *known) {
    const component *each = frame->components;
    if (frame->component_count != 3) return frame->component_count == 4 && known->is_adobe_ycc;
    if (known->is_jfif || known->is_adobe) return known->is_jfif || known->is_adobe_ycc;
    return each[0].id != 'R' || each[1].id != 'G' || each[2].id != 'B';
}

void decode_jpeg(span file, stored_picture *into) {
    jpeg frame = {0};
    tables known = {0};
    for (int i = 0; i < 2; i++) {
        known.codes[DC][i] = USUAL_CODES[DC][i];
        known.codes[AC][i] = with_longest_codes(USUAL_CODES[AC][i]);
    }
    int marker;
    while ((marker = take_marker(&file)) && marker != END) {
        if (marker < BASELINE || (marker >= FIRST_RESTART && marker < END))
            continue; /* No content. */
        size_t length = take_big(&file, 2);
        span segment = take(&file, GE_MAX(length, 2) - 2);
        if (marker <= PROGRESSIVE) {
            frame.is_progressive = marker == PROGRESSIVE;
            read_frame(segment, &frame, into);
        } else if (marker == HUFFMAN_TABLES) read_codes(segment, &known);
        else if (marker <= LAST_FRAME_KIND) undecoded(&file, "a lossless or arithmetic JPEG");
        else if (marker == QUANTISERS) read_quantisers(segment, &known);
        else if (marker == RESTART_INTERVAL) frame.restart_interval = take_big(&segment, 2);
        else if (marker == SCAN) read_scan(segment, &file, &frame, &known);
        else read_notes(marker, segment, &known, into);
    }
    bool is_whole = frame.component_count && (marker == END || !frame.is_progressive);
    for (int c = 0; c < frame.component_count; c++) is_whole &= frame.components[c].is_scanned;
    if (!is_whole) damaged(&file, "data are missing");
    if (frame.component_count == 4 && known.has_profile)
        undecoded(&file, "a CMYK JPEG with a colour profile");
    frame.is_ycc = is_ycc(&frame, &known);
    make_jpeg_pixels(&frame, into);
    for (int c = 0; c < frame.component_count; c++) free(frame.components[c].blocks);
}
