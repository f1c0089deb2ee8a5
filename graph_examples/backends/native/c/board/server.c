/* Runs one model for the agent, and times it by the board's own clock. It is no part of a bundle.
 *
 *     server MODEL WEIGHTS THREADS DEVICE CACHE_FOLDER CORES
 *     server --devices THREADS
 *
 * The second form is for cl, and lists the devices. */
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#include "machine.h"
#include "messages.h"
#ifdef GE_OPENCL
#include "opencl_api.h"
#endif

extern const ge_network *const ge_bundled_network;

enum { BATCH_RUNS = 1 << 12 };

typedef struct {
    double count, duration, period, report_seconds, carried_count;
} pace;

/* Runs that all gave the same outputs. Those follow it, unless they were the last to be sent. */
static struct {
    double resident_kb, peak_kb, clock_mhz, gpu_clock_mhz, celsius, count, is_last;
    struct {
        double ms, due, ended;
    } runs[BATCH_RUNS];
} batch;

/* A buffer for each input or output, which lie end to end in `bytes`. */
typedef struct {
    char *bytes;
    size_t size;
    void **each;
} tensors;

static ge_model *model;
static tensors inputs, outputs, batch_outputs;
static bool are_outputs_sent;
static int replies;

static void reply(int kind, const void *first, size_t size, const void *second, size_t more) {
    if (!write_exactly(replies, &(header){kind, 0, size + more}, sizeof(header)) ||
        !write_exactly(replies, first, size) || !write_exactly(replies, second, more))
        _exit(BAD_INPUT);
}

static void take(void *bytes, size_t size) {
    if (!read_exactly(STDIN_FILENO, bytes, size)) _exit(PASSED);
}

static void require(ge_status status) {
    if (status == GE_OK) return;
    int kind = status == GE_DAMAGED || status == GE_BAD_FILE ? SPOILT : REFUSED;
    reply(kind, ge_last_error(), strlen(ge_last_error()), NULL, 0);
    _exit(BAD_INPUT);
}

static tensors make_room(const ge_operand *operands, size_t count) {
    tensors room = {.each = allocate(count * sizeof(void *))};
    for (size_t i = 0; i < count; i++) room.size += operands[i].tensor.bytes;
    char *next = room.bytes = allocate(room.size);
    for (size_t i = 0; i < count; next += operands[i++].tensor.bytes) room.each[i] = next;
    return room;
}

static void note_memory(void) {
    batch.resident_kb = resident_kb();
    batch.peak_kb = fmax(peak_kb(), batch.resident_kb);
}

/* `sensed` is NULL unless the sensors are wanted. */
static void send_batch(machine *sensed, bool is_last) {
    note_memory();
    if (sensed) read_sensors(sensed);
    batch.clock_mhz = sensed ? sensed->clock_mhz : NAN;
    batch.gpu_clock_mhz = sensed ? sensed->gpu_clock_mhz : NAN;
    batch.celsius = sensed ? sensed->celsius : NAN;
    batch.is_last = is_last;
    reply(DONE, &batch, (char *)&batch.runs[(size_t)batch.count] - (char *)&batch,
          batch_outputs.bytes, are_outputs_sent ? 0 : batch_outputs.size);
    are_outputs_sent = true;
    batch.count = 0;
}

static void sleep_until(int64_t ns) {
    struct timespec moment = {ns / 1000000000, ns % 1000000000};
    while (ge_now_ns() < ns) clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &moment, NULL);
}

/* It keeps the pace of Session.timed_runs, and never waits for the PC between two runs. */
static void repeat(void) {
    pace asked;
    take(&asked, sizeof asked);
    size_t carried_count = asked.carried_count; /* The state: outputs that the next run takes. */
    struct {
        int64_t input, output;
    } *carried = allocate(carried_count * sizeof *carried);
    take(carried, carried_count * sizeof *carried);
    take(inputs.bytes, inputs.size);
    machine *sensed = asked.report_seconds ? look_at_machine() : NULL;
    double due = 0, next_report = 0;
    int64_t origin = ge_now_ns();
    for (int64_t runs = 1;; runs++) {
        int64_t started = ge_now_ns();
        require(ge_run(model, (const void *const *)inputs.each, outputs.each));
        for (size_t i = 0; i < carried_count; i++)
            memcpy(inputs.each[carried[i].input], outputs.each[carried[i].output],
                   ge_input(model, carried[i].input)->bytes);
        int64_t finished = ge_now_ns();
        double ended = (finished - origin) / 1e9;
        if (memcmp(outputs.bytes, batch_outputs.bytes, outputs.size)) {
            if (batch.count) send_batch(sensed, false);
            memcpy(batch_outputs.bytes, outputs.bytes, outputs.size);
            are_outputs_sent = false;
        }
        size_t at = batch.count++;
        batch.runs[at].ms = (finished - started) / 1e6;
        batch.runs[at].due = due, batch.runs[at].ended = ended;
        due = fmax(due + asked.period, ended);
        if (asked.duration ? due >= asked.duration - 1e-9 : runs >= asked.count) break;
        if (batch.count == BATCH_RUNS || (sensed && ended >= next_report)) {
            send_batch(sensed, false);
            next_report = ended + asked.report_seconds;
        }
        sleep_until(origin + (int64_t)(due * 1e9));
    }
    send_batch(sensed, true);
    free(sensed);
    free(carried);
}

static void profile(void) {
    double *step_ms = allocate(model->step_count * sizeof *step_ms);
    take(inputs.bytes, inputs.size);
    require(ge_profile(model, (const void *const *)inputs.each, outputs.each, step_ms));
    reply(DONE, step_ms, model->step_count * sizeof *step_ms, NULL, 0);
    free(step_ms);
}

static void feed(void) {
    take(inputs.bytes, inputs.size);
    require(ge_write_inputs(model, (const void *const *)inputs.each));
    reply(DONE, NULL, 0, NULL, 0);
}

static void advance(void) {
    const ge_target *target = model->network->target;
    struct {
        int64_t first, end, buffer, offset, size;
    } asked;
    take(&asked, sizeof asked);
    if (asked.first < asked.end) require(target->compute_part(model, asked.first, asked.end));
    void *bytes = allocate(asked.size);
    ge_place place = {asked.buffer, asked.offset, 1, asked.size, asked.size};
    if (asked.size) require(target->read(model, &place, bytes));
    reply(DONE, bytes, asked.size, NULL, 0);
    free(bytes);
}

#ifdef GE_OPENCL
static void list_devices(void) {
    const ge_cl_library *library;
    require(ge_cl_load(&library));
    const ge_cl_api *cl = &library->api;
    json_start();
    char settings[24];
    snprintf(settings, sizeof settings, "%016lx", ge_cl_settings());
    json_text("advice", ge_cl_advice());
    json_open("devices", '[');
    for (int i = 0; i < library->count; i++) {
        const ge_cl_device *device = &library->devices[i];
        char extensions[1 << 14] = "";
        cl->GetDeviceInfo(device->handle, CL_DEVICE_EXTENSIONS, sizeof extensions, extensions,
                          NULL);
        json_open(NULL, '{');
        json_text("name", device->described.name);
        json_text("kind", device->described.is_gpu ? "gpu" : "cpu");
        json_text("platform", device->platform);
        json_text("driver", device->driver_version);
        json_text("settings", settings);
        json_text("platform_version", device->platform_version);
        json_text("version", device->version);
        json_number("compute_units", ge_cl_number(cl, device, CL_DEVICE_MAX_COMPUTE_UNITS));
        json_number("memory_bytes", ge_cl_number(cl, device, CL_DEVICE_GLOBAL_MEM_SIZE));
        json_number("image_side", ge_cl_image_side(cl, device));
        json_text("extensions", extensions);
        json_close('}');
    }
    json_close(']');
    draft *text = json_finish();
    fclose(text->stream);
    reply(DONE, text->content, text->size, NULL, 0);
}
#endif

static const char *unless_empty(const char *word) { return *word ? word : NULL; }

static void load(char **words) {
    ge_settings settings = {
        .folder = ".",
        .threads = atoi(words[2]),
        .device = unless_empty(words[3]),
        .cache_folder = unless_empty(words[4]),
        .cores = unless_empty(words[5]),
    };
    int64_t started = ge_now_ns();
    require(ge_load_named(ge_bundled_network, words[0], words[1], &settings, &model));
    double ms = (ge_now_ns() - started) / 1e6;
    inputs = make_room(model->inputs, model->input_count);
    outputs = make_room(model->outputs, model->output_count);
    batch_outputs = make_room(model->outputs, model->output_count);
    note_memory();
    double facts[] = {batch.resident_kb, batch.peak_kb, ms};
    reply(DONE, facts, sizeof facts, NULL, 0);
}

int main(int argc, char **argv) {
    replies = dup(STDOUT_FILENO); /* What a driver prints must not pass for a reply. */
    dup2(STDERR_FILENO, STDOUT_FILENO);
#ifdef GE_OPENCL
    if (argc == 3 && !strcmp(argv[1], "--devices")) {
        configure_drivers(atoi(argv[2]));
        list_devices();
        return PASSED;
    }
    if (argc == 7) configure_drivers(atoi(argv[3]));
#endif
    if (argc != 7) return BAD_INPUT;
    load(argv + 1);
    for (;;) {
        uint64_t kind;
        take(&kind, sizeof kind);
        switch (kind) {
        case REPEAT: repeat(); break;
        case PROFILE: profile(); break;
        case FEED: feed(); break;
        case ADVANCE: advance(); break;
        default: return BAD_INPUT;
        }
    }
}
