/* A prediction's answers. The host code, which accessors/decoding generates, works them out. This
 * gives it memory and names its records, as graph_examples/model/answers.py does. */
#include <stdlib.h>

#include "model.h"

enum { DECODE, DRAW };

/* graph_examples/bundle/answers.py writes these fields. */
ge_status ge_take_answers(ge_model *model) {
    ge_file *file = &model->file;
    ge_answers *answers = &model->answers;
    if (!(answers->task = ge_take_number(file))) return GE_OK;
    answers->routines = model->network->host_routines + ge_take_number(file);
    answers->rows = ge_take_number(file);
    size_t work_words = ge_take_number(file), most = ge_take_number(file);
    answers->record_size = ge_take_number(file);
    answers->own_view = ge_take_bytes(file, NULL);
    answers->is_rotated = ge_take_number(file);
    answers->has_masks = ge_take_number(file);
    answers->keypoint_count = ge_take_number(file);
    answers->label_count = ge_take_number(file);
    answers->labels = calloc(answers->label_count + 1, sizeof *answers->labels);
    size_t entry_bytes = answers->task == GE_DETECT ? sizeof(ge_detection) : sizeof(ge_segment);
    answers->entries = calloc(most, GE_MAX(entry_bytes, sizeof(ge_class)));
    answers->keypoints = calloc(most * answers->keypoint_count + 1, sizeof *answers->keypoints);
    ge_decoding *last = calloc(1, sizeof *last + model->output_count * sizeof *last->outputs);
    if (!(answers->last = last) || !answers->labels || !answers->entries || !answers->keypoints)
        return ge_no_memory();
    for (size_t i = 0; i < answers->label_count; i++) answers->labels[i] = ge_take_text(file);
    last->min_score = ge_take_real(file);
    last->work = calloc(work_words + 1, sizeof(int64_t));
    last->records = calloc(most * answers->record_size, sizeof *last->records);
    return last->work && last->records ? GE_OK : ge_no_memory();
}

void ge_free_answers(ge_answers *answers) {
    if (answers->last) {
        free(answers->last->work);
        free((void *)answers->last->records);
    }
    free(answers->last);
    free(answers->labels);
    free(answers->entries);
    free(answers->keypoints);
    free(answers->mask);
}

const char *ge_label(const ge_model *model, int id) {
    return (size_t)id < model->answers.label_count ? model->answers.labels[id] : "";
}

static void name_record(const ge_model *model, size_t index) {
    const ge_answers *answers = &model->answers;
    const double *record = answers->last->records + index * answers->record_size;
    int id = record[GE_ID];
    const char *label = ge_label(model, id);
    if (answers->task == GE_SEGMENT) {
        ((ge_segment *)answers->entries)[index] = (ge_segment){id, label, record[GE_SCORE]};
    } else if (answers->task == GE_CLASSIFY) {
        const ge_tensor *scores = ge_output(model, 0);
        float score = (float)(record[GE_SCORE] - scores->zero_point) * (scores->scale ?: 1);
        ((ge_class *)answers->entries)[index] = (ge_class){id, label, score};
    } else {
        size_t count = answers->keypoint_count;
        ge_keypoint *points = count ? answers->keypoints + index * count : NULL;
        for (size_t i = 0; i < count; i++) {
            const double *point = record + GE_EXTRAS + 3 * i;
            points[i] = (ge_keypoint){point[0], point[1], point[2]};
        }
        ((ge_detection *)answers->entries)[index] = (ge_detection){id,
                                                                   label,
                                                                   record[GE_SCORE],
                                                                   record[GE_LEFT],
                                                                   record[GE_TOP],
                                                                   record[GE_RIGHT],
                                                                   record[GE_BOTTOM],
                                                                   record[GE_ANGLE],
                                                                   count,
                                                                   points};
    }
}

ge_status ge_read_answers(ge_model *model, void *const *outputs, size_t row, const ge_view *view) {
    ge_answers *answers = &model->answers;
    if (!answers->task) return GE_OK;
    if (row >= answers->rows) return ge_fail(GE_BAD_ARGUMENT, "The batch has no row %zu.", row);
    answers->last->row = row;
    answers->last->view = *(view ? view : answers->own_view);
    for (size_t i = 0; i < model->output_count; i++) answers->last->outputs[i] = outputs[i];
    answers->count = answers->routines[DECODE]((int64_t *)answers->last);
    for (size_t i = 0; i < answers->count; i++) name_record(model, i);
    return GE_OK;
}

static size_t count_of(const ge_model *model, ge_task task) {
    return model && model->answers.task == task ? model->answers.count : 0;
}

size_t ge_top(const ge_model *model, const ge_class **classes) {
    size_t count = count_of(model, GE_CLASSIFY);
    if (classes) *classes = count ? model->answers.entries : NULL;
    return count;
}

size_t ge_detections(const ge_model *model, const ge_detection **detections) {
    size_t count = count_of(model, GE_DETECT);
    if (detections) *detections = count ? model->answers.entries : NULL;
    return count;
}

size_t ge_segments(const ge_model *model, const ge_segment **segments) {
    size_t count = count_of(model, GE_SEGMENT);
    if (segments) *segments = count ? model->answers.entries : NULL;
    return count;
}

static int rounded_up(double edge) { return (int)edge + ((int)edge < edge); }

static ge_status draw_mask(ge_answers *answers, size_t index, ge_mask *mask) {
    if (index >= answers->count)
        return ge_fail(GE_BAD_ARGUMENT, "There are %zu detections, so none has the index %zu.",
                       answers->count, index);
    ge_decoding *last = answers->last;
    const double *first = last->records, *record = first + index * answers->record_size;
    int x = rounded_up(record[GE_LEFT]), y = rounded_up(record[GE_TOP]);
    int width = GE_MAX(rounded_up(record[GE_RIGHT]) - x, 0);
    int height = GE_MAX(rounded_up(record[GE_BOTTOM]) - y, 0);
    uint8_t *pixels = realloc(answers->mask, (size_t)width * height + 1);
    if (!pixels) return ge_no_memory();
    last->pixels = answers->mask = pixels;
    last->records = record;
    answers->routines[DRAW]((int64_t *)last);
    last->records = first;
    *mask = (ge_mask){{x, y, width, height}, pixels};
    return GE_OK;
}

ge_status ge_detection_mask(ge_model *model, size_t index, ge_mask *mask) {
    if (!model || !mask || !model->answers.has_masks)
        return ge_fail(GE_BAD_ARGUMENT, "ge_detection_mask needs a model that gives masks, and a "
                                        "place for one.");
    ge_enter(model);
    ge_status status = draw_mask(&model->answers, index, mask);
    ge_leave(model);
    return status;
}

ge_status ge_class_map(const ge_model *model, int32_t *classes, size_t count) {
    if (!model || !classes || model->answers.task != GE_SEGMENT || !model->answers.last->outputs[0])
        return ge_fail(GE_BAD_ARGUMENT, "ge_class_map needs a segmenter that has made a "
                                        "prediction, and room for its classes.");
    ge_decoding own = *model->answers.last;
    if (count != (size_t)(own.view.width * own.view.height))
        return ge_fail(GE_BAD_ARGUMENT, "The last region has %ldx%ld pixels, and not %zu.",
                       own.view.width, own.view.height, count);
    own.pixels = classes;
    model->answers.routines[DRAW]((int64_t *)&own);
    return GE_OK;
}

ge_status ge_set_min_score(ge_model *model, float score) {
    if (!model || model->answers.task != GE_DETECT)
        return ge_fail(GE_BAD_ARGUMENT, "Only a detector has a minimum score. If this is one, "
                                        "bundle it with --task=detect or --head.");
    if (!(score >= 0 && score <= 1))
        return ge_fail(GE_BAD_ARGUMENT, "The minimum score is from 0 to 1, and not %g.", score);
    ge_enter(model);
    model->answers.last->min_score = score;
    ge_leave(model);
    return GE_OK;
}
