/* What a model keeps to decode its answers, and the last of them. */
#ifndef GE_DECODER_H
#define GE_DECODER_H

#include "data.h"

typedef int64_t (*ge_routine)(int64_t *words);

typedef enum { GE_NO_TASK, GE_CLASSIFY, GE_DETECT, GE_SEGMENT } ge_task;

/* The fields of a record. */
enum { GE_ID, GE_SCORE, GE_LEFT, GE_TOP, GE_RIGHT, GE_BOTTOM, GE_ANGLE, GE_EXTRAS };

/* Where a frame's region lies in the input's pixels, and where it lies in the frame. */
typedef struct {
    int64_t left, top, wide, high, x, y, width, height;
} ge_view;

/* The words that a decoder's routines take: ARGUMENTS, in accessors/decoding/decoders.py. */
typedef struct {
    void *work;
    const double *records;
    void *pixels;
    double min_score;
    int64_t row;
    ge_view view;
    const void *outputs[];
} ge_decoding;

typedef struct {
    ge_task task;
    size_t rows; /* Of a batch. Each has answers of its own. */
    bool is_rotated, has_masks;
    size_t keypoint_count, label_count;
    const char **labels;
    const ge_view *own_view;    /* For a run on tensors. */
    const ge_routine *routines; /* `decode`, and then `draw` if there are pixels to draw. */
    ge_decoding *last;
    size_t count, record_size; /* The last records, and the doubles of each. */
    void *entries;             /* The same as the header's structs. */
    ge_keypoint *keypoints;
    uint8_t *mask;
} ge_answers;

ge_status ge_take_answers(ge_model *model);
void ge_free_answers(ge_answers *answers);

const char *ge_label(const ge_model *model, int id); /* It is "" where there is none. */

/* Decodes one row of a run's outputs, which must last as long as its masks are asked for.
 * With no view, places are in the input's own pixels. */
ge_status ge_read_answers(ge_model *model, void *const *outputs, size_t row, const ge_view *view);

#endif
