/* Prints each detection of a grey frame's region with its mask's sums, and misuses the calls. */
#include <assert.h>
#include <math.h>
#include <stdio.h>

#include "graph_bundle.h"

extern const ge_network masks_network;

int main(int argc, char **argv) {
    static uint8_t pixels[131 * 200];
    ge_frame frame = {pixels, sizeof pixels, 200, 131, GE_GREY, .region = {11, 7, 150, 97}};
    ge_model *model;
    const ge_detection *found;
    ge_mask mask;
    int32_t class_id;
    assert(argc == 2 && ge_create(&masks_network, argv[1], NULL, &model) == GE_OK);
    assert(!ge_detections(model, &found) && ge_detection_mask(model, 0, &mask) == GE_BAD_ARGUMENT);
    assert(ge_set_min_score(model, NAN) == GE_BAD_ARGUMENT && ge_predict(model, &frame) == GE_OK);
    size_t count = ge_detections(model, &found);
    for (size_t i = 0; i < count; i++) {
        long area = 0, places = 0;
        assert(ge_detection_mask(model, i, &mask) == GE_OK);
        for (int y = 0; y < mask.region.height; y++)
            for (int x = 0; x < mask.region.width; x++)
                if (mask.pixels[y * mask.region.width + x])
                    area++, places += (mask.region.y + y) * frame.width + mask.region.x + x;
        printf("%s %.9g %.9g %.9g %.9g %.9g %ld %ld\n", found[i].label, found[i].score,
               found[i].left, found[i].top, found[i].right, found[i].bottom, area, places);
    }
    assert(ge_detection_mask(model, count, &mask) == GE_BAD_ARGUMENT);
    assert(!ge_top(model, NULL) && !ge_segments(model, NULL));
    assert(ge_class_map(model, &class_id, 1) == GE_BAD_ARGUMENT);
    assert(ge_set_min_score(model, 0) == GE_OK && ge_predict(model, &frame) == GE_OK);
    assert(ge_detections(model, NULL) > count);
    frame.bytes--;
    assert(ge_predict(model, &frame) == GE_BAD_ARGUMENT && !ge_detections(model, NULL));
    ge_destroy(model);
}
