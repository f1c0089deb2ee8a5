/* Deflate (RFC 1951) in zlib's wrapping (RFC 1950). PNG's own checksums cover the stream. */
#include <string.h>

#include "decoder.h"

enum { STORED, FIXED_CODES, OWN_CODES };
enum { END_OF_BLOCK = 256, LONGEST_MATCH = 285, DISTANCES = 30, DISTANCE_CODES = 32 };

typedef struct {
    uint8_t *start, *next, *end;
} unpacked;

static int take_bit(bit_stream *from) {
    if (!from->count) from->held = take_big(&from->bytes, 1), from->count = 8;
    return from->held >> (8 - from->count--) & 1;
}

static int take_bits(bit_stream *from, int count) {
    int number = 0;
    for (int bit = 0; bit < count; bit++) number |= take_bit(from) << bit;
    return number;
}

static huffman code_of(const uint8_t *lengths, int count) {
    huffman code = {0};
    for (int length = 1, used = 0; length < LONGEST_CODE; length++)
        for (int symbol = 0; symbol < count; symbol++)
            if (lengths[symbol] == length) code.counts[length]++, code.symbols[used++] = symbol;
    return code;
}

/* The lengths of a block's own codes are themselves coded, with runs. */
static void take_lengths(bit_stream *from, uint8_t *lengths, int count) {
    static const uint8_t ORDER[] = {16, 17, 18, 0, 8,  7, 9,  6, 10, 5,
                                    11, 4,  12, 3, 13, 2, 14, 1, 15};
    uint8_t own_lengths[GE_COUNT(ORDER)] = {0};
    for (int i = 0, given = 4 + take_bits(from, 4); i < given; i++)
        own_lengths[ORDER[i]] = take_bits(from, 3);
    huffman code = code_of(own_lengths, GE_COUNT(ORDER));
    for (int i = 0, run; i < count; i += run) {
        int symbol = take_symbol(from, &code, take_bit);
        run = symbol < 16    ? 1
              : symbol == 16 ? 3 + take_bits(from, 2)
              : symbol == 17 ? 3 + take_bits(from, 3)
                             : 11 + take_bits(from, 7);
        if (i + run > count || (symbol == 16 && !i)) damaged(&from->bytes, "a table is wrong");
        memset(lengths + i, symbol < 16 ? symbol : symbol == 16 ? lengths[i - 1] : 0, run);
    }
}

/* Lengths and distances are coded as floats are: after the first two groups of `group` symbols,
 * each group takes one more bit. */
static int take_scaled(bit_stream *from, int symbol, int group) {
    if (symbol < 2 * group) return symbol;
    int bits = symbol / group - 1;
    return ((group + symbol % group) << bits) + take_bits(from, bits);
}

static void unpack_coded(bit_stream *from, int kind, unpacked *to) {
    uint8_t lengths[MOST_SYMBOLS + DISTANCE_CODES];
    int symbol_count = MOST_SYMBOLS, distance_count = DISTANCE_CODES;
    if (kind == OWN_CODES) {
        symbol_count = 257 + take_bits(from, 5);
        distance_count = 1 + take_bits(from, 5);
        take_lengths(from, lengths, symbol_count + distance_count);
    } else {
        for (int i = 0; i < symbol_count + distance_count; i++)
            lengths[i] = i < 144 ? 8 : i < 256 ? 9 : i < 280 ? 7 : i < MOST_SYMBOLS ? 8 : 5;
    }
    huffman symbols = code_of(lengths, symbol_count);
    huffman distances = code_of(lengths + symbol_count, distance_count);
    while (to->next < to->end) {
        int symbol = take_symbol(from, &symbols, take_bit);
        if (symbol == END_OF_BLOCK) return;
        if (symbol < END_OF_BLOCK) {
            *to->next++ = symbol;
            continue;
        }
        int length = symbol == LONGEST_MATCH ? 258 : 3 + take_scaled(from, symbol - 257, 4);
        int far = take_symbol(from, &distances, take_bit), distance = 1 + take_scaled(from, far, 2);
        if (symbol > LONGEST_MATCH || far >= DISTANCES || distance > to->next - to->start)
            damaged(&from->bytes, "its compression is wrong");
        for (; length && to->next < to->end; length--, to->next++) *to->next = to->next[-distance];
    }
}

static void unpack_stored(bit_stream *from, unpacked *to) {
    from->count = 0;
    uint32_t size = take_little(&from->bytes, 2), inverse = take_little(&from->bytes, 2);
    if (size + inverse != UINT16_MAX) damaged(&from->bytes, "its compression is wrong");
    span content = take(&from->bytes, size);
    while (left(&content) && to->next < to->end) *to->next++ = *content.next++;
}

size_t inflate(span stream, uint8_t *start, size_t room) {
    uint32_t header = take_big(&stream, 2);
    if (header % 31 || (header & 0x0F20) != 0x0800) damaged(&stream, "it is not deflated");
    bit_stream from = {.bytes = stream};
    unpacked to = {start, start, start + room};
    for (bool is_last = false; !is_last && to.next < to.end;) {
        is_last = take_bit(&from);
        int kind = take_bits(&from, 2);
        if (kind > OWN_CODES) damaged(&stream, "its compression is wrong");
        if (kind == STORED) unpack_stored(&from, &to);
        else unpack_coded(&from, kind, &to);
    }
    return to.next - start;
}
