/* JPEG (ITU-T T.81), baseline and progressive. jpeg.c reads the segments, jpeg_scan.c gathers every
 * block's coefficients, and jpeg_pixels.c makes pixels of them. */
#ifndef JPEG_H
#define JPEG_H

#include "decoder.h"

enum { SIDE = 8, BLOCK = SIDE * SIDE, MOST_COMPONENTS = 4, TABLES = 4, FIRST_RESTART = 0xD0 };

typedef struct {
    int id, quantiser_index;
    int across, down;        /* Its blocks in each unit of a scan that has several components. */
    int width, height;       /* In its own samples. */
    int columns;             /* Of its blocks, which fill whole units. */
    int16_t (*blocks)[BLOCK]; /* These and `quantiser` are in zigzag order. */
    uint16_t quantiser[BLOCK];
    bool is_scanned;
} component;

typedef struct {
    component components[MOST_COMPONENTS];
    int component_count, most_across, most_down, unit_columns, unit_rows;
    bool is_progressive, is_ycc;
    int restart_interval;
} jpeg;

typedef struct {
    component *of;
    const huffman *dc_code, *ac_code;
    int16_t last_dc;
} scan_member;

/* One pass over the picture. It has the coefficients from `first` to `last`, down to `low_bit`. */
typedef struct {
    scan_member members[MOST_COMPONENTS];
    int member_count, first, last, low_bit;
    bool is_refinement;
    int ended_blocks; /* So many more blocks have no new coefficient. */
    bit_stream bits;
} scan;

/* Takes the next marker, and whatever litter lies before it. It gives 0 at the file's end. */
int take_marker(span *file);

void decode_scan(span *file, const jpeg *frame, scan *pass);
void make_jpeg_pixels(const jpeg *frame, stored_picture *into);

static inline int divided_up(int size, int part) { return (size + part - 1) / part; }

#endif
