/* Writes PNG, PPM and BMP, none of them compressed. */
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "picture.h"

#define PNG_SIGNATURE "\x89PNG\r\n\x1A\n"
#define PUT(stream, literal) fwrite(literal, 1, sizeof literal - 1, stream)

enum { BMP_HEADERS_BYTES = 54, BMP_INFO_BYTES = 40, ADLER_PRIME = 65521 };

static void put_big(FILE *stream, uint32_t number) {
    put_little(stream, __builtin_bswap32(number), 4);
}

/* `chunk` has a name and then the content. */
static void put_chunk(FILE *stream, draft *chunk) {
    finish_draft(chunk);
    put_big(stream, chunk->size - 4);
    fwrite(chunk->content, 1, chunk->size, stream);
    put_big(stream, crc32_of(chunk->content, chunk->size));
    free(chunk->content);
}

static FILE *start_chunk(draft *chunk, const char *name) {
    start_draft(chunk);
    fputs(name, chunk->stream);
    return chunk->stream;
}

/* A zlib stream of stored blocks. Each row starts with a zero, for no filter. */
static void put_png_rows(FILE *stream, const picture *drawn) {
    size_t pitch = 1 + (size_t)3 * drawn->width, size = pitch * drawn->height;
    const uint8_t *next = drawn->pixels;
    uint32_t sum = 1, sum_of_sums = 0;
    PUT(stream, "\x78\x01");
    for (size_t done = 0; done < size; done++) {
        if (done % UINT16_MAX == 0) {
            size_t count = GE_MIN(size - done, UINT16_MAX);
            fputc(done + count == size, stream);
            put_little(stream, ~count << 16 | count, 4);
        }
        int byte = fputc(done % pitch ? *next++ : 0, stream);
        sum = (sum + byte) % ADLER_PRIME;
        sum_of_sums = (sum_of_sums + sum) % ADLER_PRIME;
    }
    put_big(stream, sum_of_sums << 16 | sum);
}

static void put_png(FILE *stream, const picture *drawn) {
    draft chunk;
    PUT(stream, PNG_SIGNATURE);
    put_big(start_chunk(&chunk, "IHDR"), drawn->width);
    put_big(chunk.stream, drawn->height);
    PUT(chunk.stream, "\x08\x02\0\0\0"); /* 8 bits of RGB, not interlaced. */
    put_chunk(stream, &chunk);
    PUT(start_chunk(&chunk, "tEXt"), "Software\0" GE_WRITER);
    put_chunk(stream, &chunk);
    put_png_rows(start_chunk(&chunk, "IDAT"), drawn);
    put_chunk(stream, &chunk);
    start_chunk(&chunk, "IEND");
    put_chunk(stream, &chunk);
}

static void put_ppm(FILE *stream, const picture *drawn) {
    fprintf(stream, "P6\n%d %d\n255\n", drawn->width, drawn->height);
    fwrite(drawn->pixels, 3, (size_t)drawn->width * drawn->height, stream);
}

static void put_bmp(FILE *stream, const picture *drawn) {
    size_t row_bytes = (size_t)3 * drawn->width, padding = -row_bytes % 4;
    uint32_t size = (row_bytes + padding) * drawn->height, one_plane_of_24_bits = 24 << 16 | 1;
    uint32_t fields[13] = {BMP_HEADERS_BYTES + size, 0, BMP_HEADERS_BYTES, BMP_INFO_BYTES,
                           drawn->width, drawn->height, one_plane_of_24_bits, 0, size};
    PUT(stream, "BM");
    fwrite(fields, 1, sizeof fields, stream);
    for (int y = drawn->height; y--; put_little(stream, 0, padding))
        for (size_t i = 0; i < row_bytes; i++)
            fputc(drawn->pixels[y * row_bytes + i / 3 * 3 + 2 - i % 3], stream);
}

typedef struct {
    const char *suffix, *signature;
    void (*put)(FILE *stream, const picture *drawn);
} format;

static format format_of(const char *path) {
    static const format FORMATS[] = {
        {".png", PNG_SIGNATURE, put_png}, {".ppm", "P6\n", put_ppm}, {".bmp", "BM", put_bmp}};
    const char *suffix = strrchr(path, '.');
    for (size_t i = 0; suffix && i < GE_COUNT(FORMATS); i++)
        if (!strcasecmp(suffix, FORMATS[i].suffix)) return FORMATS[i];
    refuse("Cannot tell how to write %s. End it in .png, .ppm or .bmp.", path);
}

void save_picture(const char *path, const picture *drawn) {
    format chosen = format_of(path);
    if (!drawn) return;
    draft file;
    start_draft(&file);
    chosen.put(file.stream, drawn);
    save(&file, path);
}

bool is_saved_picture(const char *path, const char *head, size_t size) {
    format chosen = format_of(path);
    return !strncmp(head, chosen.signature, strlen(chosen.signature)) &&
           (chosen.put != put_png || memmem(head, size, GE_WRITER, strlen(GE_WRITER)));
}
