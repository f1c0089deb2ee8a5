#include "output.h"

#include <errno.h>
#include <limits.h>
#include <math.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define MOST_FILE_BYTES (1ul << 31) /* A device such as /dev/zero has no end. */

void (*before_refusal)(const char *message);

static const char *say(const char *kind, const char *format, va_list values) {
    static char text[2048];
    vsnprintf(text, sizeof text, format, values);
    fflush(stdout);
    fprintf(stderr, "%s: %s\n", kind, printable(text));
    return text;
}

void refuse(const char *format, ...) {
    va_list values;
    va_start(values, format);
    const char *message = say("ERROR", format, values);
    void (*notify)(const char *) = before_refusal;
    before_refusal = NULL;
    if (notify) notify(message);
    _exit(BAD_INPUT);
}

void warn_that(const char *format, ...) {
    va_list values;
    va_start(values, format);
    say("WARNING", format, values);
    va_end(values);
}

void *allocate(size_t size) {
    void *memory = calloc(1, size + 1);
    if (memory) return memory;
    fputs("ERROR: The machine ran out of memory. Bundle a smaller batch or image.\n", stderr);
    _exit(BAD_INPUT);
}

/* The bytes in the UTF-8 character that `text` starts with, or 0 if it is none. */
static int character_bytes(const unsigned char *text) {
    int first = text[0], size = first < 0x80 ? 1 : first < 0xE0 ? 2 : first < 0xF0 ? 3 : 4;
    if ((first >= 0x80 && first < 0xC2) || first > 0xF4) return 0;
    for (int i = 1; i < size; i++)
        if ((text[i] & 0xC0) != 0x80) return 0;
    int pair = first << 8 | (size > 1 ? text[1] : 0); /* Overlong forms and surrogates. */
    bool is_odd = (pair >= 0xE080 && pair < 0xE0A0) || (pair >= 0xEDA0 && pair < 0xEE00) ||
                  (pair >= 0xF080 && pair < 0xF090) || pair >= 0xF490;
    return is_odd ? 0 : size;
}

const char *printable(const char *text) {
    unsigned char *copy = (unsigned char *)strcpy(allocate(strlen(text)), text);
    for (unsigned char *next = copy; *next; next += character_bytes(next)) {
        bool is_control = *next < ' ' || *next == 0x7F || (*next == 0xC2 && next[1] < 0xA0);
        if (is_control || !character_bytes(next)) *next = '?';
    }
    return (const char *)copy;
}

void start_draft(draft *file) {
    if (!(file->stream = open_memstream(&file->content, &file->size)))
        refuse("The machine ran out of memory.");
}

void finish_draft(draft *file) {
    if (fclose(file->stream)) refuse("The machine ran out of memory.");
}

static bool write_all(const draft *file, FILE *stream) {
    bool written = stream && fwrite(file->content, 1, file->size, stream) == file->size;
    return stream && !fclose(stream) && written;
}

void save(draft *file, const char *path) {
    char final[PATH_MAX], partial[PATH_MAX + 32];
    struct stat old;
    bool exists = !stat(path, &old), saved;
    finish_draft(file);
    if (!strcmp(path, "-")) {
        saved = write_all(file, fdopen(dup(STDOUT_FILENO), "w"));
    } else if (exists && !S_ISREG(old.st_mode)) { /* A rename would replace a device or a pipe. */
        saved = write_all(file, fopen(path, "w"));
    } else {
        if (!realpath(path, final)) snprintf(final, sizeof final, "%s", path);
        snprintf(partial, sizeof partial, "%s.%d.partial", final, getpid());
        saved = write_all(file, fopen(partial, "wx"));
        if (saved && exists) chmod(partial, old.st_mode);
        saved = saved && !rename(partial, final);
        int error = errno;
        unlink(partial);
        errno = error;
    }
    if (!saved)
        refuse("Cannot write %s: %s. Choose a file in a writable folder with free space.", path,
               strerror(errno));
}

void put_little(FILE *stream, uint64_t number, size_t bytes) { fwrite(&number, 1, bytes, stream); }

uint32_t crc32_of(const void *bytes, size_t size) {
    uint32_t crc = -1;
    for (size_t i = 0; i < size; i++) {
        crc ^= ((const uint8_t *)bytes)[i];
        for (int bit = 0; bit < 8; bit++) crc = crc >> 1 ^ (-(crc & 1) & 0xEDB88320);
    }
    return ~crc;
}

uint8_t *read_file(const char *path, size_t *size) {
    FILE *file = fopen(path, "rb");
    uint8_t *content = NULL;
    *size = 0;
    for (size_t room = 1 << 16; file && !feof(file) && !ferror(file); room *= 2) {
        if (room > MOST_FILE_BYTES || !(content = realloc(content, room)))
            refuse("%s is too large to read. Check the name.", path);
        *size += fread(content + *size, 1, room - *size, file);
    }
    if (!file || ferror(file)) refuse("Cannot read %s: %s. Check the name.", path, strerror(errno));
    fclose(file);
    uint8_t *fitted = realloc(content, GE_MAX(*size, 1));
    return fitted ? fitted : content;
}

static draft json;
static int depth;
static bool needs_comma;

static void quote(const char *text) {
    fputc('"', json.stream);
    for (const unsigned char *next = (const unsigned char *)text; *next;) {
        int size = character_bytes(next);
        if (!size) fputs("\\ufffd", json.stream);
        else if (*next < ' ' || *next == '"' || *next == '\\')
            fprintf(json.stream, "\\u%04x", *next);
        else fwrite(next, 1, size, json.stream);
        next += size ? size : 1;
    }
    fputc('"', json.stream);
}

void json_literal(const char *key, const char *literal) {
    fprintf(json.stream, "%s\n%*s", needs_comma ? "," : "", depth, "");
    if (key) fprintf(json.stream, "\"%s\": ", key);
    fputs(literal, json.stream);
    needs_comma = true;
}

void json_start(void) {
    start_draft(&json);
    fputs("{\n \"version\": 1", json.stream);
    depth = 1;
    needs_comma = true;
}

void json_open(const char *key, char bracket) {
    json_literal(key, (char[]){bracket, 0});
    depth++;
    needs_comma = false;
}

void json_close(char bracket) {
    depth--;
    if (needs_comma) fprintf(json.stream, "\n%*s", depth, "");
    fputc(bracket, json.stream);
    needs_comma = true;
}

void json_text(const char *key, const char *text) {
    json_literal(key, text && *text ? "" : "null");
    if (text && *text) quote(text);
}

void json_number(const char *key, double number) {
    char digits[32];
    snprintf(digits, sizeof digits, "%.15g", number);
    if (atof(digits) != number) snprintf(digits, sizeof digits, "%.17g", number);
    json_literal(key, isfinite(number) ? digits : "null");
}

void json_truth(const char *key, bool truth) { json_literal(key, truth ? "true" : "false"); }

draft *json_finish(void) {
    fputs("\n}\n", json.stream);
    return &json;
}

void json_save(const char *path) { save(json_finish(), path); }
