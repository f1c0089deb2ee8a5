/* Prints the answers and writes their JSON, as graph_examples/report/answers.py and
 * model/answers.py do. Places come from the records, which keep the digits that a float drops. */
#include <math.h>

#include "run.h"

static void read_row(const answered *run, size_t row) {
    if (!run->frame) ge_read_answers(run->model, run->outputs, row, NULL);
}

static const double *record_of(const ge_model *model, size_t index) {
    return model->answers.last->records + index * model->answers.record_size;
}

ge_mask mask_of(ge_model *model, size_t index) {
    ge_mask mask;
    if (ge_detection_mask(model, index, &mask) != GE_OK) refuse("%s", ge_last_error());
    return mask;
}

static void print_id(int id, const char *label) {
    printf(" - [id = %d]%s%s\n", id, *label ? ", " : "", printable(label));
}

static void print_classes(const ge_model *model) {
    const ge_tensor *scores = ge_output(model, 0);
    const ge_class *best;
    size_t count = ge_top(model, &best);
    printf("---------- Top %zu predictions ----------\n\n", count);
    for (size_t i = 0; i < count; i++) {
        printf("%.*f", scores->kind == 'f' ? 4 : 0, record_of(model, i)[GE_SCORE]);
        print_id(best[i].id, best[i].label);
    }
    for (size_t i = 0; i < count && scores->scale; i++)
        printf("%s%.0f = %.4f%s", i ? ", " : "Real scores : ", record_of(model, i)[GE_SCORE],
               best[i].score, i + 1 == count ? "\n" : "");
}

static void print_segments(const ge_model *model) {
    const ge_segment *found;
    printf("---------- Segments ----------\n\n");
    for (size_t i = 0, count = ge_segments(model, &found); i < count; i++) {
        printf("%5.1f%%", 100 * found[i].share);
        print_id(found[i].id, found[i].label);
    }
}

/* Pads by characters, where printf would count bytes. */
static void print_name(const ge_detection *found, int width) {
    const char *label = printable(found->label);
    for (const char *next = label; *next; next++) width += (*next & 0xC0) == 0x80;
    if (*label) printf("%-*s", width, label);
    else printf("%-*d", width, found->id);
}

static void print_detection(ge_model *model, size_t row, size_t index, const ge_detection *found) {
    const double *record = record_of(model, index), *point = record + GE_EXTRAS;
    printf("%-7zu ", row);
    print_name(found, 7);
    printf(" %-12.4g [%.4g, %.4g, %.4g, %.4g]", record[GE_SCORE], record[GE_LEFT], record[GE_TOP],
           record[GE_RIGHT], record[GE_BOTTOM]);
    if (model->answers.is_rotated) printf(" angle %.4g", record[GE_ANGLE]);
    if (model->answers.has_masks) {
        ge_mask mask = mask_of(model, index);
        size_t area = 0;
        for (size_t i = (size_t)mask.region.width * mask.region.height; i--;)
            area += mask.pixels[i];
        printf(" mask of %zu pixels", area);
    }
    for (size_t i = 0; i < found->keypoint_count; i++, point += 3)
        printf("%s(%.4g, %.4g, %.2f)", i ? " " : "\n        ", point[0], point[1], point[2]);
    printf("\n");
}

/* One table has the boxes of every row. */
static void print_detections(const answered *run) {
    size_t total = 0;
    printf("---------------------- Detections ----------------------\n\n");
    for (size_t row = 0; row < run->rows; row++) {
        const ge_detection *found;
        read_row(run, row);
        for (size_t i = 0, count = ge_detections(run->model, &found); i < count; i++) {
            if (!total++) puts("Image | Label | Confidence | [ xmin, ymin, xmax, ymax ]");
            print_detection(run->model, row, i, &found[i]);
        }
    }
    if (!total) puts("No detection found.");
}

static void print_range(const ge_tensor *tensor, const void *values) {
    double least = INFINITY, most = -INFINITY, sum = 0;
    for (size_t i = 0; i < tensor->elements; i++) {
        double value = value_at(tensor, values, i);
        least = fmin(least, value), most = fmax(most, value), sum += value;
    }
    printf("Output '%s' : %s %s", printable(tensor->name), tensor->type,
           shape_text(tensor->shape, tensor->rank));
    if (tensor->elements)
        printf(", min %.4g, mean %.4g, max %.4g", least, sum / tensor->elements, most);
    printf("\n");
}

void print_answers(const answered *run) {
    const ge_model *model = run->model;
    ge_task task = model->answers.task;
    if (task == GE_DETECT) print_detections(run);
    for (size_t i = 0; task == GE_NO_TASK && i < model->output_count; i++)
        print_range(ge_output(model, i), run->outputs[i]);
    for (size_t row = 0; (task == GE_CLASSIFY || task == GE_SEGMENT) && row < run->rows; row++) {
        read_row(run, row);
        if (run->rows > 1) printf("%sRow : %zu\n", row ? "\n" : "", row);
        if (task == GE_CLASSIFY) print_classes(model);
        else print_segments(model);
    }
}

static void json_numbers(const char *key, const double *numbers, size_t count) {
    json_open(key, '[');
    for (size_t i = 0; i < count; i++) json_number(NULL, numbers[i]);
    json_close(']');
}

/* COCO's run lengths: of the pixels outside the mask and inside it by turns, column by column. */
static void json_mask(ge_mask mask, int64_t width, int64_t height) {
    ge_region part = mask.region;
    int64_t run_start = 0;
    json_open("mask", '{');
    json_numbers("size", (double[]){height, width}, 2);
    json_open("counts", '[');
    bool was_inside = false;
    for (int x = 0; x < part.width; x++)
        for (int y = 0; y < part.height + (part.height < height); y++) {
            bool is_inside = y < part.height && mask.pixels[(size_t)y * part.width + x];
            int64_t at = (part.x + x) * height + part.y + y;
            if (is_inside == was_inside) continue;
            json_number(NULL, at - run_start);
            run_start = at, was_inside = is_inside;
        }
    int64_t end = was_inside ? (part.x + part.width) * height : run_start;
    if (was_inside) json_number(NULL, end - run_start);
    if (end < width * height) json_number(NULL, width * height - end);
    json_close(']');
    json_close('}');
}

static void json_detection(const answered *run, size_t index) {
    const ge_answers *answers = &run->model->answers;
    const double *record = record_of(run->model, index);
    json_numbers("box", record + GE_LEFT, 4);
    if (answers->is_rotated) json_number("angle", record[GE_ANGLE]);
    if (answers->keypoint_count) {
        json_open("keypoints", '[');
        for (size_t i = 0; i < answers->keypoint_count; i++)
            json_numbers(NULL, record + GE_EXTRAS + 3 * i, 3);
        json_close(']');
    }
    if (answers->has_masks)
        json_mask(mask_of(run->model, index),
                  run->frame ? run->frame->width : answers->own_view->width,
                  run->frame ? run->frame->height : answers->own_view->height);
}

static const char *const KEYS[] = {
    [GE_CLASSIFY] = "top", [GE_DETECT] = "detections", [GE_SEGMENT] = "segments"};

static void json_row(const answered *run, size_t row) {
    const ge_model *model = run->model;
    const ge_answers *answers = &model->answers;
    const ge_class *classes;
    read_row(run, row);
    bool has_codes = ge_top(model, &classes) && ge_output(model, 0)->scale;
    json_open(KEYS[answers->task], '[');
    for (size_t i = 0; i < answers->count; i++) {
        const double *record = record_of(model, i);
        json_open(NULL, '{');
        if (answers->task == GE_DETECT) json_number("image", row);
        json_number("id", record[GE_ID]);
        json_text("label", ge_label(model, record[GE_ID]));
        json_number(answers->task == GE_SEGMENT ? "share" : "score", record[GE_SCORE]);
        if (has_codes) json_number("real_score", classes[i].score);
        if (answers->task == GE_DETECT) json_detection(run, i);
        json_close('}');
    }
    json_close(']');
}

void json_answers(const answered *run) {
    for (ge_task task = GE_CLASSIFY; task <= GE_SEGMENT; task++)
        if (task == run->model->answers.task) json_row(run, 0);
        else json_literal(KEYS[task], "null");
    if (run->rows < 2) {
        json_literal("rows", "null");
        return;
    }
    json_open("rows", '[');
    for (size_t row = 0; row < run->rows; row++) {
        json_open(NULL, '{');
        json_literal("image", "null");
        if (run->model->answers.task) json_row(run, row);
        json_close('}');
    }
    json_close(']');
}
