/* Draws the answers for --save-image, as graph_examples/report/answers.py does. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "canvas.h"
#include "run.h"

#define SEEN_KEYPOINT 0.5 /* The least score of a key point that is drawn. */

void require_drawable(const answered *run, const picture_output *output) {
    ge_task task = run->model->answers.task;
    if (!output->channels && task != GE_DETECT && task != GE_SEGMENT)
        refuse("--save-image is for detectors, segmenters and image-to-image networks, and this "
               "is not known as one. Bundle it with a --task, or save its tensors with "
               "--save-output.");
    if (!output->channels && !run->frame)
        refuse("--save-image draws on a picture. Give one with --image or --frame.");
}

static void draw_detection(picture *on, const ge_detection *found) {
    int stroke = GE_MAX(2, GE_MIN(on->width, on->height) / 200);
    colour paint = class_colour(found->id);
    double cosine = cos(found->angle), sine = sin(found->angle);
    point corners[4], highest = {0, INFINITY};
    for (int i = 0; i < 4; i++) { /* Clockwise, from the top left. */
        double x = (found->right - found->left) * (i == 1 || i == 2 ? 0.5 : -0.5);
        double y = (found->bottom - found->top) * (i >= 2 ? 0.5 : -0.5);
        corners[i] = (point){(found->left + found->right) / 2.0 + x * cosine - y * sine,
                             (found->top + found->bottom) / 2.0 + x * sine + y * cosine};
        if (corners[i].y < highest.y) highest = corners[i];
    }
    for (int i = 0; i < 4; i++) draw_line(on, corners[i], corners[(i + 1) % 4], stroke, paint);
    for (size_t i = 0; i < found->keypoint_count; i++) {
        ge_keypoint one = found->keypoints[i];
        if (one.score >= SEEN_KEYPOINT) draw_square(on, (point){one.x, one.y}, 2 * stroke, paint);
    }
    char caption[128];
    if (*found->label) snprintf(caption, sizeof caption, "%.80s %.2f", found->label, found->score);
    else snprintf(caption, sizeof caption, "%d %.2f", found->id, found->score);
    draw_caption(on, (point){fmax(highest.x, 0), fmax(highest.y, 0)}, caption, stroke, paint);
}

static void draw_detections(picture *on, ge_model *model) {
    const ge_detection *found;
    size_t count = ge_detections(model, &found);
    for (size_t i = 0; i < count && model->answers.has_masks; i++) {
        ge_mask mask = mask_of(model, i);
        ge_region part = mask.region;
        colour paint = class_colour(found[i].id);
        for (int y = part.y; y < part.y + part.height; y++)
            for (int x = part.x; x < part.x + part.width; x++)
                if (*mask.pixels++) tint(on, x, y, paint);
    }
    while (count--) draw_detection(on, &found[count]); /* The best lies on top. */
}

/* Class 0 is the background, and stays as it is. */
static void draw_segments(picture *on, const ge_model *model) {
    ge_view view = model->answers.last->view;
    size_t count = view.width * view.height;
    int32_t *classes = allocate(count * sizeof *classes);
    if (ge_class_map(model, classes, count) != GE_OK) refuse("%s", ge_last_error());
    for (size_t i = 0; i < count; i++)
        if (classes[i] > 0)
            tint(on, view.x + i % view.width, view.y + i / view.width, class_colour(classes[i]));
    free(classes);
}

static picture drawn_on_frame(const answered *run) {
    picture on = {run->frame->width, run->frame->height, NULL};
    if (ge_frame_to_rgb(run->model, *run->frame, &on.pixels) != GE_OK)
        refuse("%s", ge_last_error());
    if (run->model->answers.task == GE_DETECT) draw_detections(&on, run->model);
    else draw_segments(&on, run->model);
    return on;
}

static double real_value(const answered *run, size_t index) {
    const ge_tensor *tensor = ge_output(run->model, 0);
    double stored = value_at(tensor, run->outputs[0], index);
    return tensor->scale ? (float)(stored - tensor->zero_point) * tensor->scale : stored;
}

/* Chooses black and white from among the usual ones, allowing for some overshoot. */
static void guess_range(const answered *run, picture_output *form) {
    size_t size = run->rows * form->channels * form->height * form->width, count = 0;
    double *values = allocate((size + 1) * sizeof *values);
    for (size_t i = 0; i < size; i++)
        if (!isnan(real_value(run, i))) values[count++] = real_value(run, i);
    count = GE_MAX(count, 1);
    form->white = quantile(values, count, 0.99) > 4 ? 255 : 1;
    form->black = form->white == 1 && quantile(values, count, 0.01) < -0.25 ? -1 : 0;
    free(values);
}

/* The output less what the model made of a letterbox's bars. */
static ge_region without_bars(const answered *run, const picture_output *form) {
    const int64_t *block = run->frame ? run->model->pictures[0].block : NULL;
    if (!block || (block[GE_WORD_FIT] != GE_FIT_LETTERBOX && block[GE_WORD_FIT] != GE_FIT_CORNER))
        return (ge_region){0, 0, form->width, form->height};
    double wider = (double)form->width / block[GE_WORD_INPUT_WIDTH];
    double taller = (double)form->height / block[GE_WORD_INPUT_HEIGHT];
    int left = rint(block[GE_WORD_LEFT] * wider), top = rint(block[GE_WORD_TOP] * taller);
    int right = rint((block[GE_WORD_LEFT] + block[GE_WORD_WIDE]) * wider);
    int bottom = rint((block[GE_WORD_TOP] + block[GE_WORD_HIGH]) * taller);
    return (ge_region){left, top, right - left, bottom - top};
}

static picture output_picture(const answered *run, const picture_output *form, size_t row) {
    ge_region part = without_bars(run, form);
    picture result = {part.width, part.height, allocate((size_t)3 * part.width * part.height)};
    size_t channels = form->channels, plane = form->height * form->width;
    float black = form->black, gain = 255 / (form->white - form->black);
    uint8_t *to = result.pixels;
    for (int y = part.y; y < part.y + part.height; y++)
        for (int x = part.x; x < part.x + part.width; x++)
            for (size_t c = 0, pixel = y * form->width + x; c < 3; c++) {
                size_t channel = channels == 1 ? 0 : form->is_bgr ? 2 - c : c;
                size_t at = form->is_nhwc ? pixel * channels + channel : channel * plane + pixel;
                float level = ((float)real_value(run, row * channels * plane + at) - black) * gain;
                *to++ = fmin(fmax(rintf(level), 0), 255);
            }
    return result;
}

/* Several pictures get a number in their names. */
const char *save_drawings(const answered *run, picture_output form, const char *path) {
    draft lines;
    start_draft(&lines);
    if (form.channels && isnan(form.black)) {
        guess_range(run, &form);
        fprintf(lines.stream, "Black is taken to be %g, and white %g.\n", form.black, form.white);
    }
    for (size_t row = 0; row < run->rows; row++) {
        picture drawn = form.channels ? output_picture(run, &form, row) : drawn_on_frame(run);
        const char *suffix = strrchr(path, '.');
        char *name = strcpy(allocate(strlen(path) + 24), path);
        if (run->rows > 1) sprintf(name + (suffix - path), "-%zu%s", row, suffix);
        check_drawing(run->asked, name);
        save_picture(name, &drawn);
        fprintf(lines.stream, "Saved %s\n", printable(name));
        free(drawn.pixels);
    }
    finish_draft(&lines);
    return lines.content;
}
