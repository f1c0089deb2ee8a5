/* Elements of any type, and NumPy's files of them. */
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "run.h"

#define NPY_MAGIC "\x93NUMPY"
#define CHECK_THE_FILE "Check that the file belongs to this model and type."

enum { MOST_AXES = 32 };

typedef struct {
    char order, kind;
    size_t element_bytes, rank;
    bool is_fortran;
    int64_t shape[MOST_AXES];
} npy_header;

static double from_half(uint16_t bits) {
    int exponent = bits >> 10 & 31, fraction = bits & 1023;
    double size = exponent == 31 ? (fraction ? NAN : INFINITY)
                  : exponent     ? ldexp(1024 + fraction, exponent - 25)
                                 : ldexp(fraction, -24);
    return bits >> 15 ? -size : size;
}

static uint16_t to_half(double value) {
    int sign = signbit(value) ? 0x8000 : 0, exponent;
    if (isnan(value)) return 0x7E00;
    if (fabs(value) >= 65520) return sign | 0x7C00;
    frexp(fmax(fabs(value), 0x1p-14), &exponent);
    /* The leading one of a normal number carries into the exponent's field. */
    return sign | (((exponent + 13) << 10) + (int)rint(ldexp(fabs(value), 11 - exponent)));
}

static int64_t integer(char kind, size_t bytes, const void *values, size_t index) {
    uint64_t bits = 0;
    int spare = 64 - 8 * bytes;
    memcpy(&bits, (const char *)values + index * bytes, bytes);
    return kind == 'i' ? (int64_t)(bits << spare) >> spare : (int64_t)bits;
}

double element(char kind, size_t bytes, const void *values, size_t index) {
    union {
        int64_t bits;
        float single;
        double wide;
    } word = {integer(kind, bytes, values, index)};
    if (kind != 'f') return kind == 'u' ? (double)(uint64_t)word.bits : (double)word.bits;
    return bytes == 2 ? from_half(word.bits) : bytes == 4 ? word.single : word.wide;
}

double value_at(const ge_tensor *tensor, const void *values, size_t index) {
    return element(tensor->kind, tensor->element_bytes, values, index);
}

const char *shape_text(const int64_t *shape, size_t rank) {
    char *text = allocate(24 * rank + 4), *next = text + sprintf(text, "(");
    for (size_t axis = 0; axis < rank; axis++)
        next += sprintf(next, axis ? ", %ld" : "%ld", shape[axis]);
    sprintf(next, rank == 1 ? ",)" : ")");
    return text;
}

static bool parse_header(const char *text, npy_header *header) {
    const char *type = strstr(text, "'descr'"), *shape = strstr(text, "'shape'");
    if (!type || !shape || !(shape = strchr(shape, '('))) return false;
    if (sscanf(type, "'descr' : '%c%c%1zu", &header->order, &header->kind, &header->element_bytes) <
        3)
        return false;
    header->is_fortran = strstr(text, "True");
    for (char *end; *(shape += strspn(shape, "(, L")) != ')'; shape = end) {
        if (header->rank == MOST_AXES) return false;
        header->shape[header->rank++] = strtol(shape, &end, 10);
        if (end == shape) return false;
    }
    size_t bytes = header->element_bytes;
    return strchr("fiub", header->kind) && !(bytes & (bytes - 1)) && bytes > (header->kind == 'f');
}

/* Leading ones do not count. */
static bool has_shape(const npy_header *header, const ge_tensor *tensor) {
    for (size_t back = 1; back <= GE_MAX(header->rank, tensor->rank); back++)
        if ((back <= header->rank ? header->shape[header->rank - back] : 1) !=
            (back <= tensor->rank ? tensor->shape[tensor->rank - back] : 1))
            return false;
    return true;
}

static size_t fortran_index(const npy_header *header, size_t index) {
    size_t stored = 0;
    for (size_t axis = header->rank; axis--; index /= header->shape[axis])
        stored = stored * header->shape[axis] + index % header->shape[axis];
    return stored;
}

/* Converts one element to the tensor's type. False if that cannot hold it. */
static bool convert(const npy_header *header, const char *from, const ge_tensor *tensor, char *to) {
    double value = element(header->kind, header->element_bytes, from, 0);
    union {
        int64_t bits;
        uint16_t half;
        float single;
        double wide;
    } word = {0};
    if (tensor->kind != 'f') word.bits = integer(header->kind, header->element_bytes, from, 0);
    else if (tensor->element_bytes == 2) word.half = to_half(value);
    else if (tensor->element_bytes == 4) word.single = value;
    else word.wide = value;
    memcpy(to, &word, tensor->element_bytes);
    double kept = value_at(tensor, to, 0);
    if (tensor->kind == 'f') return !isinf(kept) == !isinf(value);
    return kept == value && (tensor->kind != 'b' || kept <= 1);
}

void *read_npy(const char *path, const ge_tensor *tensor) {
    size_t size;
    const char *file = (const char *)read_file(path, &size);
    if (size < 12 || memcmp(file, NPY_MAGIC, 6))
        refuse("%s is no .npy file. Write each input with numpy.save.", path);
    size_t length_bytes = file[6] == 1 ? 2 : 4, length = integer('u', length_bytes, file + 8, 0);
    size_t start = 8 + length_bytes + length;
    npy_header header = {0};
    if (start > size) refuse("%s is cut off within its header. Copy it again.", path);
    if (!parse_header(strndup(file + start - length, length), &header))
        refuse("%s holds no plain array of numbers. Write it again with numpy.save.", path);
    if (!has_shape(&header, tensor))
        refuse("%s has shape %s, but input '%s' has %s. " CHECK_THE_FILE, path,
               shape_text(header.shape, header.rank), tensor->name,
               shape_text(tensor->shape, tensor->rank));
    size_t bytes = header.element_bytes;
    bool both_codes = bytes == 1 && tensor->element_bytes == 1 && header.kind != 'b';
    if ((header.kind == 'f') != (tensor->kind == 'f') ||
        (both_codes && tensor->kind != 'b' && header.kind != tensor->kind))
        refuse("%s holds %s%zu, but %s is needed. " CHECK_THE_FILE, path,
               header.kind == 'f'   ? "float"
               : header.kind == 'i' ? "int"
                                    : "uint",
               8 * bytes, tensor->type);
    if (size - start < bytes * tensor->elements) refuse("%s is cut off. Copy it again.", path);
    char *values = allocate(tensor->bytes), one[8];
    for (size_t i = 0; i < tensor->elements; i++) {
        const char *stored =
            file + start + bytes * (header.is_fortran ? fortran_index(&header, i) : i);
        for (size_t b = 0; b < bytes; b++) one[b] = stored[header.order == '>' ? bytes - 1 - b : b];
        if (!convert(&header, one, tensor, values + i * tensor->element_bytes))
            refuse("%s holds %g, which %s cannot. " CHECK_THE_FILE, path,
                   element(header.kind, bytes, one, 0), tensor->type);
    }
    free((void *)file);
    return values;
}

static void put_npy(FILE *stream, const ge_tensor *tensor, const void *values) {
    char header[1024];
    int used =
        snprintf(header, sizeof header, "{'descr': '<%c%zu', 'fortran_order': False, 'shape': %s}",
                 tensor->kind, tensor->element_bytes, shape_text(tensor->shape, tensor->rank));
    int length = (10 + used + 64) / 64 * 64 - 10;
    fwrite(NPY_MAGIC "\1\0", 1, 8, stream);
    put_little(stream, length, 2);
    fprintf(stream, "%-*s\n", length - 1, header);
    fwrite(values, 1, tensor->bytes, stream);
}

/* What a zip says of a stored member, both before it and in the directory. */
static void put_member_fields(FILE *stream, uint32_t crc, size_t size, const char *name) {
    put_little(stream, 20, 6);         /* The version needed, no flags and no compression. */
    put_little(stream, 0x00210000, 4); /* 1 January 1980. */
    put_little(stream, crc, 4);
    put_little(stream, size, 4);
    put_little(stream, size, 4);
    put_little(stream, strlen(name), 4);
}

static void put_npz(FILE *stream, const ge_model *model, void *const *outputs) {
    draft directory, member;
    start_draft(&directory);
    for (size_t i = 0; i < model->output_count; i++) {
        char name[32];
        snprintf(name, sizeof name, "arr_%zu.npy", i);
        start_draft(&member);
        put_npy(member.stream, ge_output(model, i), outputs[i]);
        finish_draft(&member);
        uint32_t crc = crc32_of(member.content, member.size);
        fwrite("PK\1\2\x14\0", 1, 6, directory.stream);
        put_member_fields(directory.stream, crc, member.size, name);
        put_little(directory.stream, 0, 6); /* No comment, the first disk and no attributes. */
        put_little(directory.stream, (uint64_t)ftell(stream) << 32, 8);
        fputs(name, directory.stream);
        fputs("PK\3\4", stream);
        put_member_fields(stream, crc, member.size, name);
        fputs(name, stream);
        fwrite(member.content, 1, member.size, stream);
        free(member.content);
    }
    finish_draft(&directory);
    long start = ftell(stream);
    if (start > UINT32_MAX) refuse("The outputs are too large for a .npz file, which holds 4 GiB.");
    fwrite(directory.content, 1, directory.size, stream);
    fwrite("PK\5\6\0\0\0\0", 1, 8, stream);
    put_little(stream, model->output_count << 16 | model->output_count, 4);
    put_little(stream, directory.size, 4);
    put_little(stream, start, 6);
}

/* With no `outputs`, it only checks the name. */
void save_outputs(const char *path, const ge_model *model, void *const *outputs) {
    const char *suffix = strrchr(path, '.');
    bool is_npz = suffix && !strcasecmp(suffix, ".npz");
    if (!is_npz && model->output_count > 1)
        refuse("The model has %zu outputs, and %s can hold one. End the name in .npz.",
               model->output_count, path);
    if (!outputs) return;
    draft file;
    start_draft(&file);
    if (is_npz) put_npz(file.stream, model, outputs);
    else put_npy(file.stream, ge_output(model, 0), outputs[0]);
    save(&file, path);
}
