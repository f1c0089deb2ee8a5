/* The public functions. graph_examples/backends/native/model_file.py writes what they read. */
#include "model.h"

#include <stdlib.h>
#include <string.h>

#include "cores.h"

/* This comes before any kernel, as an instruction that is missing would kill the process. */
static ge_status check_features(ge_file *file) {
    const char *machine = ge_take_text(file);
    for (int64_t count = ge_take_number(file); count; count--) {
        const char *feature = ge_take_text(file);
        if (!ge_has_feature(feature))
            return ge_fail(GE_UNAVAILABLE,
                           "This bundle is compiled for %s, and this processor "
                           "lacks %s. Bundle the model again, with --machine naming this one.",
                           machine, feature);
    }
    return GE_OK;
}

static void take_operand(ge_file *file, ge_operand *operand) {
    ge_tensor *tensor = &operand->tensor;
    size_t size;
    tensor->name = ge_take_text(file);
    tensor->type = ge_take_text(file);
    tensor->kind = *ge_take_text(file);
    tensor->element_bytes = ge_take_number(file);
    tensor->shape = ge_take_bytes(file, &size);
    tensor->rank = size / sizeof *tensor->shape;
    tensor->elements = ge_take_number(file);
    tensor->bytes = tensor->elements * tensor->element_bytes;
    tensor->scale = ge_take_real(file);
    tensor->zero_point = ge_take_number(file);
    operand->place = ge_take_bytes(file, &size);
    if (!size) operand->place = NULL;
    operand->input = ge_take_number(file);
    operand->constant = ge_take_bytes(file, NULL);
}

static ge_status take_guards(ge_model *model) {
    model->guard_count = ge_take_number(&model->file);
    model->guards = calloc(model->guard_count + 1, sizeof *model->guards);
    if (!model->guards) return ge_no_memory();
    for (ge_guard *guard = model->guards; guard < model->guards + model->guard_count; guard++) {
        size_t size;
        guard->operand = ge_take_number(&model->file);
        guard->bounds = ge_take_bytes(&model->file, &size);
        guard->pair_count = size / (2 * sizeof *guard->bounds);
        guard->complaint = ge_take_text(&model->file);
    }
    return GE_OK;
}

static void start_state(ge_model *model) {
    const ge_operand *state = model->inputs + model->input_count;
    for (size_t i = 0; i < model->carried_count; i++)
        memcpy(model->carried[i], state[i].constant, state[i].tensor.bytes);
}

static ge_status make_state(ge_model *model) {
    model->carried = calloc(model->carried_count + 1, sizeof *model->carried);
    if (!model->carried) return ge_no_memory();
    for (size_t i = 0; i < model->carried_count; i++)
        if (!(model->carried[i] = malloc(model->inputs[model->input_count + i].tensor.bytes)))
            return ge_no_memory();
    start_state(model);
    return GE_OK;
}

static void move_to_cores(ge_model *model) {
    cpu_set_t *before = &model->callers_cores;
    model->has_moved = model->is_confined && !sched_getaffinity(0, sizeof *before, before) &&
                       !CPU_EQUAL(before, &model->cores) &&
                       !sched_setaffinity(0, sizeof model->cores, &model->cores);
}

void ge_enter(ge_model *model) {
    pthread_mutex_lock(&model->running);
    move_to_cores(model);
}

void ge_leave(ge_model *model) {
    if (model->has_moved) sched_setaffinity(0, sizeof model->cores, &model->callers_cores);
    pthread_mutex_unlock(&model->running);
}

void ge_confine(ge_model *model, const cpu_set_t *cores) {
    model->is_confined = true;
    model->cores = *cores;
    move_to_cores(model);
}

static ge_status open_data(ge_file *file, const char *folder, const char *name, ge_buffer content) {
    return folder ? ge_open(file, folder, name) : ge_open_buffer(file, content, name);
}

/* The threads that a target starts here inherit the model's cores. */
static ge_status load(ge_model *model, const char *model_name, const char *weights_name,
                      ge_settings settings) {
    ge_file *file = &model->file;
    const char *folder = settings.folder;
    if (settings.cores) {
        cpu_set_t chosen;
        GE_TRY(ge_choose_cores(settings.cores, &chosen));
        ge_confine(model, &chosen);
        if (!settings.threads) settings.threads = CPU_COUNT(&chosen);
    }
    GE_TRY(open_data(file, folder, model_name, settings.model));
    if ((uint64_t)ge_take_number(file) != GE_RUNTIME_ID)
        return ge_fail(GE_BAD_FILE,
                       "%s%smodel.bin is from another version of graph_examples than "
                       "this program's library. Make all its bundles with one version.",
                       folder ? folder : "", folder ? "/" : "");
    if ((uint64_t)ge_take_number(file) != model->network->code_id)
        return ge_foreign_file(folder, model_name);
    GE_TRY(check_features(file));
    GE_TRY(open_data(&model->weights, folder, weights_name, settings.weights));
    if ((uint64_t)ge_take_number(file) != model->weights.header->checksum)
        return ge_foreign_file(folder, weights_name);
    int bundled_threads = ge_take_number(file);
    if (!settings.threads) settings.threads = bundled_threads;
    model->step_count = ge_take_number(file);
    model->input_count = ge_take_number(file);
    model->output_count = ge_take_number(file);
    model->carried_count = ge_take_number(file);
    model->hidden_count = ge_take_number(file);
    size_t taken = model->input_count + model->carried_count;
    size_t count = taken + model->output_count + model->carried_count + model->hidden_count;
    if (!(model->inputs = calloc(count, sizeof *model->inputs))) return ge_no_memory();
    model->outputs = model->inputs + taken;
    for (size_t i = 0; i < count; i++) take_operand(file, &model->inputs[i]);
    GE_TRY(take_guards(model));
    if (ge_take_number(file)) {
        GE_TRY(ge_take_pictures(model));
        GE_TRY(ge_take_answers(model));
    }
    GE_TRY(make_state(model));
    return model->network->target->create(model, &settings);
}

ge_status ge_create(const ge_network *network, const char *folder, const ge_options *options,
                    ge_model **result) {
    ge_options given = options ? *options : (ge_options){0};
    ge_settings settings = {.folder = folder, .threads = given.threads, .device = given.device};
    settings.cache_folder = given.cache_folder;
    return ge_load(network, &settings, result);
}

ge_status ge_load(const ge_network *network, const ge_settings *settings, ge_model **result) {
    return ge_load_named(network, "model.bin", "weights.bin", settings, result);
}

ge_status ge_load_named(const ge_network *network, const char *model_name, const char *weights_name,
                        const ge_settings *settings, ge_model **result) {
    if (result) *result = NULL;
    if (!network || !settings || !result)
        return ge_fail(GE_BAD_ARGUMENT, "The network, the settings or the model's place is NULL.");
    if (!!settings->model.data + !!settings->weights.data != (settings->folder ? 0 : 2))
        return ge_fail(GE_BAD_ARGUMENT, "Give either `folder`, or both `model` and `weights`.");
    if (settings->threads < 0 || settings->threads > GE_MAX_THREADS)
        return ge_fail(GE_BAD_ARGUMENT, "`threads` must be from 0 to %d.", GE_MAX_THREADS);
    ge_model *model = calloc(1, sizeof *model);
    if (!model) return ge_no_memory();
    model->network = network;
    pthread_mutex_init(&model->running, NULL);
    ge_enter(model);
    ge_status status = load(model, model_name, weights_name, *settings);
    ge_leave(model);
    if (status == GE_OK) *result = model;
    else ge_destroy(model);
    return status;
}

size_t ge_input_count(const ge_model *model) { return model->input_count; }
size_t ge_output_count(const ge_model *model) { return model->output_count; }

const ge_tensor *ge_input(const ge_model *model, size_t index) {
    return index < model->input_count ? &model->inputs[index].tensor : NULL;
}

const ge_tensor *ge_output(const ge_model *model, size_t index) {
    return index < model->output_count ? &model->outputs[index].tensor : NULL;
}

static ge_status check_range(const ge_guard *guard, const ge_tensor *tensor, const char *values) {
    int spare_bits = 64 - 8 * tensor->element_bytes;
    for (size_t i = 0; i < tensor->elements; i++) {
        uint64_t bits = 0;
        memcpy(&bits, values + i * tensor->element_bytes, tensor->element_bytes);
        int64_t value = bits;
        if (tensor->kind == 'i') value = (int64_t)(bits << spare_bits) >> spare_bits;
        const int64_t *pair = guard->bounds + 2 * (i % guard->pair_count);
        if (value < pair[0] || value > pair[1])
            return ge_fail(GE_BAD_ARGUMENT, "%s The value is %ld.", guard->complaint, value);
    }
    return GE_OK;
}

static ge_status check_guards(const ge_model *model, const ge_operand *operand,
                              const void *values) {
    for (ge_guard *guard = model->guards; guard < model->guards + model->guard_count; guard++)
        if (guard->operand == operand - model->inputs)
            GE_TRY(check_range(guard, &operand->tensor, values));
    return GE_OK;
}

static ge_status fetch(ge_model *model, const ge_operand *operand, const void *const *inputs,
                       void *to) {
    if (operand->place) GE_TRY(model->network->target->read(model, operand->place, to));
    else if (operand->tensor.bytes)
        memmove(to, operand->input < 0 ? operand->constant : inputs[operand->input],
                operand->tensor.bytes);
    return check_guards(model, operand, to);
}

static ge_status check_hidden(ge_model *model, const ge_operand *operand,
                              const void *const *inputs) {
    void *values = malloc(operand->tensor.bytes + 1);
    ge_status status = values ? fetch(model, operand, inputs, values) : ge_no_memory();
    free(values);
    return status;
}

ge_status ge_write_inputs(ge_model *model, const void *const *inputs) {
    const ge_target *target = model->network->target;
    for (size_t i = 0, given = model->input_count; i < given + model->carried_count; i++) {
        const void *values = i < given ? inputs[i] : model->carried[i - given];
        if (!values) continue;
        GE_TRY(check_guards(model, &model->inputs[i], values));
        if (model->inputs[i].place) GE_TRY(target->write(model, model->inputs[i].place, values));
    }
    return GE_OK;
}

ge_status ge_run_entered(ge_model *model, const void *const *inputs, void *const *outputs,
                         double *step_ms) {
    const ge_target *target = model->network->target;
    int64_t started = ge_now_ns();
    GE_TRY(ge_write_inputs(model, inputs));
    int64_t written = ge_now_ns();
    GE_TRY(target->compute(model, step_ms ? step_ms + 1 : NULL));
    int64_t computed = ge_now_ns();
    for (size_t i = 0; i < model->output_count; i++)
        GE_TRY(fetch(model, &model->outputs[i], inputs, outputs[i]));
    const ge_operand *next_state = model->outputs + model->output_count;
    for (size_t i = 0; i < model->hidden_count; i++)
        GE_TRY(check_hidden(model, &next_state[model->carried_count + i], inputs));
    for (size_t i = 0; i < model->carried_count; i++)
        GE_TRY(fetch(model, &next_state[i], inputs, model->carried[i]));
    if (step_ms) {
        step_ms[0] = (written - started) / 1e6;
        step_ms[model->step_count - 1] = (ge_now_ns() - computed) / 1e6;
    }
    return GE_OK;
}

static bool has_buffers(const ge_operand *operands, size_t count, const void *const *buffers) {
    for (size_t i = 0; i < count; i++)
        if (!buffers || (operands[i].tensor.bytes && !buffers[i])) return false;
    return true;
}

ge_status ge_profile(ge_model *model, const void *const *inputs, void *const *outputs,
                     double *step_ms) {
    if (!model || !has_buffers(model->inputs, model->input_count, inputs) ||
        !has_buffers(model->outputs, model->output_count, (const void *const *)outputs))
        return ge_fail(GE_BAD_ARGUMENT, "ge_run needs a model, and a buffer for each tensor.");
    ge_enter(model);
    ge_status status = ge_run_entered(model, inputs, outputs, step_ms);
    ge_leave(model);
    return status;
}

ge_status ge_run(ge_model *model, const void *const *inputs, void *const *outputs) {
    return ge_profile(model, inputs, outputs, NULL);
}

void ge_reset(ge_model *model) {
    if (!model) return;
    pthread_mutex_lock(&model->running);
    start_state(model);
    pthread_mutex_unlock(&model->running);
}

void ge_destroy(ge_model *model) {
    if (!model) return;
    if (model->state) model->network->target->destroy(model);
    ge_close(&model->weights);
    ge_close(&model->file);
    pthread_mutex_destroy(&model->running);
    for (size_t i = 0; model->carried && i < model->carried_count; i++) free(model->carried[i]);
    free(model->carried);
    ge_free_pictures(model);
    ge_free_answers(&model->answers);
    free(model->guards);
    free(model->inputs);
    free(model);
}

void ge_scatter(const ge_place *place, void *rows, const void *values) {
    for (int64_t row = 0; row < place->rows; row++)
        memcpy((char *)rows + row * place->pitch, (const char *)values + row * place->row_bytes,
               place->row_bytes);
}

void ge_gather(const ge_place *place, const void *rows, void *values) {
    for (int64_t row = 0; row < place->rows; row++)
        memcpy((char *)values + row * place->row_bytes, (const char *)rows + row * place->pitch,
               place->row_bytes);
}
