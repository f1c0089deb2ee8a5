/* The part of OpenCL 1.2 that we call. It is loaded at run time, so no SDK is needed to build. */
#ifndef GE_OPENCL_API_H
#define GE_OPENCL_API_H

#include "model.h"

typedef void *cl_handle; /* A platform, device, context, queue, buffer, program, kernel or event. */
typedef int32_t cl_int;
typedef uint32_t cl_uint;
typedef uint64_t cl_bits;

enum {
    CL_DEVICE_TYPE_CPU = 1 << 1, CL_QUEUE_PROFILING_ENABLE = 1 << 1,
    CL_MEM_READ_WRITE = 1 << 0, CL_MEM_READ_ONLY = 1 << 2, CL_MEM_USE_HOST_PTR = 1 << 3,
    CL_MEM_ALLOC_HOST_PTR = 1 << 4, CL_MEM_COPY_HOST_PTR = 1 << 5,
    CL_MAP_READ = 1 << 0, CL_MAP_WRITE_INVALIDATE_REGION = 1 << 2,
    CL_PLATFORM_VERSION = 0x901, CL_RGBA = 0x10B5, CL_MEM_OBJECT_IMAGE2D = 0x10F1,
    CL_DEVICE_IMAGE2D_MAX_WIDTH = 0x1011, CL_DEVICE_IMAGE2D_MAX_HEIGHT = 0x1012,
    CL_DEVICE_IMAGE_SUPPORT = 0x1016,
    CL_PLATFORM_NAME = 0x902, CL_DEVICE_TYPE = 0x1000, CL_DEVICE_MAX_COMPUTE_UNITS = 0x1002,
    CL_DEVICE_MAX_WORK_ITEM_SIZES = 0x1005, CL_DEVICE_GLOBAL_MEM_SIZE = 0x101F,
    CL_DEVICE_PROFILING_TIMER_RESOLUTION = 0x1025, CL_DEVICE_NAME = 0x102B,
    CL_DRIVER_VERSION = 0x102D, CL_DEVICE_VERSION = 0x102F, CL_DEVICE_EXTENSIONS = 0x1030,
    CL_DEVICE_HOST_UNIFIED_MEMORY = 0x1035, CL_DEVICE_NATIVE_VECTOR_WIDTH_FLOAT = 0x103A,
    CL_PROGRAM_BINARY_SIZES = 0x1165, CL_PROGRAM_BINARIES = 0x1166, CL_PROGRAM_BUILD_LOG = 0x1183,
    CL_KERNEL_WORK_GROUP_SIZE = 0x11B0,
    CL_PROFILING_COMMAND_START = 0x1282, CL_PROFILING_COMMAND_END = 0x1283,
    CL_MEM_OBJECT_ALLOCATION_FAILURE = -4, CL_OUT_OF_HOST_MEMORY = -6, CL_INVALID_BUFFER_SIZE = -61,
};

typedef struct {
    cl_uint order, channel_type;
} cl_image_format;

typedef struct {
    cl_uint type;
    size_t width, height, depth, array_size, row_pitch, slice_pitch;
    cl_uint mip_levels, samples;
    cl_handle buffer;
} cl_image_desc;

#define CL_QUERY cl_uint, size_t, void *, size_t *
#define CL_EVENTS cl_uint, const cl_handle *, cl_handle *
#define CL_FUNCTIONS(F)                                                                           \
    F(cl_int, GetPlatformIDs, cl_uint, cl_handle *, cl_uint *)                                    \
    F(cl_int, GetPlatformInfo, cl_handle, CL_QUERY)                                               \
    F(cl_int, GetDeviceIDs, cl_handle, cl_bits, cl_uint, cl_handle *, cl_uint *)                  \
    F(cl_int, GetDeviceInfo, cl_handle, CL_QUERY)                                                 \
    F(cl_handle, CreateContext, const intptr_t *, cl_uint, const cl_handle *, void *, void *,     \
      cl_int *)                                                                                   \
    F(cl_handle, CreateCommandQueue, cl_handle, cl_handle, cl_bits, cl_int *)                     \
    F(cl_handle, CreateBuffer, cl_handle, cl_bits, size_t, void *, cl_int *)                      \
    F(cl_handle, CreateImage, cl_handle, cl_bits, const cl_image_format *, const cl_image_desc *, \
      void *, cl_int *)                                                                           \
    F(cl_handle, CreateProgramWithSource, cl_handle, cl_uint, const char **, const size_t *,      \
      cl_int *)                                                                                   \
    F(cl_handle, CreateProgramWithBinary, cl_handle, cl_uint, const cl_handle *, const size_t *,  \
      const void **, cl_int *, cl_int *)                                                          \
    F(cl_int, BuildProgram, cl_handle, cl_uint, const cl_handle *, const char *, void *, void *)  \
    F(cl_int, GetProgramInfo, cl_handle, CL_QUERY)                                                \
    F(cl_int, GetProgramBuildInfo, cl_handle, cl_handle, CL_QUERY)                                \
    F(cl_handle, CreateKernel, cl_handle, const char *, cl_int *)                                 \
    F(cl_int, SetKernelArg, cl_handle, cl_uint, size_t, const void *)                             \
    F(cl_int, GetKernelWorkGroupInfo, cl_handle, cl_handle, CL_QUERY)                             \
    F(cl_int, EnqueueNDRangeKernel, cl_handle, cl_handle, cl_uint, const size_t *,                \
      const size_t *, const size_t *, CL_EVENTS)                                                  \
    F(void *, EnqueueMapBuffer, cl_handle, cl_handle, cl_uint, cl_bits, size_t, size_t,           \
      CL_EVENTS, cl_int *)                                                                        \
    F(cl_int, EnqueueUnmapMemObject, cl_handle, cl_handle, void *, CL_EVENTS)                     \
    F(cl_int, GetEventProfilingInfo, cl_handle, CL_QUERY)                                         \
    F(cl_int, WaitForEvents, cl_uint, const cl_handle *)                                          \
    F(cl_int, Flush, cl_handle)                                                                   \
    F(cl_int, Finish, cl_handle)                                                                  \
    F(cl_int, ReleaseEvent, cl_handle)                                                            \
    F(cl_int, ReleaseKernel, cl_handle)                                                           \
    F(cl_int, ReleaseProgram, cl_handle)                                                          \
    F(cl_int, ReleaseMemObject, cl_handle)                                                        \
    F(cl_int, ReleaseCommandQueue, cl_handle)                                                     \
    F(cl_int, ReleaseContext, cl_handle)

#define CL_DECLARE(result, name, ...) result (*name)(__VA_ARGS__);
typedef struct {
    CL_FUNCTIONS(CL_DECLARE)
} ge_cl_api;

typedef struct {
    cl_handle handle;
    ge_device described;
    char platform[128], platform_version[256], driver_version[128], version[128];
} ge_cl_device;

/* The board's OpenCL library, with every platform's devices. */
typedef struct {
    ge_cl_api api;
    int count;
    ge_cl_device devices[16];
} ge_cl_library;

/* Finds the library, once in a process. It fails if there is none with a device. */
ge_status ge_cl_load(const ge_cl_library **library);

/* What would give this board an OpenCL GPU, as a sentence. */
const char *ge_cl_advice(void);

/* The device that `wanted` names, and a GPU if several fit. NULL fits all. */
ge_status ge_cl_choose(const ge_cl_library *library, const char *wanted, const ge_cl_device **found);

/* A whole number that the device tells of itself, or 0. */
uint64_t ge_cl_number(const ge_cl_api *cl, const ge_cl_device *device, cl_uint query);

/* The side of the largest square image, or 0 if the device has no images. */
int64_t ge_cl_image_side(const ge_cl_api *cl, const ge_cl_device *device);

/* Turns a driver's error code into ours. `action` is what the device then cannot do. */
ge_status ge_cl_check(const ge_cl_device *device, cl_int error, const char *action);

typedef struct {
    const ge_cl_api *cl;
    const ge_cl_device *device;
    cl_handle context;
    const char *options, *cache_folder;
} ge_cl_compiler;

/* A checksum of the variables of the environment that may change what a driver builds. */
uint64_t ge_cl_settings(void);

/* Builds from the cached binary or else from the source, and says which in `was_cached`. */
ge_status ge_cl_build(const ge_cl_compiler *compiler, const char *source, cl_handle *program,
                      bool *was_cached);

/* Keeps the program's binary, if the driver gives one and the disk allows. */
void ge_cl_store(const ge_cl_compiler *compiler, const char *source, cl_handle program);

#endif
