/* Reads a scan's coefficients. A baseline scan is a first pass that has all of them. */
#include "jpeg.h"

enum { SIXTEEN_ZEROS = 15, RESTARTS = 8 };

static int take_bit(bit_stream *from) {
    if (!from->count) {
        from->held = take_big(&from->bytes, 1), from->count = 8;
        for (int after = from->held; after == 0xFF;) /* A zero tells this byte from a marker. */
            if ((after = take_big(&from->bytes, 1)) % 0xFF)
                damaged(&from->bytes, "a scan is short");
    }
    return from->held >> --from->count & 1;
}

static int take_bits(bit_stream *from, int count) {
    int number = 0;
    while (count--) number = 2 * number + take_bit(from);
    return number;
}

/* A number whose size takes `count` bits. The lower half of the codes are the negative ones. */
static int take_signed(bit_stream *from, int count) {
    if (count > 15) damaged(&from->bytes, "a coefficient is too large");
    int number = take_bits(from, count);
    return 2 * number < 1 << count ? number - (1 << count) + 1 : number;
}

static void decode_dc(scan *pass, scan_member *member, int16_t *block) {
    bit_stream *bits = &pass->bits;
    if (pass->is_refinement) {
        block[0] |= take_bit(bits) << pass->low_bit;
        return;
    }
    member->last_dc += take_signed(bits, take_symbol(bits, member->dc_code, take_bit));
    block[0] = member->last_dc * (1 << pass->low_bit);
}

/* Moves past so many zeros to the next, and gives its place. On the way, a refinement has one more
 * bit for each coefficient that an earlier pass found. */
static int skip_zeros(scan *pass, int16_t *block, int at, int zeros) {
    if (!pass->is_refinement) return at + zeros;
    for (int bit = 1 << pass->low_bit; at <= pass->last && (block[at] || zeros--); at++)
        if (block[at] && take_bit(&pass->bits)) block[at] += block[at] > 0 ? bit : -bit;
    return at;
}

static void decode_ac(scan *pass, const scan_member *member, int16_t *block) {
    int at = GE_MAX(pass->first, 1);
    while (at <= pass->last && !pass->ended_blocks) {
        int symbol = take_symbol(&pass->bits, member->ac_code, take_bit);
        int zeros = symbol / 16, size = symbol % 16;
        if (!size && zeros != SIXTEEN_ZEROS) {
            pass->ended_blocks = pass->first ? (1 << zeros) + take_bits(&pass->bits, zeros) : 1;
            break;
        }
        int value = take_signed(&pass->bits, size);
        at = skip_zeros(pass, block, at, zeros);
        if (value && at > pass->last) damaged(&pass->bits.bytes, "a block is too long");
        if (value) block[at] = value * (1 << pass->low_bit);
        at++;
    }
    if (!pass->ended_blocks) return;
    skip_zeros(pass, block, at, BLOCK);
    pass->ended_blocks--;
}

static void restart(scan *pass, int count) {
    if (take_marker(&pass->bits.bytes) != FIRST_RESTART + count % RESTARTS)
        damaged(&pass->bits.bytes, "a part of a scan is missing");
    pass->bits.count = pass->ended_blocks = 0;
    for (int i = 0; i < pass->member_count; i++) pass->members[i].last_dc = 0;
}

static void decode_unit(scan *pass, int column, int row) {
    bool is_alone = pass->member_count == 1;
    for (scan_member *member = pass->members; member < pass->members + pass->member_count;
         member++) {
        const component *one = member->of;
        int across = is_alone ? 1 : one->across, down = is_alone ? 1 : one->down;
        for (int y = row * down; y < (row + 1) * down; y++)
            for (int x = column * across; x < (column + 1) * across; x++) {
                int16_t *block = one->blocks[y * one->columns + x];
                if (!pass->first) decode_dc(pass, member, block);
                if (pass->last) decode_ac(pass, member, block);
            }
    }
}

void decode_scan(span *file, const jpeg *frame, scan *pass) {
    int columns = frame->unit_columns, rows = frame->unit_rows, interval = frame->restart_interval;
    if (pass->member_count == 1) { /* Then each block is a unit. */
        columns = divided_up(pass->members->of->width, SIDE);
        rows = divided_up(pass->members->of->height, SIDE);
    }
    pass->bits = (bit_stream){.bytes = *file};
    for (int unit = 0; unit < columns * rows; unit++) {
        if (interval && unit && unit % interval == 0) restart(pass, unit / interval - 1);
        decode_unit(pass, unit % columns, unit / columns);
    }
    *file = pass->bits.bytes;
}
