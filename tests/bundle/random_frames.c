/* random_frames BUNDLE ROUNDS: predicts on random frames, in buffers of exactly their length.
 *
 * The sanitisers cannot see into the generated routines. So each frame lies against a page that
 * cannot be read, and with FENCED so does all that the library allocates. */
#include <assert.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "graph_bundle.h"

extern const ge_network NETWORK;

static size_t whole_pages(size_t size) { return size + -size % getpagesize(); }

/* Zeros between two guard pages, which touch either the first or the second. */
static uint8_t *guarded(size_t size, int touches_end) {
    size_t page = getpagesize(), room = whole_pages(size);
    uint8_t *start = mmap(NULL, room + 2 * page, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    assert(!mprotect(start + page, room, PROT_READ | PROT_WRITE));
    return start + page + (touches_end ? room - size : 0);
}

static void release(const void *data, size_t size) {
    size_t page = getpagesize();
    munmap((void *)((uintptr_t)data / page * page - page), whole_pages(size) + 2 * page);
}

#ifdef FENCED
void *__wrap_malloc(size_t size) {
    size += sizeof size + -size % sizeof size;
    size_t *memory = (size_t *)guarded(size, 1);
    *memory = size;
    return memory + 1;
}

void *__wrap_calloc(size_t count, size_t size) { return __wrap_malloc(count * size); }

void __wrap_free(size_t *memory) {
    if (memory) release(memory - 1, memory[-1]);
}

void *__wrap_realloc(size_t *old, size_t size) {
    size_t kept = old ? old[-1] - sizeof size : 0;
    void *memory = __wrap_malloc(size);
    if (old) memcpy(memory, old, kept < size ? kept : size);
    __wrap_free(old);
    return memory;
}
#endif

static int below(int limit) { return rand() % limit; }
static int has_planes(ge_format format) { return format <= GE_I420; }
static int row_bytes(ge_frame f) { return f.width * (int[]){1, 1, 1, 2, 3, 3, 4, 1}[f.format]; }

/* The bytes up to the end of the last row's pixels, or of its padding. */
static size_t length(ge_frame f, int is_padded) {
    int rows = has_planes(f.format) ? f.height * 3 / 2 : f.height,
        padding = f.stride - row_bytes(f);
    return (size_t)rows * f.stride - (is_padded ? 0 : f.format == GE_I420 ? padding / 2 : padding);
}

static ge_frame random_frame(void) {
    static const int MOST[] = {2, 9, 70, 70, 300, 1100};
    ge_frame f = {.width = 1 + below(MOST[below(6)]), .height = 1 + below(MOST[below(5)])};
    f.format = below(GE_GREY + 1), f.colours = below(GE_BT709_FULL + 1);
    if (f.format <= GE_YUYV) f.width += f.width % 2;
    if (has_planes(f.format)) f.height += f.height % 2;
    f.stride = row_bytes(f) + below(2) * below(40) * (f.format == GE_I420 ? 2 : 1);
    if (below(3)) {
        ge_region *r = &f.region;
        r->x = below(f.width), r->y = below(f.height);
        r->width = below(2) ? f.width - r->x : 1 + below(f.width - r->x);
        r->height = below(2) ? f.height - r->y : 1 + below(f.height - r->y);
    }
    f.bytes = length(f, below(2));
    uint8_t *data = guarded(f.bytes, below(4));
    for (size_t i = 0; i < f.bytes; i++) data[i] = rand();
    f.data = data;
    return f;
}

static ge_frame without_padding(ge_frame f) {
    ge_frame dense = f;
    dense.stride = row_bytes(f), dense.bytes = length(dense, 0), dense.stride = 0;
    uint8_t *to = guarded(dense.bytes, 1);
    const uint8_t *from = f.data;
    dense.data = to;
    for (int row = 0; to < (uint8_t *)dense.data + dense.bytes; row++) {
        int parts = f.format == GE_I420 && row >= f.height ? 2 : 1;
        memcpy(to, from, row_bytes(f) / parts);
        to += row_bytes(f) / parts, from += f.stride / parts;
    }
    return dense;
}

static void expect_refusal(ge_model *model, ge_frame f, const char *words) {
    assert(ge_predict(model, &f) == GE_BAD_ARGUMENT && strstr(ge_last_error(), words));
}

static void try_mistakes(ge_model *model, ge_frame sound) {
    ge_frame f;
#define WITH(...) (f = sound, __VA_ARGS__, f)
    expect_refusal(model, WITH(f.bytes = length(f, 0) - 1), "bytes, but");
    expect_refusal(model, WITH(f.bytes = length(f, 1) + 1), "bytes, but");
    expect_refusal(model, WITH(f.stride = f.height = INT32_MAX - 1), "bytes, but");
    expect_refusal(model, WITH(f.stride = -f.stride), "stride");
    if (row_bytes(sound) > 1) expect_refusal(model, WITH(f.stride = row_bytes(f) - 1), "stride");
    if (sound.format <= GE_YUYV) expect_refusal(model, WITH(f.width--), "even");
    if (has_planes(sound.format)) expect_refusal(model, WITH(f.height--), "even");
    expect_refusal(model, WITH(f.height = -below(2)), "cannot be");
    expect_refusal(model, WITH(f.region.x = below(2) ? -1 : INT32_MAX), "region");
    expect_refusal(model, WITH(f.region.height = f.height - f.region.y + 1), "region");
    expect_refusal(model, WITH(f.format = GE_GREY + 1), "format");
    expect_refusal(model, WITH(f.data = NULL), "no data");
}

/* Counts the answers. A mask lies within the frame, and has only zeros and ones. */
static size_t read_answers(ge_model *model, ge_frame f) {
    ge_mask mask;
    size_t count = ge_detections(model, NULL);
    for (size_t i = 0; i < count && i < 3 && ge_detection_mask(model, i, &mask) == GE_OK; i++) {
        ge_region r = mask.region;
        assert(r.x >= 0 && r.y >= 0 && r.x + r.width <= f.width && r.y + r.height <= f.height);
        for (int at = 0; at < r.width * r.height; at++) assert(mask.pixels[at] <= 1);
    }
    return count + ge_top(model, NULL);
}

int main(int argc, char **argv) {
    ge_model *model;
    assert(argc == 3 && ge_create(&NETWORK, argv[1], &(ge_options){.threads = 3}, &model) == GE_OK);
    size_t bytes = ge_output(model, 0)->bytes, answers = 0;
    void *first = malloc(bytes);
    for (int round = atoi(argv[2]); round; round--) {
        ge_frame frame = random_frame(), dense = without_padding(frame);
        try_mistakes(model, frame);
        assert(ge_predict(model, &frame) == GE_OK);
        answers += read_answers(model, frame);
        memcpy(first, ge_output_values(model, 0), bytes);
        assert(ge_predict(model, &dense) == GE_OK);
        assert(!memcmp(first, ge_output_values(model, 0), bytes));
        release(frame.data, frame.bytes), release(dense.data, dense.bytes);
    }
    free(first);
    ge_destroy(model);
    return !answers;
}
