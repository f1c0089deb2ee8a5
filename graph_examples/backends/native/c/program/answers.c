/* Shows the outputs: a classifier's best classes, or else each tensor's range. */
#include <math.h>

#include "run.h"

enum { TOP = 5 };

typedef struct {
    size_t id;
    double score, real_score;
    const char *label;
} prediction;

/* Lists a row's best classes, and counts them. A tie goes to the lower id, and NaN comes last. */
static size_t best_classes(const ge_tensor *tensor, const golden *known, const void *scores,
                           size_t row, prediction best[TOP + 1]) {
    size_t count = 0;
    for (size_t id = 0; id < known->classes; id++) {
        double score = value_at(tensor, scores, row * known->classes + id);
        size_t rank = count;
        for (; rank && !isnan(score) && !(best[rank - 1].score >= score); rank--)
            best[rank] = best[rank - 1];
        best[rank] = (prediction){id, score, (float)(score - tensor->zero_point) * tensor->scale,
                                  known->label_count ? known->labels[id] : ""};
        count += count < TOP;
    }
    return count;
}

static void print_classes(const ge_tensor *tensor, const prediction *best, size_t count) {
    printf("---------- Top %zu predictions ----------\n\n", count);
    for (const prediction *one = best; one < best + count; one++)
        printf("%.*f - [id = %zu]%s%s\n", tensor->kind == 'f' ? 4 : 0, one->score, one->id,
               *one->label ? ", " : "", printable(one->label));
    for (size_t i = 0; i < count && tensor->scale; i++)
        printf("%s%.0f = %.4f%s", i ? ", " : "Real scores : ", best[i].score, best[i].real_score,
               i + 1 == count ? "\n" : "");
    printf("\n");
}

static void print_range(const ge_tensor *tensor, const void *values) {
    double least = INFINITY, most = -INFINITY, sum = 0;
    for (size_t i = 0; i < tensor->elements; i++) {
        double value = value_at(tensor, values, i);
        least = fmin(least, value), most = fmax(most, value), sum += value;
    }
    printf("Output '%s' : %s %s", printable(tensor->name), tensor->type,
           shape_text(tensor->shape, tensor->rank));
    if (tensor->elements)
        printf(", min %.4g, mean %.4g, max %.4g", least, sum / tensor->elements, most);
    printf("\n");
}

void print_answers(const ge_model *model, const golden *known, void *const *outputs) {
    const ge_tensor *first = ge_output(model, 0);
    prediction best[TOP + 1];
    for (size_t row = 0; known->classes && row < known->rows_shown; row++) {
        if (known->rows_shown > 1) printf("Row : %zu\n", row);
        print_classes(first, best, best_classes(first, known, outputs[0], row, best));
    }
    if (known->classes) return;
    for (size_t i = 0; i < model->output_count; i++) print_range(ge_output(model, i), outputs[i]);
    printf("\n");
}

static void json_top(const ge_tensor *tensor, const golden *known, const void *scores, size_t row) {
    prediction best[TOP + 1];
    size_t count = best_classes(tensor, known, scores, row, best);
    json_open("top", '[');
    for (const prediction *one = best; one < best + count; one++) {
        json_open(NULL, '{');
        json_number("id", one->id);
        json_text("label", one->label);
        json_number("score", one->score);
        if (tensor->scale) json_number("real_score", one->real_score);
        json_close('}');
    }
    json_close(']');
}

void json_answers(const ge_model *model, const golden *known, void *const *outputs) {
    if (known->classes) json_top(ge_output(model, 0), known, outputs[0], 0);
    else json_literal("top", "null");
    if (!known->classes || known->rows_shown == 1) {
        json_literal("rows", "null");
        return;
    }
    json_open("rows", '[');
    for (size_t row = 0; row < known->rows_shown; row++) {
        json_open(NULL, '{');
        json_literal("image", "null");
        json_top(ge_output(model, 0), known, outputs[0], row);
        json_close('}');
    }
    json_close(']');
}
