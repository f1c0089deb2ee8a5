/* Runs a network that `python -m graph_examples bundle` has compiled.
 *
 * This header is the same in every bundle. Each bundle's archive defines one network, which a
 * program declares for itself, so several can be linked together:
 *
 *     extern const ge_network resnext50_network;
 *
 * Any thread may call these functions. Runs of one model take turns, and different models run
 * side by side. A model does not survive a fork.
 */
#ifndef GRAPH_BUNDLE_H
#define GRAPH_BUNDLE_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef enum {
    GE_OK,
    GE_BAD_ARGUMENT,
    GE_BAD_FILE,    /* Missing, cut off, of another version or of another bundle. */
    GE_DAMAGED,     /* A file's content is not what was written. */
    GE_UNAVAILABLE, /* The processor lacks an instruction, or OpenCL has no such device. */
    GE_NO_MEMORY,
    GE_DEVICE_FAILED,
} ge_status;

typedef struct ge_network ge_network; /* The code of a bundle. */
typedef struct ge_model ge_model;     /* A network with its weights, memory and threads. */

/* An input or an output. Its elements are dense, in row-major order of `shape`. */
typedef struct {
    const char *name;
    const char *type; /* NumPy's name for it: "float32", "float16", "uint8", "int8"... */
    char kind;        /* 'f' for a float, 'i' or 'u' for an integer, 'b' for a boolean. */
    size_t element_bytes;
    size_t rank;
    const int64_t *shape;
    size_t elements, bytes;
    float scale; /* A code stands for scale * (code - zero_point). It is 0 if there are no codes. */
    int32_t zero_point;
} ge_tensor;

/* Zero is the default of each. */
typedef struct {
    int threads;              /* For neon. The default is one for each big core. */
    const char *device;       /* For cl: "gpu", "cpu", an index or part of a name. */
    const char *cache_folder; /* For cl: an existing folder that keeps the driver's binaries. */
} ge_options;

/* Loads model.bin and weights.bin from `folder`, and checks them. `options` may be NULL. */
ge_status ge_create(const ge_network *network, const char *folder, const ge_options *options,
                    ge_model **model);

size_t ge_input_count(const ge_model *model);
size_t ge_output_count(const ge_model *model);

/* These live as long as the model does, and are NULL past the last. */
const ge_tensor *ge_input(const ge_model *model, size_t index);
const ge_tensor *ge_output(const ge_model *model, size_t index);

/* Runs once. There is a buffer for each input and each output, of the tensor's `bytes`.
 * Inputs that lead to an index or an integer out of range give GE_BAD_ARGUMENT. */
ge_status ge_run(ge_model *model, const void *const *inputs, void *const *outputs);

typedef enum { GE_NV12, GE_NV21, GE_I420, GE_YUYV, GE_RGB, GE_BGR, GE_RGBA, GE_GREY } ge_format;

/* How YUV stands for colours. Those that are not FULL have the limited range, with black at 16. */
typedef enum { GE_BT601, GE_BT709, GE_BT601_FULL, GE_BT709_FULL } ge_colours;

typedef struct {
    int x, y, width, height;
} ge_region;

/* A camera's frame. Its planes follow one another. Zero is the default of the last three. */
typedef struct {
    const void *data;
    size_t bytes;
    int width, height;
    ge_format format;
    int stride;       /* The bytes from one row to the next. I420's chroma rows have half. */
    ge_region region; /* The part that the model sees. The default is all. */
    ge_colours colours;
} ge_frame;

/* Fits a frame to the model's input, runs the model and decodes its answers. */
ge_status ge_predict(ge_model *model, const ge_frame *frame);

/* The same for a model with more inputs. `frames` has one for each input that takes a picture, and
 * `others` a buffer for each of the rest, both in the inputs' order. */
ge_status ge_predict_with(ge_model *model, const ge_frame *frames, const void *const *others);

/* The values of an output of the last prediction. They last until the next. */
const void *ge_output_values(const ge_model *model, size_t index);

/* Returns a model's state to its start. A model with variables or an LSTM keeps state from one
 * ge_run to the next. For any other model, and for NULL, this does nothing. */
void ge_reset(ge_model *model);

/* Stops the model's threads and frees its memory. NULL is allowed. */
void ge_destroy(ge_model *model);

/* The cause and the cure of the calling thread's last failure. */
const char *ge_last_error(void);

#ifdef __cplusplus
}
#endif
#endif
