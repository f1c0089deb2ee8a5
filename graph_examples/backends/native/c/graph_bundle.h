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

/* The content of a file. One that starts at a multiple of GE_ALIGNMENT is used where it lies, and
 * any other is copied. Either way the caller owns it, and keeps it unchanged until ge_destroy. */
typedef struct {
    const void *data;
    size_t bytes;
} ge_buffer;
#define GE_ALIGNMENT 256

/* Give `folder`, or else both buffers. Zero is the default of the rest. */
typedef struct {
    const char *folder;
    ge_buffer model, weights; /* model.bin and weights.bin. Several models may share them. */
    const char *cores;        /* Where the model runs, as in "4-7" or "0,2". */
    int threads;              /* The default is one for each of `cores`, or else each big core. */
    const char *device, *cache_folder; /* As in ge_options. */
    const void *reserved[8];           /* Room for later settings. */
} ge_settings;

/* Like ge_create, but it can also load from memory, and choose the model's cores. A thread that
 * runs the model moves to those cores for the call. */
ge_status ge_load(const ge_network *network, const ge_settings *settings, ge_model **model);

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

/* One of a classifier's best classes. A label is "" where the model has none. */
typedef struct {
    int id;
    const char *label;
    float score; /* A real number, also where the output holds codes. */
} ge_class;

typedef struct {
    float x, y, score; /* `score` is 1 where the model gives none. */
} ge_keypoint;

/* An object, in the pixels of the whole frame. */
typedef struct {
    int id;
    const char *label;
    float score;
    float left, top, right, bottom;
    float angle; /* A rotated box turns by so many radians, clockwise, about its centre. */
    size_t keypoint_count;
    const ge_keypoint *keypoints;
} ge_detection;

/* A class that a segmenter sees, and its share of the region's pixels. */
typedef struct {
    int id;
    const char *label;
    double share;
} ge_segment;

/* Each counts the answers of the last prediction and points to the first, which is the best or the
 * largest. They last until the next prediction. A failed one has none, as has a model of another
 * task. */
size_t ge_top(const ge_model *model, const ge_class **classes);
size_t ge_detections(const ge_model *model, const ge_detection **detections);
size_t ge_segments(const ge_model *model, const ge_segment **segments);

/* The pixels of one object. `pixels` has a byte, 1 or 0, for each of `region`, row by row. */
typedef struct {
    ge_region region;
    const uint8_t *pixels;
} ge_mask;

/* Works out the mask of a detection. It lasts until the next such call. A model that gives no
 * masks, or an index past the last detection, gives GE_BAD_ARGUMENT. */
ge_status ge_detection_mask(ge_model *model, size_t index, ge_mask *mask);

/* Writes a segmenter's class for each pixel of the last frame's region, row by row. `count` is the
 * number of those pixels. One that a crop kept from the model gets -1. */
ge_status ge_class_map(const ge_model *model, int32_t *classes, size_t count);

/* Sets the score that a detection must exceed, from 0 to 1. It starts as the bundle was made. */
ge_status ge_set_min_score(ge_model *model, float score);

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
