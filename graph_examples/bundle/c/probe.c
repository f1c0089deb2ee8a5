/* Describes a board in JSON, for --remote: its cores, its features and, with GE_OPENCL, its
 * OpenCL devices. It is no part of a bundle. */
#include <stdlib.h>
#include <string.h>

#include "machine.h"
#include "output.h"
#ifdef GE_OPENCL
#include "opencl_api.h"
#endif

/* The size of a core's data cache, or 0 where the kernel does not know it. */
static long cache_bytes(int core, int level) {
    char line[GE_LINE_BYTES];
#define ABOUT_CACHE(name) ge_read_line(line, GE_CPU_FOLDER "/cache/index%d/" name, core, index)
    for (int index = 0; index < 8; index++)
        if (atoi(ABOUT_CACHE("level")) == level && strcmp(ABOUT_CACHE("type"), "Instruction"))
            return 1024 * atol(ABOUT_CACHE("size"));
    return 0;
}

static void json_processor(const ge_cores *cores) {
    json_number("threads", ge_within_quota(cores->big_count));
    json_open("cores", '[');
    for (const ge_core *core = cores->each; core < cores->each + cores->count; core++) {
        json_open(NULL, '{');
        json_number("index", core->index);
        json_text("model", core->model);
        json_number("max_khz", core->max_khz);
        json_truth("big", core->big);
        json_number("l1_bytes", cache_bytes(core->index, 1));
        json_number("l2_bytes", cache_bytes(core->index, 2));
        json_close('}');
    }
    json_close(']');
    json_open("features", '[');
    for (size_t i = 0; ge_feature_name(i); i++)
        if (ge_has_feature(ge_feature_name(i))) json_text(NULL, ge_feature_name(i));
    json_close(']');
}

#ifdef GE_OPENCL
static void json_devices(void) {
    const ge_cl_library *library;
    if (ge_cl_load(&library) != GE_OK) refuse("%s", ge_last_error());
    const ge_cl_api *cl = &library->api;
    json_open("devices", '[');
    for (int i = 0; i < library->count; i++) {
        const ge_cl_device *device = &library->devices[i];
        char extensions[1 << 14] = "";
        cl->GetDeviceInfo(device->handle, CL_DEVICE_EXTENSIONS, sizeof extensions, extensions,
                          NULL);
        json_open(NULL, '{');
        json_text("name", device->described.name);
        json_text("kind", device->described.is_gpu ? "gpu" : "cpu");
        json_text("platform", device->platform);
        json_text("driver", device->described.driver);
        json_number("compute_units", ge_cl_number(cl, device, CL_DEVICE_MAX_COMPUTE_UNITS));
        json_number("memory_bytes", ge_cl_number(cl, device, CL_DEVICE_GLOBAL_MEM_SIZE));
        json_number("float_lanes", ge_cl_number(cl, device, CL_DEVICE_NATIVE_VECTOR_WIDTH_FLOAT));
        json_text("extensions", extensions);
        json_close('}');
    }
    json_close(']');
}
#endif

int main(void) {
    tether_to_stdin();
    const machine *found = look_at_machine();
    json_start();
    json_machine(found, NULL);
    json_processor(&found->cores);
#ifdef GE_OPENCL
    json_devices();
#endif
    json_save("-");
    return PASSED;
}
