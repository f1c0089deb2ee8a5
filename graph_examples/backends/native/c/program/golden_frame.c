/* Checks the way from a frame to each picture input, which the golden's tensors pass by. It is all
 * in whole numbers, so it must give the very bytes that it gave Python. */
#include <stdlib.h>

#include "run.h"

/* graph_examples/bundle/frame_trial.py writes these fields. */
void take_frame_trial(ge_file *file, golden *known) {
    ge_frame *frame = &known->frame;
    frame->format = GE_NV12;
    frame->width = ge_take_number(file);
    frame->height = ge_take_number(file);
    frame->data = ge_take_bytes(file, &frame->bytes);
    known->fitted_checksums = ge_take_bytes(file, NULL);
}

ge_status find_misfitted(ge_model *model, const golden *known, const ge_tensor **wrong) {
    *wrong = NULL;
    for (size_t i = 0; i < model->picture_count && !*wrong; i++) {
        const ge_operand *input = &model->inputs[model->pictures[i].input];
        if (!input->place) continue;
        void *values = allocate(input->tensor.bytes);
        GE_TRY(ge_fit_alone(model, i, &known->frame, values));
        if (ge_checksum(values, input->tensor.bytes, 0) != known->fitted_checksums[i])
            *wrong = &input->tensor;
        free(values);
    }
    return GE_OK;
}
