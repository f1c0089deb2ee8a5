/* A bundle's program: checks the golden, times the network and profiles its layers. It reports as
 * `python -m graph_examples run` does. */
#include <limits.h>
#include <math.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "machine.h"
#include "run.h"

extern const ge_network *const ge_bundled_network;

enum { PROFILE_RUNS = 3 };

typedef struct {
    request asked;
    ge_model *model;
    golden known;
    feed given;
    answered shown;
    const char *drawn; /* The lines that tell of --save-image. */
    void **outputs;
    double *samples, *frame_samples, *step_ms;
    machine *machine;
    match *matches; /* Of the outputs for the golden's input. */
    struct {
        const char *kind, *layer;
        char message[512];
    } fault;
    bool passed;
} session;

static bool is_quiet(const request *asked) { return asked->json && !strcmp(asked->json, "-"); }

static void json_fault(const char *kind, const char *layer, const char *message) {
    json_open("fault", '{');
    json_text("kind", kind);
    json_text("layer", layer);
    json_text("message", message);
    json_close('}');
}

/* Data that have changed fail the test. Any other failure means that nothing could be tested. */
static void require(const request *asked, ge_status status) {
    if (status == GE_OK) return;
    if (status != GE_DAMAGED) refuse("%s", ge_last_error());
    fprintf(stderr, "ERROR: %s\n", printable(ge_last_error()));
    if (asked->json) {
        json_start();
        json_text("command", "run");
        json_truth("passed", false);
        json_fault("damaged", NULL, ge_last_error());
        json_save(asked->json);
    }
    if (!is_quiet(asked)) puts("Test FAILED");
    exit(FAILED);
}

#ifdef GE_OPENCL
/* Makes the folder for the driver's binaries: in the user's cache, or else in the bundle. */
static const char *cache_folder(const char *bundle) {
    const char *xdg = getenv("XDG_CACHE_HOME"), *home = getenv("HOME");
    char *path = allocate(PATH_MAX);
    if (xdg && *xdg) snprintf(path, PATH_MAX, "%s/graph_examples/bundle-programs/", xdg);
    else if (home && *home)
        snprintf(path, PATH_MAX, "%s/.cache/graph_examples/bundle-programs/", home);
    else snprintf(path, PATH_MAX, "%s/cache/", bundle);
    for (char *slash = path; (slash = strchr(slash + 1, '/'));)
        mkdir(strndup(path, slash - path), 0700);
    return path;
}
#endif

static void prepare(session *s) {
    ge_settings settings = {.folder = s->asked.folder, .cores = s->asked.cores};
    settings.threads = s->asked.threads, settings.device = s->asked.device;
#ifdef GE_OPENCL
    configure_drivers(s->asked.threads);
    settings.cache_folder = cache_folder(s->asked.folder);
#else
    if (settings.device) warn_that("Ignoring %s: --device is for a cl bundle.", settings.device);
#endif
    require(&s->asked, ge_load(ge_bundled_network, &settings, &s->model));
}

static void **room_for_outputs(const ge_model *model) {
    void **outputs = allocate(model->output_count * sizeof *outputs);
    for (size_t i = 0; i < model->output_count; i++)
        outputs[i] = allocate(ge_output(model, i)->bytes);
    return outputs;
}

static void load(session *s) {
    const request *asked = &s->asked;
    const ge_model *model = s->model;
    golden *known = &s->known;
    require(asked, read_golden(known, model, asked->folder));
    s->given = read_inputs(asked, model, known);
    size_t rows = known->picture.channels ? (size_t)known->picture.rows : model->answers.rows;
    if (s->given.frames) rows = 1;
    else if (!s->given.is_users && known->distinct_rows) rows = GE_MIN(rows, known->distinct_rows);
    s->shown = (answered){asked, s->model, NULL, rows, s->given.frames};
    if (asked->save_image) require_drawable(&s->shown, &known->picture);
    if (!isnan(asked->min_score) && ge_set_min_score(s->model, asked->min_score) != GE_OK)
        warn_that("Ignoring --min-score. %s", ge_last_error());
    if (asked->save_output) save_outputs(asked->save_output, model, NULL);
    s->outputs = room_for_outputs(model);
}

static void run_phase(session *s, phase which, long runs, double *samples) {
    if (runs < 1) return;
    start_phase();
    for (long i = 0; i < runs; i++) {
        int64_t started = ge_now_ns();
        require(&s->asked, ge_run(s->model, s->given.tensors, s->outputs));
        if (samples) samples[i] = (ge_now_ns() - started) / 1e6;
    }
    end_phase(which);
}

static void predict(session *s) {
    require(&s->asked, ge_predict_with(s->model, s->given.frames, s->given.others));
}

/* The first is not timed, as it works out the taps for the frame's size. */
static void time_frames(session *s) {
    s->frame_samples = allocate(s->asked.iterations * sizeof *s->frame_samples);
    predict(s);
    for (long i = 0; i < s->asked.iterations; i++) {
        int64_t started = ge_now_ns();
        predict(s);
        s->frame_samples[i] = (ge_now_ns() - started) / 1e6;
    }
}

/* Each step's median time over several runs. */
static void profile(session *s) {
    size_t count = s->model->step_count;
    double (*runs)[count] = allocate(PROFILE_RUNS * sizeof *runs), times[PROFILE_RUNS];
    for (int i = 0; i < PROFILE_RUNS; i++)
        require(&s->asked, ge_profile(s->model, s->given.tensors, s->outputs, runs[i]));
    s->step_ms = runs[0];
    for (size_t step = 0; step < count; step++) {
        for (int i = 0; i < PROFILE_RUNS; i++) times[i] = runs[i][step];
        s->step_ms[step] = quantile(times, PROFILE_RUNS, 0.5);
    }
}

__attribute__((format(printf, 4, 5)))
static void note_fault(session *s, const char *kind, const ge_tensor *in, const char *format, ...) {
    va_list values;
    va_start(values, format);
    vsnprintf(s->fault.message, sizeof s->fault.message, format, values);
    va_end(values);
    s->fault.kind = kind, s->fault.layer = in->name;
    s->passed = false;
}

/* NaN is always a fault. So is an infinity in a narrow type, unless the golden has one too. */
static void find_fault(session *s, const ge_tensor *tensor, const void *values, const void *usual) {
    bool has_nan = false, has_infinity = false, may_be_infinite = !s->known.is_narrow;
    for (size_t i = 0; i < tensor->elements && tensor->kind == 'f'; i++) {
        has_nan |= isnan(value_at(tensor, values, i)) != 0;
        has_infinity |= isinf(value_at(tensor, values, i)) != 0;
        may_be_infinite |= isinf(value_at(tensor, usual, i)) != 0;
    }
    if (!has_nan && (!has_infinity || may_be_infinite)) return;
    note_fault(s, has_nan ? "nan" : "infinity", tensor,
               "Output '%.200s' holds %s. Check the input, and find the layer in Python with "
               "--compare-with=ref.",
               tensor->name, has_nan ? "NaN" : "an infinity");
}

static void run_afresh(session *s, const void *const *inputs, void *const *outputs, long runs) {
    ge_reset(s->model);
    while (runs--) require(&s->asked, ge_run(s->model, inputs, outputs));
}

/* The first run cannot show whether the state is carried over, so a later one is judged too. */
static void judge_state(session *s) {
    const ge_model *model = s->model;
    void **outputs = room_for_outputs(model);
    run_afresh(s, s->known.inputs, outputs, s->known.later_run);
    for (size_t i = 0, shown = model->output_count; i < shown + model->carried_count; i++) {
        const ge_tensor *tensor = &model->outputs[i].tensor;
        const void *values = i < shown ? outputs[i] : model->carried[i - shown];
        if (compare(tensor, values, &s->known.later[i]).passed) continue;
        note_fault(s, "state", tensor,
                   "The first run is right, but '%.200s' is wrong after %ld consecutive runs.",
                   tensor->name, s->known.later_run);
        return;
    }
}

/* Judges what comes before the network and after it. */
static void judge_pipeline(session *s) {
    const ge_tensor *input;
    require(&s->asked, find_misfitted(s->model, &s->known, &input));
    if (input)
        note_fault(s, "frame", input,
                   "The network is right, but a frame gives input '%.200s' the wrong values.",
                   input->name);
    else if (!decodes_as_python(s->model, &s->known))
        note_fault(s, "answers", ge_output(s->model, 0),
                   "The outputs are right, but the answers that are decoded from them are wrong.");
}

/* Nothing knows the right outputs for the user's own input, so then the golden's is run too. */
static void judge(session *s) {
    void **checked = s->outputs;
    bool is_other = s->asked.input_count;
    if (is_other) checked = room_for_outputs(s->model);
    if (is_other || s->known.later_run) run_afresh(s, s->known.inputs, checked, 1);
    checked = lined_up(s->model, &s->known, checked);
    s->matches = allocate(s->model->output_count * sizeof *s->matches);
    s->passed = true;
    for (size_t i = 0; i < s->model->output_count; i++) {
        const ge_tensor *tensor = ge_output(s->model, i);
        s->matches[i] = compare(tensor, checked[i], &s->known.outputs[i]);
        s->passed &= s->matches[i].passed;
    }
    if (s->passed && s->known.later_run) judge_state(s);
    if (s->passed) judge_pipeline(s);
}

/* This is the last run, so that its outputs and answers are those that the model holds. */
static void answer(session *s) {
    if (s->given.frames) {
        ge_reset(s->model);
        predict(s);
        s->outputs = s->model->predicted;
    } else if (s->known.later_run) {
        run_afresh(s, s->given.tensors, s->outputs, 1);
    }
    for (size_t i = 0; i < s->model->output_count && !s->fault.kind; i++)
        find_fault(s, ge_output(s->model, i), s->outputs[i], s->known.outputs[i].values);
    s->shown.outputs = s->outputs;
}

static void print_banner(const session *s) {
    const ge_device *device = &s->model->device;
    bool is_stand_in = *device->driver && !device->is_gpu;
    printf("\nThreads : %d\n%s\n", device->threads, s->known.banner);
    if (s->asked.cores) printf("Cores : %s\n", s->asked.cores);
    printf("Device : %s%s\n\n", printable(device->name), is_stand_in ? " (not a GPU)" : "");
    fflush(stdout);
}

static void print_result(const session *s) {
    if (s->asked.iterations) print_machine(s->machine, &s->model->device);
    print_answers(&s->shown);
    printf("%s\n", s->drawn ? s->drawn : "");
    if (s->given.is_users) puts("As a check, the golden's input was run too.");
    print_matches(s->model, &s->known, s->matches);
    if (s->step_ms) print_profile(&s->known, s->step_ms, s->model->step_count);
    if (s->fault.kind) printf("%s\n\n", printable(s->fault.message));
    if (s->asked.iterations) print_phases(s->samples, s->asked.iterations);
    if (s->frame_samples) print_frame_times(s->frame_samples, s->asked.iterations);
}

static void write_json(const session *s) {
    const ge_device *device = &s->model->device;
    json_start();
    json_text("command", "run");
    json_literal(NULL, s->known.identity);
    json_text("device", device->name);
    json_text("device_type", device->is_gpu ? "gpu" : "cpu");
    json_number("threads", device->threads);
    json_text("cores", s->asked.cores);
    json_truth("passed", s->passed);
    json_truth("checked", !*s->known.weak);
    json_text("input", !s->given.is_users ? "golden" : s->given.frames ? "pictures" : "tensors");
    json_answers(&s->shown);
    json_matches(s->model, &s->known, s->matches);
    if (s->fault.kind) json_fault(s->fault.kind, s->fault.layer, s->fault.message);
    else json_literal("fault", "null");
    if (s->step_ms) json_profile(&s->known, s->step_ms, s->model->step_count);
    else json_literal("profile", "null");
    json_machine(s->machine, device);
    json_phases(s->samples, s->asked.iterations);
    json_frame_times(s->frame_samples, s->asked.iterations);
    json_save(s->asked.json);
}

int main(int argc, char **argv) {
    static session s;
    start_phase();
    s.asked = read_flags(argc, argv);
    end_phase(STARTUP);
    start_phase();
    prepare(&s);
    end_phase(PREPARE);
    start_phase();
    load(&s);
    end_phase(LOAD);
    if (!is_quiet(&s.asked)) print_banner(&s);

    s.samples = allocate(s.asked.iterations * sizeof *s.samples);
    run_phase(&s, FIRST_RUN, 1, NULL);
    run_phase(&s, WARMUP, s.asked.warmup - 1, NULL);
    run_phase(&s, STEADY, s.asked.iterations, s.samples);
    if (s.asked.is_raw && s.asked.iterations) time_frames(&s);
    s.machine = look_at_machine();
    judge(&s);
    if (s.asked.profile) profile(&s);
    answer(&s);
    if (s.asked.save_output) save_outputs(s.asked.save_output, s.model, s.outputs);
    if (s.asked.save_image) s.drawn = save_drawings(&s.shown, s.known.picture, s.asked.save_image);

    if (!is_quiet(&s.asked)) print_result(&s);
    if (s.asked.json) write_json(&s);
    const char *success = *s.known.weak ? s.known.weak : "Test passed";
    if (!is_quiet(&s.asked)) puts(s.passed ? success : "Test FAILED");
    if (fflush(stdout)) refuse("Cannot write the results.");
    ge_destroy(s.model);
    return s.passed ? PASSED : FAILED;
}
