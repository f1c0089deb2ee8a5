/* Errors, the clock, and the reader of a bundle's data files. */
#ifndef GE_DATA_H
#define GE_DATA_H

#include <stdbool.h>

#include "constants.h"
#include "graph_bundle.h"

#define GE_COUNT(array) (sizeof(array) / sizeof *(array))
#define GE_MIN(a, b) ((a) < (b) ? (a) : (b))
#define GE_MAX(a, b) ((a) > (b) ? (a) : (b))
#define GE_TRY(call)                      \
    do {                                  \
        ge_status tried = (call);         \
        if (tried != GE_OK) return tried; \
    } while (0)

/* Keeps a message for ge_last_error, and returns `status`. */
ge_status ge_fail(ge_status status, const char *format, ...) __attribute__((format(printf, 2, 3)));
ge_status ge_no_memory(void);

int64_t ge_now_ns(void);

/* A file starts with this. Its content lies GE_HEADER_BYTES from the start. */
typedef struct {
    char magic[8];
    uint64_t version;
    uint64_t size;     /* Of the whole file. */
    uint64_t checksum; /* Of all that follows this field. */
} ge_header;

/* A file in memory. Its fields are 64-bit words, which are taken in the order they were written. */
typedef struct {
    const ge_header *header;
    size_t size;
    const int64_t *next;
    bool is_borrowed;
} ge_file;

/* Maps a file, and checks its version, length and checksum. Close it even if that fails. */
ge_status ge_open(ge_file *file, const char *folder, const char *name);
ge_status ge_open_buffer(ge_file *file, ge_buffer content, const char *name);
void ge_close(ge_file *file);
ge_status ge_foreign_file(const char *folder, const char *name); /* `folder` may be NULL. */

int64_t ge_take_number(ge_file *file);
double ge_take_real(ge_file *file);
const void *ge_take_bytes(ge_file *file, size_t *size); /* `size` may be NULL. */
const char *ge_take_text(ge_file *file);

uint64_t ge_checksum(const void *bytes, size_t size, uint64_t seed); /* XXH64 */

#endif
