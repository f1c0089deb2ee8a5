/* Finds the board's OpenCL library, lists its devices and chooses one. */
#include <ctype.h>
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "cores.h"
#include "opencl_api.h"

#define LIBRARY_VARIABLE "GRAPH_EXAMPLES_CL_LIBRARY"

/* A loader first. Many images have only Arm's library, which no ICD file names. */
static const char *const LIBRARIES[] = {
    "libOpenCL.so.1",
    "libOpenCL.so",
    "libmali.so.1",
    "libmali.so",
    "libMali.so",
    "libGLES_mali.so",
    "/vendor/lib64/libOpenCL.so",
    "/vendor/lib64/egl/libGLES_mali.so",
};

static ge_cl_library chosen;
static char obstacle[512];

uint64_t ge_cl_number(const ge_cl_api *cl, const ge_cl_device *device, cl_uint query) {
    uint64_t numbers[8] = {0}; /* Narrower types fill the low bytes, and lists the first. */
    cl->GetDeviceInfo(device->handle, query, sizeof numbers, numbers, NULL);
    return numbers[0];
}

int64_t ge_cl_image_side(const ge_cl_api *cl, const ge_cl_device *device) {
    if (!ge_cl_number(cl, device, CL_DEVICE_IMAGE_SUPPORT)) return 0;
    return GE_MIN(ge_cl_number(cl, device, CL_DEVICE_IMAGE2D_MAX_WIDTH),
                  ge_cl_number(cl, device, CL_DEVICE_IMAGE2D_MAX_HEIGHT));
}

static void describe(const ge_cl_api *cl, cl_handle platform, ge_cl_device *device) {
    ge_device *described = &device->described;
    cl->GetPlatformInfo(platform, CL_PLATFORM_NAME, sizeof device->platform, device->platform,
                        NULL);
    cl->GetPlatformInfo(platform, CL_PLATFORM_VERSION, sizeof device->platform_version,
                        device->platform_version, NULL);
    cl->GetDeviceInfo(device->handle, CL_DEVICE_NAME, sizeof described->name, described->name,
                      NULL);
    cl->GetDeviceInfo(device->handle, CL_DRIVER_VERSION, sizeof device->driver_version,
                      device->driver_version, NULL);
    cl->GetDeviceInfo(device->handle, CL_DEVICE_VERSION, sizeof device->version, device->version,
                      NULL);
    /* Arm's driver gives its release only here, as in "OpenCL 3.0 v1.g13p0-01eac0.68603db". */
    const char *release = strstr(device->version, " v1.");
    snprintf(described->driver, sizeof described->driver, "%s %s%s", device->platform,
             device->driver_version, release ? release : "");
    described->is_gpu = !(ge_cl_number(cl, device, CL_DEVICE_TYPE) & CL_DEVICE_TYPE_CPU);
    /* PoCL has a compute unit for each of its threads. A GPU is driven by one. */
    described->threads =
        described->is_gpu ? 1 : ge_cl_number(cl, device, CL_DEVICE_MAX_COMPUTE_UNITS);
}

static void list_devices(ge_cl_library *library) {
    const ge_cl_api *cl = &library->api;
    cl_handle platforms[8], devices[8];
    cl_uint platform_count, count;
    if (cl->GetPlatformIDs(GE_COUNT(platforms), platforms, &platform_count)) return;
    for (size_t p = 0; p < GE_MIN(platform_count, GE_COUNT(platforms)); p++) {
        if (cl->GetDeviceIDs(platforms[p], 0xFFFFFFFF, GE_COUNT(devices), devices, &count))
            continue;
        for (size_t d = 0; d < GE_MIN(count, GE_COUNT(devices)); d++) {
            if (library->count == GE_COUNT(library->devices)) return;
            ge_cl_device *device = &library->devices[library->count++];
            device->handle = devices[d];
            describe(cl, platforms[p], device);
        }
    }
}

/* Takes the library if it is the first with a device. Returns whether it has a GPU. */
static bool try_library(const char *name) {
    ge_cl_library library = {0};
    void *handle = dlopen(name, RTLD_NOW | RTLD_LOCAL); /* Drivers do not survive a dlclose. */
    if (!handle) {
        if (!obstacle[0]) snprintf(obstacle, sizeof obstacle, "%s", dlerror());
        return false;
    }
#define CL_LOOK_UP(result, function, ...)                                    \
    if (!(library.api.function = dlsym(handle, "cl" #function))) {           \
        snprintf(obstacle, sizeof obstacle, "%s has no cl" #function, name); \
        return false;                                                        \
    }
    CL_FUNCTIONS(CL_LOOK_UP)
    list_devices(&library);
    snprintf(obstacle, sizeof obstacle, "%s offers none", name);
    bool has_gpu = false;
    for (int i = 0; i < library.count; i++) has_gpu |= library.devices[i].described.is_gpu;
    if (has_gpu || !chosen.count) chosen = library;
    return has_gpu;
}

static void find_library(void) {
    const char *named = getenv(LIBRARY_VARIABLE);
    if (named && *named) try_library(named);
    else
        for (size_t i = 0; i < GE_COUNT(LIBRARIES) && !try_library(LIBRARIES[i]); i++) continue;
}

ge_status ge_cl_load(const ge_cl_library **library) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, find_library);
    *library = &chosen;
    if (chosen.count) return GE_OK;
    return ge_fail(GE_UNAVAILABLE, "OpenCL has no device: %s. %s", obstacle, ge_cl_advice());
}

const char *ge_cl_advice(void) {
    if (ge_mesa_drives_mali())
        return "The Mali runs on Mesa's kernel driver, which libmali cannot use. Install "
               "mesa-opencl-icd, and set RUSTICL_ENABLE=panfrost.";
    return "Install the board vendor's libmali, or name the library in " LIBRARY_VARIABLE ".";
}

static bool fits(const ge_cl_device *device, int index, const char *wanted) {
    if (!strcasecmp(wanted, "gpu")) return device->described.is_gpu;
    if (!strcasecmp(wanted, "cpu")) return !device->described.is_gpu;
    /* Longer numbers are parts of names, as in G610. */
    if (isdigit((unsigned char)*wanted) && strlen(wanted) < 3) return atoi(wanted) == index;
    return strcasestr(device->described.name, wanted) || strcasestr(device->platform, wanted);
}

ge_status ge_cl_choose(const ge_cl_library *library, const char *wanted,
                       const ge_cl_device **found) {
    *found = NULL;
    for (int i = 0; i < library->count; i++) {
        const ge_cl_device *device = &library->devices[i];
        bool is_better = !*found || device->described.is_gpu > (*found)->described.is_gpu;
        if (is_better && (!wanted || fits(device, i, wanted))) *found = device;
    }
    if (*found) return GE_OK;
    if (!strcasecmp(wanted, "gpu"))
        return ge_fail(GE_UNAVAILABLE, "OpenCL has no GPU. %s", ge_cl_advice());
    return ge_fail(GE_UNAVAILABLE,
                   "No OpenCL device matches '%s'. There are %d, of which device 0 "
                   "is %s. Give an index or part of a name.",
                   wanted, library->count, library->devices[0].described.name);
}

ge_status ge_cl_check(const ge_cl_device *device, cl_int error, const char *action) {
    if (!error) return GE_OK;
    bool is_full = error == CL_INVALID_BUFFER_SIZE ||
                   (error <= CL_MEM_OBJECT_ALLOCATION_FAILURE && error >= CL_OUT_OF_HOST_MEMORY);
    return ge_fail(is_full ? GE_NO_MEMORY : GE_DEVICE_FAILED,
                   "OpenCL device %s cannot %s: error %d. %s", device->described.name, action,
                   error,
                   is_full ? "Free some memory, or bundle a smaller batch, image or data type."
                           : "Update its driver.");
}
