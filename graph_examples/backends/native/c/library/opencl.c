/* The cl target: a list of launches whose arguments are set once.
 * graph_examples/backends/cl/schedule.py gives the reasons for how they are sliced and batched. */
#include <stdlib.h>
#include <string.h>

#include "opencl_api.h"

typedef struct {
    cl_handle handle;
    size_t groups, group_size;
    int64_t work, layer;
} kernel;

typedef struct {
    const char *source;
    cl_handle handle;
    bool was_cached;
} program;

typedef struct {
    ge_cl_compiler compiler;
    char *cache_folder; /* A copy, as a frame's kernel is built later. */
    const ge_cl_api *cl;
    const ge_cl_device *device;
    cl_handle queue, *buffers;
    program *programs;
    kernel *kernels, *fitters; /* One of the latter for each picture, after its first frame. */
    int64_t buffer_count, program_count, kernel_count, layer_count;
    int64_t job_work, batch_launches, batch_work;
    bool has_timestamps;
} launcher;

/* What has been queued since the last flush, and since the last batch ended. */
typedef struct {
    cl_handle queue, previous_batch;
    int64_t launches, work, unflushed;
} backlog;

/* Makes the next of the buffers as an image, with a copy of its rows of texels. */
static ge_status make_image(launcher *self, cl_uint texel, int64_t width, int64_t height,
                            void *rows) {
    int64_t side = ge_cl_image_side(self->cl, self->device);
    if (GE_MAX(width, height) > side)
        return ge_fail(GE_UNAVAILABLE,
                       "OpenCL device %s cannot hold weights in an image of %ld by %ld, since its "
                       "limit is %ld. Bundle with --cl-tiles=bifrost, which uses no images.",
                       self->device->described.name, width, height, side);
    cl_image_format format = {CL_RGBA, texel};
    cl_image_desc shape = {.type = CL_MEM_OBJECT_IMAGE2D, .width = width, .height = height};
    cl_int error;
    self->buffers[self->buffer_count] =
        self->cl->CreateImage(self->compiler.context, CL_MEM_READ_ONLY | CL_MEM_COPY_HOST_PTR,
                              &format, &shape, rows, &error);
    return ge_cl_check(self->device, error, "allocate this network's images");
}

static ge_status make_buffers(launcher *self, ge_model *model) {
    ge_file *file = &model->file;
    bool is_gpu = model->device.is_gpu;
    int64_t count = ge_take_number(file);
    if (!(self->buffers = calloc(count + 1, sizeof *self->buffers))) return ge_no_memory();
    for (; self->buffer_count < count; self->buffer_count++) {
        int64_t role = ge_take_number(file), size = ge_take_number(file);
        char *weights = (char *)model->weights.next + ge_take_number(file);
        int64_t texel = ge_take_number(file), width = ge_take_number(file);
        int64_t height = ge_take_number(file);
        if (texel) {
            GE_TRY(make_image(self, texel, width, height, weights));
            continue;
        }
        cl_bits flags = CL_MEM_READ_WRITE | (role == GE_BUFFER_MAPPED ? CL_MEM_ALLOC_HOST_PTR : 0);
        if (role == GE_BUFFER_CONSTANT)
            flags = CL_MEM_READ_ONLY | (is_gpu ? CL_MEM_COPY_HOST_PTR : CL_MEM_USE_HOST_PTR);
        cl_int error;
        self->buffers[self->buffer_count] =
            self->cl->CreateBuffer(self->compiler.context, flags, size,
                                   role == GE_BUFFER_CONSTANT ? weights : NULL, &error);
        GE_TRY(ge_cl_check(self->device, error, "allocate this network's memory"));
    }
    if (is_gpu) ge_close(&model->weights); /* It has its own copy, perhaps in the same RAM. */
    return GE_OK;
}

static ge_status build_programs(launcher *self, ge_file *file) {
    int64_t count = ge_take_number(file);
    if (!(self->programs = calloc(count + 1, sizeof *self->programs))) return ge_no_memory();
    while (self->program_count < count) {
        program *next = &self->programs[self->program_count++];
        next->source = ge_take_text(file);
        GE_TRY(ge_cl_build(&self->compiler, next->source, &next->handle, &next->was_cached));
    }
    return GE_OK;
}

static cl_int set_argument(launcher *self, kernel *k, int index, cl_handle buffer, uint64_t start) {
    cl_int error = self->cl->SetKernelArg(k->handle, 2 * index, sizeof buffer, &buffer);
    return error ? error : self->cl->SetKernelArg(k->handle, 2 * index + 1, sizeof start, &start);
}

/* A kernel that needs many registers has a lower limit than its device. */
static void divide_into_groups(launcher *self, kernel *k, size_t items, size_t wanted) {
    size_t most = 1, widest = ge_cl_number(self->cl, self->device, CL_DEVICE_MAX_WORK_ITEM_SIZES);
    self->cl->GetKernelWorkGroupInfo(k->handle, self->device->handle, CL_KERNEL_WORK_GROUP_SIZE,
                                     sizeof most, &most, NULL);
    k->group_size = GE_MAX(GE_MIN(GE_MIN(wanted, most), widest), 1);
    k->groups = (items + k->group_size - 1) / k->group_size;
}

static cl_int bind_kernel(launcher *self, ge_file *file, kernel *bound) {
    const ge_cl_api *cl = self->cl;
    cl_int error;
    cl_handle built = self->programs[ge_take_number(file)].handle;
    bound->handle = cl->CreateKernel(built, ge_take_text(file), &error);
    if (error) return error;
    size_t items = ge_take_number(file), wanted = ge_take_number(file);
    bound->work = ge_take_number(file);
    bound->layer = ge_take_number(file);
    for (int64_t i = 0, count = ge_take_number(file); i < count && !error; i++) {
        cl_handle buffer = self->buffers[ge_take_number(file)];
        error = set_argument(self, bound, i, buffer, ge_take_number(file));
    }
    if (!error) divide_into_groups(self, bound, items, wanted);
    return error;
}

static cl_int launch(launcher *self, cl_handle queue, const kernel *k, size_t first_group,
                     size_t groups, cl_handle *event) {
    size_t offset = first_group * k->group_size, size = groups * k->group_size;
    return self->cl->EnqueueNDRangeKernel(queue, k->handle, 1, offset ? &offset : NULL, &size,
                                          &k->group_size, 0, NULL, event);
}

/* Each is launched on work-items beyond its last, so that a lazy driver compiles or fails now. */
static ge_status bind_kernels(launcher *self, ge_file *file) {
    int64_t count = ge_take_number(file);
    if (!(self->kernels = calloc(count + 1, sizeof *self->kernels))) return ge_no_memory();
    cl_int error = 0;
    while (self->kernel_count < count && !error) {
        kernel *next = &self->kernels[self->kernel_count++];
        error = bind_kernel(self, file, next);
        if (!error) error = launch(self, self->queue, next, next->groups, 1, NULL);
    }
    return ge_cl_check(self->device, error ? error : self->cl->Finish(self->queue),
                       "launch kernels");
}

/* The most operations between two flushes, for the device that is really here. */
static int64_t job_work(launcher *self, ge_file *file) {
    const ge_device *device = &self->device->described;
    int64_t gpu_work = ge_take_number(file), cpu_work = ge_take_number(file);
    int64_t work = device->is_gpu ? gpu_work : cpu_work, most_cores = ge_take_number(file);
    int64_t cores = ge_cl_number(self->cl, self->device, CL_DEVICE_MAX_COMPUTE_UNITS);
    for (int64_t left = ge_take_number(file); left > 0; left--) {
        bool is_named = strcasestr(device->name, ge_take_text(file));
        int64_t scaled = ge_take_number(file) * GE_MIN(cores, most_cores);
        if (is_named) work = GE_MAX(work, scaled);
    }
    return work;
}

static ge_status create(ge_model *model, const ge_settings *settings) {
    const ge_cl_library *library;
    const ge_cl_device *device;
    GE_TRY(ge_cl_load(&library));
    GE_TRY(ge_cl_choose(library, settings->device, &device));
    launcher *self = model->state = calloc(1, sizeof *self);
    if (!self) return ge_no_memory();
    const ge_cl_api *cl = self->cl = &library->api;
    ge_file *file = &model->file;
    cl_int error;
    if (settings->cache_folder && !(self->cache_folder = strdup(settings->cache_folder)))
        return ge_no_memory();
    self->device = device;
    model->device = device->described;
    self->compiler = (ge_cl_compiler){cl, device, NULL, ge_take_text(file), self->cache_folder};
    self->job_work = job_work(self, file);
    self->batch_launches = ge_take_number(file);
    int64_t batch_work = ge_take_number(file);
    self->batch_work = GE_MAX(batch_work, self->job_work);
    self->layer_count = ge_take_number(file);
    self->has_timestamps =
        ge_take_number(file) && ge_cl_number(cl, device, CL_DEVICE_PROFILING_TIMER_RESOLUTION);
    self->compiler.context = cl->CreateContext(NULL, 1, &device->handle, NULL, NULL, &error);
    if (!error)
        self->queue = cl->CreateCommandQueue(self->compiler.context, device->handle, 0, &error);
    GE_TRY(ge_cl_check(device, error, "start"));
    if (!(self->fitters = calloc(model->picture_count + 1, sizeof *self->fitters)))
        return ge_no_memory();
    GE_TRY(make_buffers(self, model));
    GE_TRY(build_programs(self, file));
    GE_TRY(bind_kernels(self, file));
    for (program *p = self->programs; p < self->programs + self->program_count; p++)
        if (!p->was_cached) ge_cl_store(&self->compiler, p->source, p->handle);
    return GE_OK;
}

static void replace_event(launcher *self, cl_handle *kept, cl_handle event) {
    if (*kept) self->cl->ReleaseEvent(*kept);
    *kept = event;
}

/* Queues a kernel in slices that no watchdog minds, and stays at most two batches ahead.
 * `span`, if it is given, gets the events of the first slice and of any later, last one. */
static cl_int enqueue(launcher *self, backlog *queued, const kernel *k, cl_handle span[2]) {
    const ge_cl_api *cl = self->cl;
    size_t slices = GE_MAX((k->work + self->job_work - 1) / self->job_work, 1);
    size_t step = (k->groups + slices - 1) / slices;
    cl_int error = 0;
    for (size_t first = 0; first < k->groups && !error; first += step) {
        size_t groups = GE_MIN(step, k->groups - first);
        int64_t work = (double)k->work * groups / k->groups;
        if (queued->unflushed && queued->unflushed + work > self->job_work) {
            cl->Flush(queued->queue);
            queued->unflushed = 0;
        }
        queued->unflushed += work;
        queued->work += work;
        bool ends_batch =
            ++queued->launches >= self->batch_launches || queued->work >= self->batch_work;
        cl_handle event = NULL;
        error = launch(self, queued->queue, k, first, groups, span || ends_batch ? &event : NULL);
        if (span) replace_event(self, &span[first > 0], event);
        if (error || !ends_batch) continue;
        cl->Flush(queued->queue);
        queued->launches = queued->work = queued->unflushed = 0;
        if (span) continue;
        if (queued->previous_batch) error = cl->WaitForEvents(1, &queued->previous_batch);
        replace_event(self, &queued->previous_batch, event);
    }
    return error;
}

/* Runs some kernels, and leaves nothing running even if one fails. */
static cl_int run_kernels(launcher *self, cl_handle queue, const kernel *kernels, int64_t count,
                          cl_handle (*spans)[2]) {
    backlog queued = {.queue = queue};
    cl_int error = 0;
    for (int64_t i = 0; i < count && !error; i++)
        error = enqueue(self, &queued, &kernels[i], spans ? spans[i] : NULL);
    replace_event(self, &queued.previous_batch, NULL);
    cl_int finished = self->cl->Finish(queue);
    return error ? error : finished;
}

static int64_t stamp(launcher *self, cl_handle event, cl_uint which) {
    int64_t ns = 0;
    if (event) self->cl->GetEventProfilingInfo(event, which, sizeof ns, &ns, NULL);
    return ns;
}

/* By the device's clock, from the end of one layer to the end of the next. False if it has none. */
static bool time_by_stamps(launcher *self, double *layer_ms) {
    cl_handle(*spans)[2] = calloc(self->kernel_count + 1, sizeof *spans);
    if (!spans) return false;
    cl_handle queue = self->cl->CreateCommandQueue(self->compiler.context, self->device->handle,
                                                   CL_QUEUE_PROFILING_ENABLE, NULL);
    bool ran = queue && !run_kernels(self, queue, self->kernels, self->kernel_count, spans);
    int64_t began = stamp(self, spans[0][0], CL_PROFILING_COMMAND_START), reached = began;
    for (int64_t i = 0; i < self->kernel_count; i++) {
        int64_t ended = stamp(self, spans[i][spans[i][1] != NULL], CL_PROFILING_COMMAND_END);
        layer_ms[self->kernels[i].layer] += GE_MAX(ended - reached, 0) / 1e6;
        reached = GE_MAX(ended, reached);
        replace_event(self, &spans[i][0], NULL);
        replace_event(self, &spans[i][1], NULL);
    }
    if (queue) self->cl->ReleaseCommandQueue(queue);
    free(spans);
    return ran && reached > began;
}

/* The step after the layers is the wait that no kernel accounts for. */
static cl_int profile(launcher *self, double *step_ms) {
    cl_int error = self->cl->Finish(self->queue);
    int64_t began = ge_now_ns();
    for (int64_t i = 0; i < self->layer_count; i++) step_ms[i] = 0;
    if (self->has_timestamps && !time_by_stamps(self, step_ms)) {
        self->has_timestamps = false;
        return profile(self, step_ms);
    }
    for (int64_t i = 0; !self->has_timestamps && i < self->kernel_count && !error; i++) {
        int64_t started = ge_now_ns();
        error = run_kernels(self, self->queue, &self->kernels[i], 1, NULL);
        step_ms[self->kernels[i].layer] += (ge_now_ns() - started) / 1e6;
    }
    double waited = (ge_now_ns() - began) / 1e6;
    for (int64_t i = 0; i < self->layer_count; i++) waited -= step_ms[i];
    step_ms[self->layer_count] = GE_MAX(waited, 0);
    return error;
}

static ge_status compute(ge_model *model, double *step_ms) {
    launcher *self = model->state;
    cl_int error = step_ms ? profile(self, step_ms)
                           : run_kernels(self, self->queue, self->kernels, self->kernel_count, NULL);
    return ge_cl_check(self->device, error, "run kernels");
}

static ge_status compute_part(ge_model *model, int64_t first_layer, int64_t end_layer) {
    launcher *self = model->state;
    int64_t first = 0, end = 0;
    for (int64_t i = 0; i < self->kernel_count; i++) {
        first += self->kernels[i].layer < first_layer;
        end += self->kernels[i].layer < end_layer;
    }
    cl_int error = run_kernels(self, self->queue, self->kernels + first, end - first, NULL);
    return ge_cl_check(self->device, error, "run kernels");
}

/* Maps a place, and copies `from` into it or else it into `to`. */
static ge_status transfer(launcher *self, const ge_place *place, const void *from, void *to) {
    cl_handle buffer = self->buffers[place->buffer];
    size_t size = (place->rows - 1) * place->pitch + place->row_bytes;
    cl_bits access = from ? CL_MAP_WRITE_INVALIDATE_REGION : CL_MAP_READ;
    cl_int error;
    void *rows = self->cl->EnqueueMapBuffer(self->queue, buffer, true, access, place->offset, size,
                                            0, NULL, NULL, &error);
    if (!error) {
        if (from) ge_scatter(place, rows, from);
        else ge_gather(place, rows, to);
        error = self->cl->EnqueueUnmapMemObject(self->queue, buffer, rows, 0, NULL, NULL);
    }
    return ge_cl_check(self->device, error, "move a tensor");
}

static ge_status write_input(ge_model *model, const ge_place *place, const void *values) {
    return transfer(model->state, place, values, NULL);
}

static cl_int launch_fitter(launcher *self, kernel *k, const int64_t *block, const ge_frame *frame,
                            const ge_place *place) {
    const ge_cl_api *cl = self->cl;
    cl_handle context = self->compiler.context, words = NULL;
    cl_int error;
    cl_handle data = cl->CreateBuffer(context, CL_MEM_READ_ONLY | CL_MEM_USE_HOST_PTR, frame->bytes,
                                      (void *)frame->data, &error);
    if (!error)
        words = cl->CreateBuffer(context, CL_MEM_READ_ONLY | CL_MEM_COPY_HOST_PTR,
                                 block[GE_WORD_SHARED_BYTES], (void *)block, &error);
    cl_handle buffers[] = {self->buffers[place->buffer], data, words};
    for (size_t i = 0; i < GE_COUNT(buffers) && !error; i++)
        error = set_argument(self, k, i, buffers[i], 0);
    k->work = GE_TAP_WORK * block[GE_WORD_COLUMNS] * block[GE_WORD_ROWS] *
              block[GE_WORD_COLUMN_TAPS] * block[GE_WORD_ROW_TAPS];
    if (!error) error = run_kernels(self, self->queue, k, 1, NULL);
    if (data) cl->ReleaseMemObject(data);
    if (words) cl->ReleaseMemObject(words);
    return error;
}

/* A program that never gives a frame does not wait for this kernel to be built. */
static ge_status fit(ge_model *model, ge_picture *picture, const ge_frame *frame,
                     const ge_place *place) {
    launcher *self = model->state;
    kernel *k = &self->fitters[picture - model->pictures];
    program built = {picture->kernel_source, NULL, true};
    ge_status status = GE_OK;
    cl_int error = 0;
    if (!k->handle) {
        status = ge_cl_build(&self->compiler, built.source, &built.handle, &built.was_cached);
        if (status == GE_OK) k->handle = self->cl->CreateKernel(built.handle, GE_FRAME_KERNEL, &error);
        if (k->handle) divide_into_groups(self, k, picture->kernel_items, GE_FRAME_GROUP);
    }
    picture->block[GE_WORD_INPUT] = place->offset;
    if (k->handle) error = launch_fitter(self, k, picture->block, frame, place);
    if (k->handle && !error && !built.was_cached)
        ge_cl_store(&self->compiler, built.source, built.handle);
    if (built.handle) self->cl->ReleaseProgram(built.handle);
    return status == GE_OK ? ge_cl_check(self->device, error, "fit a frame") : status;
}

static ge_status read_output(ge_model *model, const ge_place *place, void *values) {
    return transfer(model->state, place, NULL, values);
}

static void destroy(ge_model *model) {
    launcher *self = model->state;
    const ge_cl_api *cl = self->cl;
    if (self->queue) cl->Finish(self->queue);
    for (int64_t i = 0; i < self->kernel_count; i++)
        if (self->kernels[i].handle) cl->ReleaseKernel(self->kernels[i].handle);
    for (size_t i = 0; self->fitters && i < model->picture_count; i++)
        if (self->fitters[i].handle) cl->ReleaseKernel(self->fitters[i].handle);
    for (int64_t i = 0; i < self->program_count; i++)
        if (self->programs[i].handle) cl->ReleaseProgram(self->programs[i].handle);
    for (int64_t i = 0; i < self->buffer_count; i++) cl->ReleaseMemObject(self->buffers[i]);
    if (self->queue) cl->ReleaseCommandQueue(self->queue);
    if (self->compiler.context) cl->ReleaseContext(self->compiler.context);
    free(self->kernels);
    free(self->fitters);
    free(self->cache_folder);
    free(self->programs);
    free(self->buffers);
    free(self);
}

const ge_target ge_opencl = {create, write_input, fit, compute, compute_part, read_output, destroy};
