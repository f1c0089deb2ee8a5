/* Reads golden.bin, which graph_examples/bundle/golden_file.py writes, and compares with it. */
#include <math.h>

#include "run.h"

static expectation *take_expectations(ge_file *file, size_t count) {
    expectation *all = allocate(count * sizeof *all);
    for (expectation *next = all; next < all + count; next++) {
        next->values = ge_take_bytes(file, NULL);
        next->allowed = ge_take_bytes(file, NULL);
        next->tie_count = ge_take_number(file);
        next->ties = ge_take_bytes(file, NULL);
        next->rule = ge_take_text(file);
    }
    return all;
}

ge_status read_golden(golden *known, const ge_model *model, const char *folder) {
    ge_file *file = allocate(sizeof *file);
    GE_TRY(ge_open(file, folder, "golden.bin"));
    if ((uint64_t)ge_take_number(file) != model->file.header->checksum)
        return ge_foreign_file(folder, "golden.bin");
    known->target = ge_take_text(file);
    known->banner = ge_take_text(file);
    known->identity = ge_take_text(file);
    known->is_narrow = ge_take_number(file);
    known->distinct_rows = ge_take_number(file);
    picture_output *picture = &known->picture;
    if ((picture->channels = ge_take_number(file))) {
        picture->height = ge_take_number(file);
        picture->width = ge_take_number(file);
        picture->rows = ge_take_number(file);
        picture->is_nhwc = ge_take_number(file);
        picture->is_bgr = ge_take_number(file);
        picture->black = ge_take_real(file);
        picture->white = ge_take_real(file);
    }
    known->inputs = allocate(model->input_count * sizeof *known->inputs);
    for (size_t i = 0; i < model->input_count; i++) known->inputs[i] = ge_take_bytes(file, NULL);
    known->outputs = take_expectations(file, model->output_count);
    if ((known->later_run = ge_take_number(file)))
        known->later = take_expectations(file, model->output_count + model->carried_count);
    known->weak = ge_take_text(file);
    known->steps = allocate(model->step_count * sizeof *known->steps);
    for (profile_step *next = known->steps; next < known->steps + model->step_count; next++) {
        next->name = ge_take_text(file);
        next->kind = ge_take_text(file);
        next->kernel = ge_take_text(file);
        next->flops = ge_take_number(file);
        next->bytes_moved = ge_take_number(file);
    }
    take_frame_trial(file, known);
    known->trials = ge_take_bytes(file, NULL);
    known->row_sets = file;
    return GE_OK;
}

/* NaN is the worst of errors. */
static bool is_worse(double error, double than) { return !isnan(than) && !(error <= than); }

static int top_class_agrees(const ge_tensor *tensor, const void *ours, const void *theirs) {
    size_t classes = tensor->rank ? tensor->shape[tensor->rank > 1] : 1;
    size_t rows = tensor->rank > 1 ? tensor->shape[0] : 1;
    if (classes < 2 || !rows || rows * classes != tensor->elements) return -1;
    for (size_t first = 0; first < tensor->elements; first += classes) {
        size_t chosen = first, best = first;
        for (size_t i = first; i < first + classes; i++) {
            if (isnan(value_at(tensor, ours, i))) return false;
            if (value_at(tensor, ours, i) > value_at(tensor, ours, chosen)) chosen = i;
            if (value_at(tensor, theirs, i) > value_at(tensor, theirs, best)) best = i;
        }
        if (value_at(tensor, theirs, chosen) != value_at(tensor, theirs, best)) return false;
    }
    return true;
}

match compare(const ge_tensor *tensor, const void *values, const expectation *expected) {
    match result = {.count = tensor->elements};
    double distance = 0, length = 0;
    const int64_t *tie = expected->ties, *end = tie + 2 * expected->tie_count;
    for (size_t i = 0; i < tensor->elements; i++) {
        double ours = value_at(tensor, values, i), theirs = value_at(tensor, expected->values, i);
        for (; tie < end && (size_t)tie[0] == i; tie += 2) ours = ours == tie[1] ? theirs : ours;
        double error = ours == theirs ? 0 : fabs(ours - theirs), size = theirs - tensor->zero_point;
        result.matches += error <= expected->allowed[i];
        if (is_worse(error, result.largest_error)) result.largest_error = error, result.worst = i;
        distance += error * error;
        length += isfinite(size) ? size * size : 0;
    }
    result.relative_l2 = distance == 0 ? 0 : sqrt(distance) / sqrt(length);
    result.passed = result.matches == result.count;
    result.top_class_agrees = top_class_agrees(tensor, values, expected->values);
    return result;
}

/* Rounded down to two decimals, so that 100 means every element. */
static double percent(const match *result) {
    return result->count ? result->matches * 10000 / result->count / 100.0 : 100;
}

static const char *index_text(const ge_tensor *tensor, size_t index) {
    char *text = allocate(24 * tensor->rank + 4), *next = text + sprintf(text, "[");
    size_t stride = tensor->elements;
    for (size_t axis = 0; axis < tensor->rank && tensor->elements; axis++) {
        stride /= tensor->shape[axis];
        next += sprintf(next, axis ? ", %zu" : "%zu", index / stride % tensor->shape[axis]);
    }
    sprintf(next, tensor->rank ? "]" : "0]");
    return text;
}

void print_matches(const ge_model *model, const golden *known, const match *matches) {
    static const char *const TOP[] = {"", "; the top class differs", "; the top class agrees"};
    const char *suffix = "matches with the provided output[golden.bin].";
    for (size_t i = 0; i < model->output_count; i++) {
        const ge_tensor *tensor = ge_output(model, i);
        const match *result = &matches[i];
        if (model->output_count > 1) printf("Output %zu '%s':\n", i, printable(tensor->name));
        printf("Results: %g %% %s\n", percent(result), suffix);
        printf("         %zu out of %zu %s\n", result->matches, result->count, suffix);
        printf("         Relative L2 error %.3g; largest error %.3g at %s%s.\n",
               result->relative_l2, result->largest_error, index_text(tensor, result->worst),
               TOP[result->top_class_agrees + 1]);
        printf("         Tolerance: %s.\n", known->outputs[i].rule);
    }
    printf("\n");
}

static void json_figures(const match *result, const ge_tensor *tensor) {
    static const char *const TOP[] = {"null", "false", "true"};
    json_number("percent", percent(result));
    json_number("matches", result->matches);
    json_number("count", result->count);
    json_number("max_abs_error", result->largest_error);
    json_literal("where", index_text(tensor, result->worst));
    json_number("relative_l2", result->relative_l2);
    json_literal("top_class_agrees", TOP[result->top_class_agrees + 1]);
    json_truth("passed", result->passed);
}

/* The elements of all the outputs, with the worst errors of any, and then each output. */
void json_matches(const ge_model *model, const golden *known, const match *matches) {
    match all = matches[0];
    size_t worst = 0;
    for (size_t i = 1; i < model->output_count; i++) {
        all.matches += matches[i].matches;
        all.count += matches[i].count;
        all.passed &= matches[i].passed;
        if (is_worse(matches[i].largest_error, matches[worst].largest_error)) worst = i;
        if (is_worse(matches[i].relative_l2, all.relative_l2))
            all.relative_l2 = matches[i].relative_l2;
    }
    all.largest_error = matches[worst].largest_error;
    all.worst = matches[worst].worst;
    json_open("match", '{');
    json_figures(&all, ge_output(model, worst));
    if (*known->weak) json_text("weak", known->weak);
    else json_literal("weak", "null");
    json_open("outputs", '[');
    for (size_t i = 0; i < model->output_count; i++) {
        json_open(NULL, '{');
        json_figures(&matches[i], ge_output(model, i));
        json_close('}');
    }
    json_close(']');
    json_close('}');
}
