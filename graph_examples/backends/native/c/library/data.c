#include "data.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

#define COPY_AGAIN "Copy the whole bundle again."

static _Thread_local char message[1024];

const char *ge_last_error(void) { return message; }

ge_status ge_fail(ge_status status, const char *format, ...) {
    va_list values;
    va_start(values, format);
    vsnprintf(message, sizeof message, format, values);
    va_end(values);
    return status;
}

ge_status ge_no_memory(void) {
    return ge_fail(GE_NO_MEMORY,
                   "The machine ran out of memory. Bundle a smaller batch, image or data type.");
}

int64_t ge_now_ns(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * INT64_C(1000000000) + now.tv_nsec;
}

static ge_status check(const ge_file *file, const char *path) {
    const ge_header *header = file->header;
    if (memcmp(header->magic, GE_MAGIC, sizeof header->magic))
        return ge_fail(GE_BAD_FILE, "%s is no file of a bundle. " COPY_AGAIN, path);
    if (header->version != GE_FORMAT_VERSION)
        return ge_fail(GE_BAD_FILE,
                       "%s has format %lu, and this program reads format %d. " COPY_AGAIN, path,
                       header->version, GE_FORMAT_VERSION);
    if (header->size != file->size)
        return ge_fail(GE_BAD_FILE, "%s is %s: it has %zu bytes, and not %lu. " COPY_AGAIN, path,
                       file->size < header->size ? "cut off" : "too long", file->size,
                       header->size);
    if (header->checksum != ge_checksum(header + 1, file->size - sizeof *header, 0))
        return ge_fail(GE_DAMAGED, "%s has changed since it was written. " COPY_AGAIN, path);
    return GE_OK;
}

static ge_file file_at(const void *start, size_t size, bool is_borrowed) {
    return (ge_file){start, size, (const int64_t *)start + GE_HEADER_BYTES / 8, is_borrowed};
}

static ge_status lacks_header(const char *path) {
    return ge_fail(GE_BAD_FILE, "%s is cut off within its header. " COPY_AGAIN, path);
}

ge_status ge_open(ge_file *file, const char *folder, const char *name) {
    char path[PATH_MAX];
    *file = (ge_file){0};
    if (snprintf(path, sizeof path, "%s/%s", folder, name) >= (int)sizeof path)
        return ge_fail(GE_BAD_ARGUMENT, "The folder's name is too long.");
    int descriptor = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (descriptor < 0)
        return ge_fail(GE_BAD_FILE, "Cannot read %s: %s. " COPY_AGAIN, path, strerror(errno));
    off_t size = lseek(descriptor, 0, SEEK_END);
    void *mapping = mmap(NULL, size, PROT_READ, MAP_PRIVATE | MAP_POPULATE, descriptor, 0);
    int error = errno;
    close(descriptor);
    if (mapping != MAP_FAILED) *file = file_at(mapping, size, false);
    if (size < GE_HEADER_BYTES) return lacks_header(path);
    if (mapping == MAP_FAILED)
        return ge_fail(error == ENOMEM ? GE_NO_MEMORY : GE_BAD_FILE, "Cannot map %s: %s.", path,
                       strerror(error));
    return check(file, path);
}

ge_status ge_open_buffer(ge_file *file, ge_buffer content, const char *name) {
    *file = (ge_file){0};
    if (content.bytes < GE_HEADER_BYTES) return lacks_header(name);
    bool is_aligned = (uintptr_t)content.data % GE_ALIGNMENT == 0;
    if (!is_aligned) {
        void *copy =
            mmap(NULL, content.bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        if (copy == MAP_FAILED) return ge_no_memory();
        content.data = memcpy(copy, content.data, content.bytes);
    }
    *file = file_at(content.data, content.bytes, is_aligned);
    return check(file, name);
}

void ge_close(ge_file *file) {
    if (file->header && !file->is_borrowed) munmap((void *)file->header, file->size);
    *file = (ge_file){0};
}

ge_status ge_foreign_file(const char *folder, const char *name) {
    return ge_fail(GE_BAD_FILE, "%s%s%s belongs to another bundle. " COPY_AGAIN,
                   folder ? folder : "", folder ? "/" : "", name);
}

int64_t ge_take_number(ge_file *file) { return *file->next++; }

double ge_take_real(ge_file *file) {
    double real;
    memcpy(&real, file->next++, sizeof real);
    return real;
}

const void *ge_take_bytes(ge_file *file, size_t *size) {
    size_t count = ge_take_number(file);
    const void *bytes = file->next;
    file->next += (count + 7) / 8;
    if (size) *size = count;
    return bytes;
}

const char *ge_take_text(ge_file *file) { return ge_take_bytes(file, NULL); }

static const uint64_t PRIME1 = 0x9E3779B185EBCA87, PRIME2 = 0xC2B2AE3D27D4EB4F,
                      PRIME3 = 0x165667B19E3779F9, PRIME4 = 0x85EBCA77C2B2AE63,
                      PRIME5 = 0x27D4EB2F165667C5;

static uint64_t rotated(uint64_t word, int bits) { return word << bits | word >> (64 - bits); }

static uint64_t mixed(uint64_t lane, uint64_t word) {
    return rotated(lane + word * PRIME2, 31) * PRIME1;
}

static uint64_t word_at(const uint8_t *bytes, size_t size) {
    uint64_t word = 0;
    memcpy(&word, bytes, size);
    return word;
}

uint64_t ge_checksum(const void *bytes, size_t size, uint64_t seed) {
    const uint8_t *next = bytes, *end = next + size;
    uint64_t sum = seed + PRIME5;
    if (size >= 32) {
        uint64_t a = seed + PRIME1 + PRIME2, b = seed + PRIME2, c = seed, d = seed - PRIME1;
        for (; end - next >= 32; next += 32) {
            a = mixed(a, word_at(next, 8));
            b = mixed(b, word_at(next + 8, 8));
            c = mixed(c, word_at(next + 16, 8));
            d = mixed(d, word_at(next + 24, 8));
        }
        sum = rotated(a, 1) + rotated(b, 7) + rotated(c, 12) + rotated(d, 18);
        const uint64_t lanes[] = {a, b, c, d};
        for (int i = 0; i < 4; i++) sum = (sum ^ mixed(0, lanes[i])) * PRIME1 + PRIME4;
    }
    sum += size;
    for (; end - next >= 8; next += 8)
        sum = rotated(sum ^ mixed(0, word_at(next, 8)), 27) * PRIME1 + PRIME4;
    for (; end - next >= 4; next += 4)
        sum = rotated(sum ^ word_at(next, 4) * PRIME1, 23) * PRIME2 + PRIME3;
    for (; next < end; next++) sum = rotated(sum ^ *next * PRIME5, 11) * PRIME1;
    sum = (sum ^ sum >> 33) * PRIME2;
    sum = (sum ^ sum >> 29) * PRIME3;
    return sum ^ sum >> 32;
}
