/* Reads what the user gives the model: pictures or raw frames, and tensors. */
#include <string.h>

#include "pictures/picture.h"
#include "run.h"

static ge_frame read_frame(const request *asked, const char *path) {
    if (!asked->is_raw) {
        picture read = read_picture(path);
        size_t bytes = (size_t)3 * read.width * read.height;
        return (ge_frame){read.pixels, bytes, read.width, read.height, .format = GE_RGB};
    }
    ge_frame frame = asked->frame;
    frame.data = read_file(path, &frame.bytes);
    if (ge_check_frame(&frame) != GE_OK) refuse("%s: %s", path, ge_last_error());
    return frame;
}

static void require_counts(const request *asked, const ge_model *model) {
    size_t pictures = asked->picture_count, tensors = model->input_count - pictures;
    if (pictures && !model->picture_count) refuse("%s", model->without_pictures);
    if (pictures && pictures != model->picture_count)
        refuse("The model takes %zu picture(s), but %s names %zu. Give one for each, in order.",
               model->picture_count, asked->is_raw ? "--frame" : "--image", pictures);
    if (asked->input_count != tensors)
        refuse("The model takes %zu %sinput(s), but --input names %zu file(s). Give a .npy file "
               "for each, in order.",
               tensors, pictures ? "other " : "", asked->input_count);
}

feed read_inputs(const request *asked, const ge_model *model, const golden *known) {
    size_t size = model->input_count * sizeof(void *), picture = 0, other = 0;
    feed given = {.tensors = memcpy(allocate(size), known->inputs, size), .others = allocate(size)};
    if (!(given.is_users = asked->picture_count || asked->input_count)) return given;
    require_counts(asked, model);
    if (asked->picture_count) given.frames = allocate(asked->picture_count * sizeof(ge_frame));
    for (size_t i = 0; i < model->input_count; i++) {
        if (picture < asked->picture_count && model->pictures[picture].input == i) {
            given.frames[picture] = read_frame(asked, asked->pictures[picture]);
            picture++;
        } else {
            given.tensors[i] = read_npy(asked->inputs[other], ge_input(model, i));
            given.others[other++] = given.tensors[i];
        }
    }
    return given;
}
