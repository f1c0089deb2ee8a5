/* Checks the decoder: from the golden's outputs it must give the answers that Python did.
 *
 * The outputs that the board computes are judged apart. So a score that lies at the threshold
 * cannot fail a sound board. graph_examples/bundle/answers.py writes the fields. */
#include <math.h>
#include <stdlib.h>

#include "run.h"

/* The routines round alike everywhere, but a thread may be set to flush the tiniest floats. */
static bool is_close(double ours, double theirs) {
    return ours == theirs || fabs(ours - theirs) < 1e-30 || (isnan(ours) && isnan(theirs));
}

/* Sums up the best detection's mask or the map of classes. With neither, it gives 0. */
static uint64_t pixel_checksum(ge_model *model, const ge_view *view) {
    ge_mask mask;
    if (model->answers.has_masks && ge_detection_mask(model, 0, &mask) == GE_OK)
        return ge_checksum(mask.pixels, (size_t)mask.region.width * mask.region.height, 0);
    if (model->answers.task != GE_SEGMENT) return 0;
    size_t count = view->width * view->height;
    int32_t *classes = allocate(count * sizeof *classes);
    ge_class_map(model, classes, count);
    uint64_t checksum = ge_checksum(classes, count * sizeof *classes, 0);
    free(classes);
    return checksum;
}

static bool passes_trial(ge_model *model, void *const *outputs, ge_file *trial) {
    const ge_answers *answers = &model->answers;
    size_t bytes;
    const ge_view *view = ge_take_bytes(trial, NULL);
    answers->last->min_score = ge_take_real(trial);
    const double *expected = ge_take_bytes(trial, &bytes);
    bool passed = ge_read_answers(model, outputs, 0, view) == GE_OK &&
                  answers->count * answers->record_size * sizeof *expected == bytes;
    for (size_t i = 0; passed && i < bytes / sizeof *expected; i++)
        passed = is_close(answers->last->records[i], expected[i]);
    return passed && pixel_checksum(model, view) == (uint64_t)ge_take_number(trial);
}

bool decodes_as_python(ge_model *model, const golden *known) {
    ge_decoding *last = model->answers.last;
    if (!last) return true;
    double min_score = last->min_score;
    void *outputs[model->output_count];
    for (size_t i = 0; i < model->output_count; i++) outputs[i] = (void *)known->outputs[i].values;
    ge_file trials = {.next = known->trials};
    bool passed = true;
    for (int64_t count = ge_take_number(&trials); passed && count; count--)
        passed = passes_trial(model, outputs, &trials);
    last->min_score = min_score;
    return passed;
}
