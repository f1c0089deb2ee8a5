/* Matches the rows that a TopK or a detector keeps as a set, as graph_examples/check/rows.py does.
 */
#include <math.h>
#include <string.h>

#include "run.h"

typedef struct {
    const ge_model *model;
    const expectation *expected;
    void *const *actual;
    size_t rows, columns;
    const int64_t *outputs; /* The output that holds each column. */
    const int64_t *places;  /* Where each column of each row lies in its output. */
    const int64_t *steady;  /* A row that is not may give way to any between `low` and `high`. */
    const double *low, *high;
} row_set;

static double cell(const row_set *set, size_t row, size_t column) {
    size_t output = set->outputs[column], place = set->places[row * set->columns + column];
    return value_at(ge_output(set->model, output), set->actual[output], place);
}

static bool is_near(const row_set *set, size_t wanted, size_t row) {
    for (size_t column = 0; column < set->columns; column++) {
        size_t output = set->outputs[column], place = set->places[wanted * set->columns + column];
        const expectation *expected = &set->expected[output];
        double ours = cell(set, row, column);
        double theirs = value_at(ge_output(set->model, output), expected->values, place);
        if (ours != theirs && !(fabs(ours - theirs) <= expected->allowed[place])) return false;
    }
    return true;
}

static bool is_excused(const row_set *set, size_t wanted, size_t row) {
    for (size_t column = 0; column < set->columns; column++) {
        double value = cell(set, row, column);
        if (!(set->low[column] <= value && value <= set->high[column])) return false;
    }
    return !set->steady[wanted];
}

/* Puts a row of the run where another is expected, or the expected one itself. */
static void put(const row_set *set, size_t wanted, size_t row, bool excused, void **into) {
    for (size_t column = 0; column < set->columns; column++) {
        size_t output = set->outputs[column], bytes = ge_output(set->model, output)->element_bytes;
        size_t to = set->places[wanted * set->columns + column];
        size_t from = excused ? to : (size_t)set->places[row * set->columns + column];
        const char *source = excused ? set->expected[output].values : set->actual[output];
        memcpy((char *)into[output] + to * bytes, source + from * bytes, bytes);
    }
}

static void line_up(const row_set *set, void **into) {
    bool *filled = allocate(set->rows), *taken = allocate(set->rows);
    for (size_t row = 0; row < set->rows; row++) filled[row] = taken[row] = is_near(set, row, row);
    for (size_t wanted = 0; wanted < set->rows; wanted++)
        for (size_t row = 0; row < set->rows && !filled[wanted]; row++)
            if (!taken[row] && is_near(set, wanted, row)) {
                put(set, wanted, row, false, into);
                filled[wanted] = taken[row] = true;
            }
    for (size_t wanted = 0, row = 0; wanted < set->rows; wanted++) {
        if (filled[wanted]) continue;
        while (taken[row]) row++;
        put(set, wanted, row, is_excused(set, wanted, row), into);
        taken[row] = true;
    }
}

void **lined_up(const ge_model *model, const golden *known, void *const *outputs) {
    void **copies = allocate(model->output_count * sizeof *copies);
    for (size_t i = 0; i < model->output_count; i++) {
        size_t bytes = ge_output(model, i)->bytes;
        copies[i] = memcpy(allocate(bytes), outputs[i], bytes);
    }
    ge_file file = *known->row_sets;
    for (int64_t count = ge_take_number(&file); count > 0; count--) {
        row_set set = {.model = model, .expected = known->outputs, .actual = outputs};
        set.rows = ge_take_number(&file);
        set.columns = ge_take_number(&file);
        set.outputs = ge_take_bytes(&file, NULL);
        set.places = ge_take_bytes(&file, NULL);
        set.steady = ge_take_bytes(&file, NULL);
        set.low = ge_take_bytes(&file, NULL);
        set.high = ge_take_bytes(&file, NULL);
        line_up(&set, copies);
    }
    return copies;
}
