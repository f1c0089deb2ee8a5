/* What the programs write (errors, text for people, JSON and whole files) and read. */
#ifndef OUTPUT_H
#define OUTPUT_H

#include <stdio.h>

#include "data.h"

enum { PASSED, FAILED, BAD_INPUT }; /* Exit statuses. */

_Noreturn void refuse(const char *format, ...) __attribute__((format(printf, 1, 2)));
extern void (*before_refusal)(const char *message); /* It is called at most once. */
void warn_that(const char *format, ...) __attribute__((format(printf, 1, 2)));

/* Zeros that last until the process ends. */
void *allocate(size_t size);

/* A copy with nothing that a terminal would obey. */
const char *printable(const char *text);

/* A file in memory, which `save` then writes atomically. The path "-" is stdout. */
typedef struct {
    FILE *stream;
    char *content;
    size_t size;
} draft;
void start_draft(draft *file);
void finish_draft(draft *file); /* Only then are `content` and `size` set. */
void save(draft *file, const char *path);

void put_little(FILE *stream, uint64_t number, size_t bytes); /* With its low byte first. */
uint32_t crc32_of(const void *bytes, size_t size);

/* Reads a whole file or pipe into memory that the caller may free. */
uint8_t *read_file(const char *path, size_t *size);

/* One JSON object. `key` is NULL within a list. Empty text and NaN become null. */
void json_start(void);
void json_open(const char *key, char bracket);
void json_close(char bracket);
void json_text(const char *key, const char *text);
void json_number(const char *key, double number);
void json_truth(const char *key, bool truth);
void json_literal(const char *key, const char *json);
draft *json_finish(void);
void json_save(const char *path);

#endif
