/* The neon target. The thread pool is generated with the kernels: this gives it memory and
 * threads, as graph_examples/backends/neon/thread_pool.py does. */
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

#include "cores.h"
#include "model.h"

enum { HUGE_PAGE = 2 << 20, STACK_BYTES = 2 << 20, MOST_BLOCKS = 8 };

typedef struct {
    int64_t first_step, end_step;
} layer_steps;

typedef struct {
    const ge_routine *entries;
    int64_t threads, step_count, layer_count;
    const layer_steps *layers;
    int64_t *job, *thread_words, *stamps, *layer_work, frame[2];
    char *arena;
    struct {
        void *start;
        size_t size;
    } blocks[MOST_BLOCKS];
    int block_count, worker_count;
    bool out_of_memory;
    pthread_t workers[GE_MAX_THREADS];
} pool;

/* Maps aligned zeros with slack after them, in huge pages where that saves TLB misses. */
static void *allocate(pool *self, size_t size) {
    size += GE_SLACK_BYTES;
    size_t alignment = size > HUGE_PAGE / 4 ? HUGE_PAGE : 4096, mapped = size + 2 * alignment;
    char *start = mmap(NULL, mapped, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (start == MAP_FAILED) {
        self->out_of_memory = true;
        return NULL;
    }
    if (alignment == HUGE_PAGE) madvise(start, mapped, MADV_HUGEPAGE);
    self->blocks[self->block_count].start = start;
    self->blocks[self->block_count++].size = mapped;
    return start + -(uintptr_t)start % alignment;
}

static int64_t *layer_work_of(const pool *self, int64_t thread) {
    return self->layer_work + thread * (self->layer_count + GE_LINE_WORDS);
}

static void set_word(pool *self, int word, int64_t value) {
    __atomic_store_n(&self->job[word], value, __ATOMIC_RELAXED);
}

static void call(pool *self, int entry) { self->entries[entry](self->thread_words); }

static ge_status share_words(pool *self, ge_model *model) {
    ge_file *file = &model->file;
    int64_t threads = self->threads, arena_bytes = ge_take_number(file);
    int64_t scratch_bytes = ge_take_number(file);
    int64_t argument_words = ge_take_number(file) + GE_LINE_WORDS;
    int64_t *job = self->job = allocate(self, 8 * GE_JOB_WORDS);
    int64_t *counters = allocate(self, 8 * (self->step_count + 1) * (threads + 1) * GE_LINE_WORDS);
    int64_t *arguments = allocate(self, 8 * threads * argument_words);
    char *scratch = allocate(self, threads * scratch_bytes);
    self->thread_words = allocate(self, 8 * threads * GE_THREAD_WORDS);
    self->stamps = allocate(self, 8 * self->step_count);
    self->layer_work = allocate(self, 8 * threads * (self->layer_count + GE_LINE_WORDS));
    self->arena = allocate(self, arena_bytes);
    if (self->out_of_memory) return ge_no_memory();
    job[GE_JOB_THREADS] = threads;
    job[GE_JOB_STEPS] = (intptr_t)ge_take_bytes(file, NULL);
    job[GE_JOB_GROUPS] = (intptr_t)ge_take_bytes(file, NULL);
    job[GE_JOB_TASKS] = (intptr_t)ge_take_bytes(file, NULL);
    job[GE_JOB_LOOPS] = (intptr_t)ge_take_bytes(file, NULL);
    job[GE_JOB_ROUTINES] = (intptr_t)(self->entries + GE_ENTRY_COUNT);
    job[GE_JOB_COUNTERS] = (intptr_t)counters;
    job[GE_JOB_STAMPS] = (intptr_t)self->stamps;
    job[GE_JOB_FRAME] = (intptr_t)self->frame;
    job[GE_JOB_CLOCK_GETTIME] = (intptr_t)clock_gettime;
    job[GE_JOB_SYSCALL] = (intptr_t)syscall;
    for (int64_t thread = 0; thread < threads; thread++) {
        int64_t *own = self->thread_words + thread * GE_THREAD_WORDS;
        own[GE_THREAD_JOB] = (intptr_t)job;
        own[GE_THREAD_THREAD] = thread;
        own[GE_THREAD_ARGUMENTS] = (intptr_t)(arguments + thread * argument_words);
        own[GE_THREAD_NODE_TIMES] = (intptr_t)layer_work_of(self, thread);
        own[GE_THREAD_REGIONS + GE_REGION_ARENA] = (intptr_t)self->arena;
        own[GE_THREAD_REGIONS + GE_REGION_WEIGHTS] = (intptr_t)model->weights.next;
        own[GE_THREAD_REGIONS + GE_REGION_SCRATCH] = (intptr_t)(scratch + thread * scratch_bytes);
    }
    return GE_OK;
}

/* Workers inherit the model's cores and a full signal mask, so the caller's signals stay its own. */
static ge_status start_workers(pool *self) {
    void *(*serve)(void *) = (void *(*)(void *))(void (*)(void))self->entries[GE_ENTRY_SERVE];
    pthread_attr_t attributes;
    sigset_t all, signals;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, STACK_BYTES);
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &signals);
    for (int64_t thread = 1; thread < self->threads; thread++) {
        int64_t *own = self->thread_words + thread * GE_THREAD_WORDS;
        if (pthread_create(&self->workers[thread - 1], &attributes, serve, own)) break;
        self->worker_count++;
    }
    pthread_sigmask(SIG_SETMASK, &signals, NULL);
    pthread_attr_destroy(&attributes);
    if (self->worker_count == self->threads - 1) return GE_OK;
    return ge_fail(GE_NO_MEMORY, "Cannot start %ld threads. Ask for fewer.", self->threads);
}

static ge_status create(ge_model *model, const ge_settings *settings) {
    pool *self = model->state = calloc(1, sizeof *self);
    if (!self) return ge_no_memory();
    ge_file *file = &model->file;
    ge_device *device = &model->device;
    ge_cores cores;
    ge_find_cores(&cores);
    cpu_set_t big;
    CPU_ZERO(&big);
    const ge_core *first_big = NULL;
    for (const ge_core *core = cores.each; core < cores.each + cores.count; core++) {
        if (core->big) CPU_SET(core->index, &big);
        if (core->big && !first_big) first_big = core;
    }
    snprintf(device->name, sizeof device->name, "%s (%s)", first_big->model, ge_take_text(file));
    device->threads = settings->threads ? settings->threads : ge_within_quota(cores.big_count);
    int64_t most_tasks = ge_take_number(file);
    self->threads = GE_MAX(GE_MIN(device->threads, most_tasks), 1);
    if (!settings->cores && self->threads <= cores.big_count && cores.big_count < cores.count)
        ge_confine(model, &big);
    self->entries = model->network->routines;
    self->step_count = ge_take_number(file);
    self->layer_count = ge_take_number(file);
    self->layers = ge_take_bytes(file, NULL);
    GE_TRY(share_words(self, model));
    return start_workers(self);
}

static bool same_steps(layer_steps a, layer_steps b) {
    return a.first_step == b.first_step && a.end_step == b.end_step;
}

/* Layers that are fused into one step divide its time as they divided its work. */
static void time_layers(pool *self, int64_t launched, double *layer_ms) {
    int64_t *work = layer_work_of(self, 0), *stamps = self->stamps;
    for (int64_t thread = 1; thread < self->threads; thread++)
        for (int64_t i = 0; i < self->layer_count; i++) work[i] += layer_work_of(self, thread)[i];
    for (int64_t step = 0; step < self->step_count; step++)
        stamps[step] = GE_MAX(stamps[step], step ? stamps[step - 1] : launched);
    for (int64_t i = 0; i < self->layer_count; i++) {
        layer_steps own = self->layers[i];
        int64_t total = 0;
        for (int64_t other = 0; other < self->layer_count; other++)
            if (same_steps(own, self->layers[other])) total += work[other];
        int64_t began = own.first_step ? stamps[own.first_step - 1] : launched;
        int64_t ended = own.end_step ? stamps[own.end_step - 1] : launched;
        layer_ms[i] = (double)work[i] / GE_MAX(total, 1) * (ended - began) / 1e6;
    }
}

static void run_steps(pool *self, int64_t first, int64_t end, bool profiling) {
    call(self, GE_ENTRY_SETTLE);
    set_word(self, GE_JOB_FIRST_STEP, first);
    set_word(self, GE_JOB_END_STEP, end);
    set_word(self, GE_JOB_PROFILING, profiling);
    if (profiling)
        memset(self->layer_work, 0, 8 * self->threads * (self->layer_count + GE_LINE_WORDS));
    call(self, GE_ENTRY_START);
    while (!self->entries[GE_ENTRY_WORK](self->thread_words)) continue;
}

static ge_status compute(ge_model *model, double *layer_ms) {
    pool *self = model->state;
    int64_t launched = ge_now_ns();
    run_steps(self, 0, self->step_count, layer_ms != NULL);
    if (layer_ms) {
        call(self, GE_ENTRY_SETTLE);
        time_layers(self, launched, layer_ms);
    }
    return GE_OK;
}

static ge_status compute_part(ge_model *model, int64_t first, int64_t end) {
    run_steps(model->state, first, end, false);
    return GE_OK;
}

static ge_status write_input(ge_model *model, const ge_place *place, const void *values) {
    ge_scatter(place, ((pool *)model->state)->arena + place->offset, values);
    return GE_OK;
}

static ge_status fit(ge_model *model, ge_picture *picture, const ge_frame *frame,
                     const ge_place *place) {
    pool *self = model->state;
    (void)frame;
    picture->block[GE_WORD_INPUT] = (intptr_t)(self->arena + place->offset);
    self->frame[0] = (intptr_t)picture->routines[GE_FRAME_FIT];
    self->frame[1] = (intptr_t)picture->block;
    run_steps(self, GE_FRAME_STEP, 0, false);
    return GE_OK;
}

static ge_status read_output(ge_model *model, const ge_place *place, void *values) {
    ge_gather(place, ((pool *)model->state)->arena + place->offset, values);
    return GE_OK;
}

static void destroy(ge_model *model) {
    pool *self = model->state;
    if (self->worker_count) {
        set_word(self, GE_JOB_ABORT, 1);
        set_word(self, GE_JOB_STOP, 1);
        call(self, GE_ENTRY_WAKE);
    }
    for (int i = 0; i < self->worker_count; i++) pthread_join(self->workers[i], NULL);
    for (int i = 0; i < self->block_count; i++) munmap(self->blocks[i].start, self->blocks[i].size);
    free(self);
}

const ge_target ge_neon = {create, write_input, fit, compute, compute_part, read_output, destroy};
