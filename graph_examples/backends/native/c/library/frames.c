/* From frames to answers. The host code, which graph_examples/frames generates, does the work on
 * the pixels. This checks the frames and gives it memory, as frame.py and fitting.py there do. */
#include <stdlib.h>
#include <string.h>

#include "model.h"

static const struct {
    const char *name;
    int pixel_bytes;
    bool shares_columns, shares_rows;
} formats[] = {GE_FRAME_FORMATS};

const char *ge_format_name(ge_format format) { return formats[format].name; }

static int64_t stride_of(const ge_frame *frame) {
    return frame->stride ? frame->stride
                         : (int64_t)frame->width * formats[frame->format].pixel_bytes;
}

static ge_region region_of(const ge_frame *frame) {
    ge_region region = frame->region;
    bool is_given = region.x || region.y || region.width || region.height;
    return is_given ? region : (ge_region){0, 0, frame->width, frame->height};
}

static ge_status check_shape(const ge_frame *frame) {
    int width = frame->width, height = frame->height;
    __auto_type form = formats[frame->format];
    if (width < 1 || height < 1)
        return ge_fail(GE_BAD_ARGUMENT,
                       "A frame cannot be %dx%d. Give its width and height in pixels.", width,
                       height);
    if ((form.shares_columns && width % 2) || (form.shares_rows && height % 2))
        return ge_fail(GE_BAD_ARGUMENT,
                       "A frame in %s has an even %s, so it cannot be %dx%d. Give its whole size, "
                       "and a region for a part of it.",
                       form.name, form.shares_rows ? "width and height" : "width", width, height);
    int64_t stride = stride_of(frame), row_bytes = (int64_t)width * form.pixel_bytes;
    if (stride < row_bytes)
        return ge_fail(GE_BAD_ARGUMENT,
                       "The stride is %ld, but a row of %d pixels in %s takes %ld bytes. Give the "
                       "bytes from one row to the next.",
                       stride, width, form.name, row_bytes);
    if (frame->format == GE_I420 && stride % 2)
        return ge_fail(GE_BAD_ARGUMENT, "The stride of i420 is even, so it cannot be %ld.", stride);
    ge_region part = region_of(frame);
    if (part.x < 0 || part.y < 0 || part.width < 1 || part.height < 1 ||
        part.width > width - part.x || part.height > height - part.y)
        return ge_fail(GE_BAD_ARGUMENT,
                       "The region %d,%d,%d,%d is no part of a frame of %dx%d. Give its x, y, "
                       "width and height.",
                       part.x, part.y, part.width, part.height, width, height);
    return GE_OK;
}

/* The last row may lack its padding. No product here reaches 2^64. */
static ge_status check_length(const ge_frame *frame) {
    __auto_type form = formats[frame->format];
    uint64_t stride = stride_of(frame), rows = frame->height;
    uint64_t whole = stride * (form.shares_rows ? rows + rows / 2 : rows);
    uint64_t padding = stride - (uint64_t)frame->width * form.pixel_bytes;
    if (frame->bytes <= whole && whole - frame->bytes <= padding >> (frame->format == GE_I420))
        return GE_OK;
    return ge_fail(GE_BAD_ARGUMENT,
                   "The frame has %zu bytes, but %dx%d in %s with a stride of %lu takes %lu. Check "
                   "its size, format and stride.",
                   frame->bytes, frame->width, frame->height, form.name, stride, whole);
}

ge_status ge_check_frame(const ge_frame *frame) {
    if (!frame || !frame->data) return ge_fail(GE_BAD_ARGUMENT, "The frame has no data.");
    if ((size_t)frame->format >= GE_COUNT(formats) || (size_t)frame->colours > GE_BT709_FULL)
        return ge_fail(GE_BAD_ARGUMENT, "The frame's format or colours are none of the header's.");
    GE_TRY(check_shape(frame));
    return check_length(frame);
}

ge_status ge_take_pictures(ge_model *model) {
    ge_file *file = &model->file;
    model->without_pictures = ge_take_text(file);
    size_t count = ge_take_number(file);
    model->pictures = calloc(count + 1, sizeof *model->pictures);
    model->predicted = calloc(model->output_count + 1, sizeof *model->predicted);
    if (!model->pictures || !model->predicted) return ge_no_memory();
    while (model->picture_count < count) {
        ge_picture *picture = &model->pictures[model->picture_count++];
        picture->input = ge_take_number(file);
        picture->routines = model->network->host_routines + ge_take_number(file);
        if (!(picture->block = malloc(GE_HEAD_BYTES))) return ge_no_memory();
        memcpy(picture->block, ge_take_bytes(file, NULL), GE_HEAD_BYTES);
        picture->kernel_source = ge_take_text(file);
        picture->kernel_items = ge_take_number(file);
    }
    for (size_t i = 0; count && i < model->output_count; i++)
        if (!(model->predicted[i] = calloc(1, model->outputs[i].tensor.bytes + GE_SLACK_BYTES)))
            return ge_no_memory();
    return GE_OK;
}

void ge_free_pictures(ge_model *model) {
    for (size_t i = 0; i < model->picture_count; i++) free(model->pictures[i].block);
    for (size_t i = 0; model->predicted && i < model->output_count; i++) free(model->predicted[i]);
    free(model->pictures);
    free(model->predicted);
}

/* Describes a frame in the block. The taps are kept for as long as the region keeps its size. */
static ge_status aim(ge_picture *picture, const ge_frame *frame, int threads) {
    int64_t *block = picture->block;
    ge_region region = region_of(frame);
    block[GE_WORD_DATA] = (intptr_t)frame->data;
    block[GE_WORD_FORMAT] = frame->format;
    block[GE_WORD_COLOURS] = frame->colours;
    block[GE_WORD_STRIDE] = stride_of(frame);
    block[GE_WORD_FRAME_HEIGHT] = frame->height;
    block[GE_WORD_REGION_X] = region.x;
    block[GE_WORD_REGION_Y] = region.y;
    if (block[GE_WORD_REGION_WIDTH] == region.width &&
        block[GE_WORD_REGION_HEIGHT] == region.height)
        return GE_OK;
    block[GE_WORD_REGION_WIDTH] = region.width;
    block[GE_WORD_REGION_HEIGHT] = region.height;
    picture->routines[GE_FRAME_PLACE](block);
    int64_t *larger =
        realloc(block, block[GE_WORD_SHARED_BYTES] + threads * block[GE_WORD_SCRATCH_BYTES]);
    if (!larger) {
        block[GE_WORD_REGION_WIDTH] = 0;
        return ge_no_memory();
    }
    picture->routines[GE_FRAME_WEIGH](picture->block = larger);
    return GE_OK;
}

/* Describes an input of the frame's own size, whose elements each start with a pixel's byte. */
static void describe_rgb(int64_t *block, const ge_frame *frame, int64_t element_bytes) {
    uint8_t *levels = (uint8_t *)block + GE_LEVELS_AT;
    block[GE_WORD_INPUT_WIDTH] = frame->width;
    block[GE_WORD_INPUT_HEIGHT] = frame->height;
    block[GE_WORD_FIT] = GE_FIT_STRETCH;
    block[GE_WORD_COLUMN_STEP] = 3 * element_bytes;
    block[GE_WORD_ROW_STEP] = 3 * element_bytes * frame->width;
    block[GE_WORD_IS_GREY] = block[GE_WORD_REGION_WIDTH] = 0;
    block[GE_WORD_SHIFT] = -1;
    for (int c = 0; c < 3; c++) block[GE_WORD_RED_AT + c] = c * element_bytes;
    for (int i = 0; i < 3 * 256; i++) levels[i * element_bytes] = i;
}

ge_status ge_frame_to_rgb(const ge_model *model, ge_frame frame, uint8_t **rgb) {
    ge_picture own = model->pictures[0];
    size_t bytes = model->inputs[own.input].tensor.element_bytes;
    size_t count = (size_t)3 * frame.width * frame.height;
    frame.region = (ge_region){0};
    own.block = malloc(GE_HEAD_BYTES);
    *rgb = malloc(count * bytes);
    ge_status status = own.block && *rgb ? GE_OK : ge_no_memory();
    if (status == GE_OK) {
        describe_rgb(memcpy(own.block, model->pictures[0].block, GE_HEAD_BYTES), &frame, bytes);
        status = aim(&own, &frame, 1);
    }
    if (status == GE_OK) {
        own.block[GE_WORD_INPUT] = (intptr_t)*rgb;
        own.routines[GE_FRAME_FIT]((int64_t[]){(intptr_t)own.block, 0, 1, 0});
        for (size_t i = 0; i < count; i++) (*rgb)[i] = (*rgb)[i * bytes];
    }
    free(own.block);
    return status;
}

/* Every row of a batch gets the frame, as in Python. */
static ge_status fit(ge_model *model, ge_picture *picture, const ge_frame *frame) {
    const ge_operand *input = &model->inputs[picture->input];
    GE_TRY(aim(picture, frame, GE_MAX(model->device.threads, 1)));
    if (!input->place) return GE_OK;
    ge_place place = *input->place;
    int64_t batch = input->tensor.shape[0], step = place.rows * place.pitch / batch;
    for (int64_t row = 0; row < batch; row++, place.offset += step)
        GE_TRY(model->network->target->fit(model, picture, frame, &place));
    return GE_OK;
}

ge_status ge_fit_alone(ge_model *model, size_t index, const ge_frame *frame, void *values) {
    ge_picture *picture = &model->pictures[index];
    ge_enter(model);
    ge_status status = fit(model, picture, frame);
    if (status == GE_OK)
        status = model->network->target->read(model, model->inputs[picture->input].place, values);
    ge_leave(model);
    return status;
}

static ge_status predict(ge_model *model, const ge_frame *frames, const void *const *others) {
    model->answers.count = 0; /* So that a bad frame does not get the last one's answers. */
    for (size_t i = 0; i < model->picture_count; i++) GE_TRY(ge_check_frame(&frames[i]));
    const void *inputs[model->input_count];
    for (size_t i = 0, next = 0; i < model->input_count; i++) {
        if (next < model->picture_count && model->pictures[next].input == i) {
            GE_TRY(fit(model, &model->pictures[next], &frames[next]));
            inputs[i] = NULL;
            next++;
        } else if (!others || !(inputs[i] = others[i - next])) {
            return ge_fail(GE_BAD_ARGUMENT,
                           "The model also takes '%s'. Give that to ge_predict_with, or bundle the "
                           "model with --fix-input.",
                           model->inputs[i].tensor.name);
        }
    }
    GE_TRY(ge_run_entered(model, inputs, model->predicted, NULL));
    const int64_t *block = model->pictures[0].block;
    ge_region part = region_of(frames);
    ge_view view = {block[GE_WORD_LEFT],
                    block[GE_WORD_TOP],
                    block[GE_WORD_WIDE],
                    block[GE_WORD_HIGH],
                    part.x,
                    part.y,
                    part.width,
                    part.height};
    return ge_read_answers(model, model->predicted, 0, &view);
}

ge_status ge_predict_with(ge_model *model, const ge_frame *frames, const void *const *others) {
    if (!model || !frames) return ge_fail(GE_BAD_ARGUMENT, "ge_predict needs a model and a frame.");
    if (!model->picture_count) return ge_fail(GE_BAD_ARGUMENT, "%s", model->without_pictures);
    ge_enter(model);
    ge_status status = predict(model, frames, others);
    ge_leave(model);
    return status;
}

ge_status ge_predict(ge_model *model, const ge_frame *frame) {
    if (model && model->picture_count > 1)
        return ge_fail(GE_BAD_ARGUMENT, "The model takes %zu pictures. Call ge_predict_with.",
                       model->picture_count);
    return ge_predict_with(model, frame, NULL);
}

const void *ge_output_values(const ge_model *model, size_t index) {
    return model && index < model->output_count ? model->predicted[index] : NULL;
}
