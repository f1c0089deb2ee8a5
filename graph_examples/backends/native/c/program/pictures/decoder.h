/* What the decoders share. They read a file only through a `span`, which checks each length. */
#ifndef DECODER_H
#define DECODER_H

#include "picture.h"

/* The bytes of a file that are still to be read, or of a part of it. */
typedef struct {
    const uint8_t *next, *end;
    const char *path;
} span;

static inline size_t left(const span *from) { return from->end - from->next; }

_Noreturn void damaged(const span *file, const char *cause);
_Noreturn void undecoded(const span *file, const char *kind);

span take(span *from, size_t count);
uint32_t take_big(span *from, int bytes); /* A number, with its high byte first. */
uint32_t take_little(span *from, int bytes);

/* Takes `size` bytes if they are these. */
bool take_if(span *from, const char *bytes, size_t size);
#define TAKE_IF(from, literal) take_if(from, literal, sizeof literal - 1)

/* A sample of `bits` bits from a row of them, in which high bits and bytes come first. */
unsigned packed_sample(const uint8_t *row, size_t index, int bits);

/* A picture as it is stored. */
typedef struct {
    int width, height;
    uint8_t (*rgba)[4];
    bool has_alpha;
    int exif_orientation, xmp_orientation; /* From 1 to 8, or 0 where there is none. */
} stored_picture;

void make_pixels(stored_picture *into, const span *file, int64_t width, int64_t height);

/* Each starts after its format's signature. */
void decode_netpbm(span file, char kind, stored_picture *into);
void decode_png(span file, stored_picture *into);
void decode_jpeg(span file, stored_picture *into);
void decode_bmp(span file, stored_picture *into);

/* orientation.c. Notes that are damaged say nothing. */
void read_exif(span notes, stored_picture *into);
void read_xmp(span notes, stored_picture *into);
picture upright(const stored_picture *stored);

/* inflate.c: unpacks a zlib stream until it ends or `room` is full, and counts the bytes. */
size_t inflate(span stream, uint8_t *to, size_t room);

/* A canonical Huffman code, as JPEG and deflate have. */
enum { LONGEST_CODE = 16, MOST_SYMBOLS = 288 };
typedef struct {
    uint16_t counts[LONGEST_CODE + 1]; /* Of the codes of each length. */
    uint16_t symbols[MOST_SYMBOLS];    /* In the order of their codes. */
} huffman;

/* Bits that are read from `bytes`. The low `count` of `held` are not yet taken. */
typedef struct {
    span bytes;
    unsigned held, count;
} bit_stream;

static inline int take_symbol(bit_stream *from, const huffman *code, int take_bit(bit_stream *)) {
    int past_shorter = 0, shorter = 0; /* The code, less the first of its length. */
    for (int length = 1; length <= LONGEST_CODE; length++) {
        past_shorter = 2 * past_shorter + take_bit(from);
        if (past_shorter < code->counts[length]) return code->symbols[shorter + past_shorter];
        past_shorter -= code->counts[length];
        shorter += code->counts[length];
    }
    damaged(&from->bytes, "a code is not in its table");
}

#endif
