/* From a camera's frame to answers: example [BUNDLE_FOLDER [FRAME.nv12 WIDTH HEIGHT]] */
#include <stdio.h>
#include <stdlib.h>

#include "graph_bundle.h"

extern const ge_network NAME_network;

int main(int argc, char **argv) {
    static unsigned char pixels[4096 * 2160 * 3 / 2]; /* Stands in for the camera's buffer. */
    ge_frame frame = {pixels, 640 * 480 * 3 / 2, 640, 480, .format = GE_NV12};
    if (argc > 4) {
        FILE *file = fopen(argv[2], "rb");
        if (!file) return perror(argv[2]), 2;
        frame.bytes = fread(pixels, 1, sizeof pixels, file), fclose(file);
        frame.width = atoi(argv[3]), frame.height = atoi(argv[4]);
    }
    ge_model *model;
    int failed = ge_create(&NAME_network, argc > 1 ? argv[1] : ".", NULL, &model) ||
                 ge_predict(model, &frame);
    if (failed) fprintf(stderr, "%s\n", ge_last_error());
    ANSWERS
    ge_destroy(model);
    return failed ? 2 : 0;
}
