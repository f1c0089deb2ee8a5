/* The parts of the `run` program. */
#ifndef RUN_H
#define RUN_H

#include "model.h"
#include "output.h"

/* flags.c */
typedef struct {
    const char *folder, *save_output, *save_image, *json, *device, *cores;
    const char **inputs, **pictures;
    size_t input_count, picture_count;
    bool is_raw;    /* Then the pictures are frames, */
    ge_frame frame; /* and this says how they are laid out. */
    double min_score; /* NaN unless it is given. */
    long threads, warmup, iterations;
    bool profile, force;
} request;

request read_flags(int argc, char **argv);

/* replacing.c */
void check_outputs(const request *asked);
void check_drawing(const request *asked, const char *path);

/* Marks an earlier run's JSON as not passed, so that it is right however this run ends. */
void withdraw_verdict(const char *path);

/* golden.c: all that the program knows beyond the library. */
typedef struct {
    const void *values;
    const double *allowed; /* The largest error of each value, which Python worked out. */
    const int64_t *ties;   /* Pairs, in order: a place, and another index that is right there. */
    size_t tie_count;
    const char *rule;
} expectation;

typedef struct {
    const char *name, *kind, *kernel;
    int64_t flops, bytes_moved;
} profile_step;

/* How the first output stands for a picture. */
typedef struct {
    int64_t channels, height, width, rows; /* No channels if it is none. */
    bool is_nhwc, is_bgr;
    double black, white; /* NaN if they are not known. */
} picture_output;

typedef struct {
    const char *target, *banner;
    const char *identity; /* Members of the JSON. */
    bool is_narrow;
    size_t distinct_rows; /* Of its batch, or 0 if all are. */
    picture_output picture;
    const void **inputs;
    expectation *outputs;
    long later_run;     /* For a model with state, a run after the first, */
    expectation *later; /* and its outputs, followed by the state that it leaves. */
    const char *weak; /* Why a comparison with them could not fail, or else empty. */
    profile_step *steps;
    ge_frame frame; /* It makes picture inputs that have these checksums. */
    const uint64_t *fitted_checksums;
    const int64_t *trials;   /* Of the decoder. */
    const ge_file *row_sets; /* The rest of the file. */
} golden;

typedef struct {
    size_t matches, count, worst;
    double largest_error, relative_l2;
    bool passed;
    int top_class_agrees; /* -1 unless the output is rows of scores. */
} match;

ge_status read_golden(golden *into, const ge_model *model, const char *folder);
match compare(const ge_tensor *tensor, const void *values, const expectation *expected);
void print_matches(const ge_model *model, const golden *known, const match *matches);
void json_matches(const ge_model *model, const golden *known, const match *matches);

/* golden_frame.c: `wrong` gets the first input that the golden's frame fills wrongly, or NULL. */
void take_frame_trial(ge_file *file, golden *known);
ge_status find_misfitted(ge_model *model, const golden *known, const ge_tensor **wrong);

/* golden_answers.c: it replaces the answers that the model holds. */
bool decodes_as_python(ge_model *model, const golden *known);

/* rows.c: copies of the outputs, in which each row lies where the golden has it. */
void **lined_up(const ge_model *model, const golden *known, void *const *outputs);

/* tensors.c */
double element(char kind, size_t bytes, const void *values, size_t index);
double value_at(const ge_tensor *tensor, const void *values, size_t index);
const char *shape_text(const int64_t *shape, size_t rank);
void *read_npy(const char *path, const ge_tensor *tensor);
void save_outputs(const char *path, const ge_model *model, void *const *outputs);

/* inputs.c */
typedef struct {
    bool is_users;
    const void **tensors; /* For each input. Where the user gives a picture, it is the golden's. */
    ge_frame *frames;     /* These two are for ge_predict_with. NULL if there is no picture. */
    const void **others;
} feed;

feed read_inputs(const request *asked, const ge_model *model, const golden *known);

/* answers.c */
typedef struct {
    const request *asked;
    ge_model *model;
    void *const *outputs;
    size_t rows;           /* Of the batch, whose answers are shown. */
    const ge_frame *frame; /* Of the model's last prediction, or NULL for a run on tensors. */
} answered;

void print_answers(const answered *run);
void json_answers(const answered *run);
ge_mask mask_of(ge_model *model, size_t index);

/* drawing.c */
void require_drawable(const answered *run, const picture_output *output);
const char *save_drawings(const answered *run, picture_output form,
                          const char *path); /* Says so. */

/* timing.c */
typedef enum { STARTUP, LOAD, PREPARE, FIRST_RUN, WARMUP, STEADY, PHASE_COUNT } phase;

void start_phase(void);
void end_phase(phase which);
double quantile(const double *samples, size_t count, double share);
void print_phases(const double *samples, size_t count);
void json_phases(const double *samples, size_t count);
void print_frame_times(const double *samples, size_t count);
void json_frame_times(const double *samples, size_t count); /* `samples` may be NULL. */
void print_profile(const golden *known, const double *step_ms, size_t count);
void json_profile(const golden *known, const double *step_ms, size_t count);

#endif
