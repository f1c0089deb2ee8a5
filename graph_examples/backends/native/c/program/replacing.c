/* Decides which files the program may replace, by the rule of graph_examples/support/outputs.py:
 * only what is empty or of the kind that it would write, and never what it reads. */
#include <libgen.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <sys/stat.h>
#include <unistd.h>

#include "pictures/picture.h"
#include "run.h"

enum { JSON_HEAD_BYTES = 1 << 22, PICTURE_HEAD_BYTES = 1024 };
enum { ZIP_END_BYTES = 22, ZIP_ENTRY_BYTES = 46 };

typedef struct {
    const char *flag, *path, *kind;
    bool (*is_of_kind)(const char *path);
} output_file;

static const char *withdrawn;

static bool same_file(const char *first, const char *second) {
    struct stat a, b;
    if (!first || !second) return false;
    if (stat(first, &a) || stat(second, &b)) return !strcmp(first, second);
    return S_ISREG(a.st_mode) && a.st_dev == b.st_dev && a.st_ino == b.st_ino;
}

static bool has_content(const char *path) {
    struct stat file;
    return !stat(path, &file) && S_ISREG(file.st_mode) && file.st_size;
}

/* Reads what is there of `size` bytes, and leaves zeros after them. */
static char *read_part(const char *path, long offset, int whence, size_t size) {
    char *part = allocate(size);
    FILE *file = fopen(path, "rb");
    if (file && !fseek(file, offset, whence)) part[fread(part, 1, size, file)] = 0;
    if (file) fclose(file);
    return part;
}

/* The JSON of version 0.1 did not name its command. */
static bool is_json_of_a_run(const char *path) {
    char *text = read_part(path, 0, SEEK_SET, JSON_HEAD_BYTES);
#define HAS(words) (strstr(text, words) != NULL)
    bool is_old = !HAS("\"command\":") && HAS("\"target_requested\":") && !HAS("\"cells\":");
    bool is_ours = *text == '{' && HAS("\"version\":") && HAS("\"passed\":") &&
                   (HAS("\"command\": \"run\"") || is_old);
    free(text);
    return is_ours;
}

static size_t little_endian(const char *bytes, size_t size) { return element('u', size, bytes, 0); }

static bool is_zip_of_arrays(const char *path) {
    const char *end = read_part(path, -ZIP_END_BYTES, SEEK_END, ZIP_END_BYTES);
    if (memcmp(end, "PK\5\6", 4)) return false;
    size_t members = little_endian(end + 10, 2), at = little_endian(end + 16, 4);
    for (; members; members--) {
        char *entry = read_part(path, at, SEEK_SET, ZIP_ENTRY_BYTES + UINT16_MAX);
        size_t name_end = ZIP_ENTRY_BYTES + little_endian(entry + 28, 2);
        if (memcmp(entry, "PK\1\2", 4) || memcmp(entry + name_end - 4, ".npy", 4)) return false;
        at += name_end + little_endian(entry + 30, 2) + little_endian(entry + 32, 2);
        free(entry);
    }
    return true;
}

static bool is_numpy_file(const char *path) {
    const char *suffix = strrchr(path, '.');
    if (suffix && !strcasecmp(suffix, ".npz")) return is_zip_of_arrays(path);
    return !memcmp(read_part(path, 0, SEEK_SET, 6), "\x93NUMPY", 6);
}

static bool is_our_picture(const char *path) {
    char *head = read_part(path, 0, SEEK_SET, PICTURE_HEAD_BYTES);
    return is_saved_picture(path, head, PICTURE_HEAD_BYTES);
}

/* This is checked now, so that no long run is lost to a typing mistake. */
static void check_output(const request *asked, const output_file *file) {
    const char *flag = file->flag, *path = file->path;
    static const char *const OWN[] = {"run", "model.bin", "weights.bin", "golden.bin",
                                      "bundle.json"};
    struct stat old;
    bool exists = !stat(path, &old), is_read = false;
    if (exists && S_ISDIR(old.st_mode))
        refuse("%s: %s is a folder, where a file's name is needed.", flag, path);
    if (exists && !(old.st_mode & 0222))
        refuse("%s would replace %s, which is read-only. Choose another name.", flag, path);
    if (!*path || (!exists && access(dirname(strdup(path)), W_OK)))
        refuse("%s: cannot write '%s': its folder is missing or locked.", flag, path);
    for (size_t i = 0; i < asked->input_count; i++) is_read |= same_file(path, asked->inputs[i]);
    for (size_t i = 0; i < asked->picture_count; i++)
        is_read |= same_file(path, asked->pictures[i]);
    for (size_t i = 0; i < GE_COUNT(OWN); i++) {
        char own[PATH_MAX];
        snprintf(own, sizeof own, "%s/%s", asked->folder, OWN[i]);
        is_read |= same_file(path, own);
    }
    if (is_read)
        refuse("%s would replace %s, which this program reads. Write to another place.", flag,
               path);
    if (!asked->force && has_content(path) && !file->is_of_kind(path))
        refuse("%s would replace %s, which is not %s. Choose another name, or give --force.", flag,
               path, file->kind);
}

static output_file drawing(const char *path) {
    return (output_file){"--save-image", path, "a picture that we saved", is_our_picture};
}

void check_drawing(const request *asked, const char *path) {
    output_file file = drawing(path);
    check_output(asked, &file);
}

void check_outputs(const request *asked) {
    const char *json = asked->json && strcmp(asked->json, "-") ? asked->json : NULL;
    const output_file files[] = {
        {"--json", json, "the JSON of `run`", is_json_of_a_run},
        {"--save-output", asked->save_output, "a NumPy file", is_numpy_file},
        drawing(asked->save_image),
    };
    if (asked->save_image) save_picture(asked->save_image, NULL);
    for (const output_file *file = files; file < files + GE_COUNT(files); file++) {
        if (!file->path) continue;
        if (!strcmp(file->path, "-"))
            refuse("Only --json takes - for stdout. Give %s a file's name.", file->flag);
        for (const output_file *earlier = files; earlier < file; earlier++)
            if (same_file(earlier->path, file->path))
                refuse("%s and %s would both write %s. Give each a name.", earlier->flag,
                       file->flag, file->path);
        check_output(asked, file);
    }
}

static void write_unfinished(const char *reason) {
    json_start();
    json_text("command", "run");
    json_truth("passed", false);
    json_text("error", reason);
    json_save(withdrawn);
}

void withdraw_verdict(const char *path) {
    struct stat old;
    if (!strcmp(path, "-") || !has_content(path) || !is_json_of_a_run(path)) return;
    if (stat(path, &old) || !(old.st_mode & 0222)) return;
    withdrawn = path;
    write_unfinished("The command did not finish.");
    before_refusal = write_unfinished;
}
