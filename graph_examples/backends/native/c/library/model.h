/* A loaded model, and what a target must do to run one. */
#ifndef GE_MODEL_H
#define GE_MODEL_H

#include <pthread.h>
#include <sched.h>

#include "data.h"
#include "decoder.h"

/* Where a tensor lies in a target's memory: `rows` runs of `row_bytes`, `pitch` bytes apart. */
typedef struct {
    int64_t buffer, offset, rows, row_bytes, pitch;
} ge_place;

/* An input or an output. With no place, an input is unused and an output needs no computing. */
typedef struct {
    ge_tensor tensor;
    const ge_place *place;
    int64_t input; /* The input that such an output repeats, or -1 if it is `constant`. */
    const void *constant;
} ge_operand;

/* A range that an integer tensor must keep to, as the indices of a gather must. */
typedef struct {
    int64_t operand;       /* Counted through the inputs, the outputs and the hidden outputs. */
    const int64_t *bounds; /* Pairs of the least and the most, which the elements take in turn. */
    size_t pair_count;
    const char *complaint;
} ge_guard;

typedef struct {
    char name[256], driver[384]; /* `driver` is empty for a processor. */
    bool is_gpu;
    int threads;
} ge_device;

/* An input that takes frames. */
typedef struct {
    size_t input;
    const ge_routine *routines; /* The host code's, by GE_FRAME_PLACE and so on. */
    int64_t *block;             /* Its GE_WORD_ words tell of the last frame, and where that lay. */
    const char *kernel_source;  /* For cl. */
    size_t kernel_items;
} ge_picture;

typedef struct {
    /* Takes the rest of the model's fields, and sets its `state` and `device`. */
    ge_status (*create)(ge_model *model, const ge_settings *settings);
    ge_status (*write)(ge_model *model, const ge_place *place, const void *values);
    /* Writes the frame that a picture's block describes, from the start of `place` on. */
    ge_status (*fit)(ge_model *model, ge_picture *picture, const ge_frame *frame,
                     const ge_place *place);
    /* Runs the layers. Given `step_ms`, it times each step of the profile between the copies. */
    ge_status (*compute)(ge_model *model, double *step_ms);
    /* Runs a part, for a trace: neon's steps, or cl's layers, from `first` up to `end`. */
    ge_status (*compute_part)(ge_model *model, int64_t first, int64_t end);
    ge_status (*read)(ge_model *model, const ge_place *place, void *values);
    void (*destroy)(ge_model *model); /* Also after a `create` that failed. */
} ge_target;

extern const ge_target ge_neon, ge_opencl;

struct ge_network {
    const ge_target *target;
    uint64_t code_id;           /* model.bin names the code that it was compiled with. */
    const ge_routine *routines; /* For neon: the thread pool's entries, and then the kernels. */
    const ge_routine *host_routines;
};

struct ge_model {
    const ge_network *network;
    ge_file file, weights;
    size_t input_count, output_count;
    ge_operand *inputs, *outputs;
    /* The state is so many further inputs, whose `constant` is their start, and outputs. */
    size_t carried_count;
    void **carried;                   /* Their values between two runs. */
    size_t hidden_count, guard_count; /* Hidden outputs follow all those, for guards alone. */
    ge_guard *guards;
    size_t picture_count;
    ge_picture *pictures;
    const char *without_pictures; /* Why there are none. */
    void **predicted;             /* The outputs of the last prediction. */
    ge_answers answers;
    size_t step_count; /* The rows of a profile. The first and the last are the copies. */
    ge_device device;
    void *state;
    pthread_mutex_t running;
    bool is_confined, has_moved;
    cpu_set_t cores, callers_cores; /* Where a confined model runs, and where its caller was. */
};

/* Like ge_load, where model.bin and weights.bin go by other names. */
ge_status ge_load_named(const ge_network *network, const char *model_name, const char *weights_name,
                        const ge_settings *settings, ge_model **model);

/* These surround a run: the calling thread waits for its turn, and moves to the model's cores. */
void ge_enter(ge_model *model);
void ge_leave(ge_model *model);

/* Keeps a model on these cores from now on. It is for the thread that is creating the model. */
void ge_confine(ge_model *model, const cpu_set_t *cores);

ge_status ge_take_pictures(ge_model *model);
void ge_free_pictures(ge_model *model);
ge_status ge_check_frame(const ge_frame *frame);
const char *ge_format_name(ge_format format);

/* Fits a sound frame to the input of one of `pictures`, which has a place, and reads that back. */
ge_status ge_fit_alone(ge_model *model, size_t index, const ge_frame *frame, void *values);

/* Converts a whole frame, whatever its region, with the routines of a model that takes pictures.
 * The caller frees `rgb`. */
ge_status ge_frame_to_rgb(const ge_model *model, ge_frame frame, uint8_t **rgb);

/* An input that is NULL has been written already. */
ge_status ge_write_inputs(ge_model *model, const void *const *inputs);

/* Like ge_profile, between ge_enter and ge_leave. */
ge_status ge_run_entered(ge_model *model, const void *const *inputs, void *const *outputs,
                         double *step_ms);

/* Like ge_run. If `step_ms` is not NULL, it gets the time of each step. */
ge_status ge_profile(ge_model *model, const void *const *inputs, void *const *outputs,
                     double *step_ms);

/* Copy between dense values and a place, whose first row is at `rows`. */
void ge_scatter(const ge_place *place, void *rows, const void *values);
void ge_gather(const ge_place *place, const void *rows, void *values);

#endif
