/* Runs the network once on zeros, and describes what it gave: example [BUNDLE_FOLDER] */
#include <stdio.h>
#include <stdlib.h>

#include "graph_bundle.h"

extern const ge_network NAME_network;

int main(int argc, char **argv) {
    ge_model *model;
    if (ge_create(&NAME_network, argc > 1 ? argv[1] : ".", NULL, &model) != GE_OK) {
        fprintf(stderr, "%s\n", ge_last_error());
        return 2;
    }
    size_t input_count = ge_input_count(model), output_count = ge_output_count(model);
    void *inputs[input_count + 1], *outputs[output_count];
    for (size_t i = 0; i < input_count; i++) inputs[i] = calloc(1, ge_input(model, i)->bytes);
    for (size_t i = 0; i < output_count; i++) outputs[i] = malloc(ge_output(model, i)->bytes);

    ge_status status = ge_run(model, (const void *const *)inputs, outputs);
    if (status != GE_OK) fprintf(stderr, "%s\n", ge_last_error());
    for (size_t i = 0; i < output_count && status == GE_OK; i++) {
        const ge_tensor *output = ge_output(model, i);
        printf("%s: %zu values of %s\n", output->name, output->elements, output->type);
    }
    for (size_t i = 0; i < input_count; i++) free(inputs[i]);
    for (size_t i = 0; i < output_count; i++) free(outputs[i]);
    ge_destroy(model);
    return status == GE_OK ? 0 : 2;
}
