/* loading BUNDLE CORE: loads lenet from files and from memory, which must give the same bits. */
#define _GNU_SOURCE
#include <assert.h>
#include <dirent.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "graph_bundle.h"

extern const ge_network lenet_network;

enum { PIXELS = 4 * 28 * 28, SCORES = 4 * 10 };

/* A read-only copy of a file, which ends `gap` bytes or a little more before a guard page. */
static ge_buffer read_whole(const char *name, size_t gap) {
    FILE *file = fopen(name, "rb");
    fseek(file, 0, SEEK_END);
    size_t bytes = ftell(file), page = getpagesize(), room = (bytes / page + 2) * page;
    char *start = mmap(NULL, room + page, PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    char *data = start + (room - bytes) / GE_ALIGNMENT * GE_ALIGNMENT - gap;
    rewind(file);
    assert(fread(data, 1, bytes, file) == bytes);
    fclose(file);
    mprotect(start, room, PROT_READ), mprotect(start + room, page, PROT_NONE);
    return (ge_buffer){data, bytes};
}

static int threads_only_on(int core) {
    int count = 0;
    cpu_set_t cores;
    DIR *tasks = opendir("/proc/self/task");
    for (struct dirent *task; (task = readdir(tasks));)
        if (atoi(task->d_name) && atoi(task->d_name) != getpid() &&
            !sched_getaffinity(atoi(task->d_name), sizeof cores, &cores))
            count += CPU_COUNT(&cores) == 1 && CPU_ISSET(core, &cores);
    closedir(tasks);
    return count;
}

static void run(ge_model *model, float scores[SCORES]) {
    float x[PIXELS];
    for (int i = 0; i < PIXELS; i++) x[i] = i % 7;
    assert(ge_run(model, (const void *[]){x}, (void *[]){scores}) == GE_OK);
    ge_destroy(model);
}

static void expect(ge_status status, const char *words, ge_settings settings) {
    ge_model *model;
    assert(ge_load(&lenet_network, &settings, &model) == status && !model);
    assert(strstr(ge_last_error(), words));
}

int main(int argc, char **argv) {
    ge_model *model;
    float expected[SCORES], scores[SCORES];
    cpu_set_t before, after;
    assert(argc == 3 && !chdir(argv[1]) && !sched_getaffinity(0, sizeof before, &before));
    assert(ge_create(&lenet_network, ".", NULL, &model) == GE_OK);
    run(model, expected);
    ge_settings settings = {.cores = argv[2], .threads = 3};
    for (size_t gap = 0; gap < 2; gap++) {
        settings.model = read_whole("model.bin", gap);
        settings.weights = read_whole("weights.bin", gap);
        for (int again = 0; again < 2; again++) { /* The buffers outlive a model. */
            assert(ge_load(&lenet_network, &settings, &model) == GE_OK);
            assert(threads_only_on(atoi(argv[2])) >= 2);
            run(model, scores);
            assert(!memcmp(scores, expected, sizeof scores));
        }
    }
    ge_buffer calls = settings.model, weights = settings.weights;
    expect(GE_BAD_ARGUMENT, "either", (ge_settings){.model = calls});
    expect(GE_BAD_ARGUMENT, "either", (ge_settings){".", calls, weights});
    expect(GE_BAD_FILE, "model.bin is", (ge_settings){NULL, weights, calls});
    expect(GE_BAD_FILE, "weights.bin is cut", (ge_settings){NULL, calls, {weights.data, 999}});
    expect(GE_BAD_FILE, "model.bin is cut", (ge_settings){NULL, {calls.data, 9}, weights});
    expect(GE_BAD_ARGUMENT, "Core 1000", (ge_settings){".", .cores = "1000"});
    expect(GE_BAD_FILE, "absent", (ge_settings){"absent", .cores = argv[2]});
    assert(!sched_getaffinity(0, sizeof after, &after) && CPU_EQUAL(&before, &after));
    return 0;
}
