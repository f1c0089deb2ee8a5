/* Time and memory of each phase of a run, and of each layer. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "machine.h"
#include "run.h"

static struct {
    const char *key, *title;
    bool happened;
    double ms, resident_mb, peak_mb;
} phases[PHASE_COUNT] = {
    {.key = "startup", .title = "Start-up"}, {.key = "load", .title = "Load"},
    {.key = "prepare", .title = "Prepare"},  {.key = "first_run", .title = "First run"},
    {.key = "warmup", .title = "Warm-up"},   {.key = "steady", .title = "Timed runs"},
};
static const char *const STATISTICS[] = {"min", "median", "mean", "p90", "p99", "max", "deviation"};
static int64_t origin_ns, phase_ns;

static double megabytes(long kilobytes) { return rint(kilobytes * 1024 / 1e5) / 10; }
static double peak_mb(void) { return megabytes(peak_kb()); }
static double wall_ms(void) { return (ge_now_ns() - origin_ns) / 1e6; }

static double other_ms(double wall) {
    for (int i = 0; i < PHASE_COUNT; i++) wall -= phases[i].ms;
    return wall;
}

void start_phase(void) {
    phase_ns = ge_now_ns();
    if (!origin_ns) origin_ns = phase_ns;
}

void end_phase(phase which) {
    phases[which].ms += (ge_now_ns() - phase_ns) / 1e6;
    phases[which].happened = true;
    phases[which].resident_mb = megabytes(resident_kb());
    phases[which].peak_mb = fmax(peak_mb(), phases[which].resident_mb);
}

static int rising(const void *a, const void *b) {
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

double quantile(const double *samples, size_t count, double share) {
    double *ordered = memcpy(allocate(count * sizeof *samples), samples, count * sizeof *samples);
    qsort(ordered, count, sizeof *ordered, rising);
    double position = share * (count - 1);
    size_t below = position, above = GE_MIN(below + 1, count - 1);
    double value = ordered[below] + (position - below) * (ordered[above] - ordered[below]);
    free(ordered);
    return value;
}

/* The figures that STATISTICS names: of the timed runs, or else of the first. */
static double *summarize(const double *samples, size_t count) {
    if (!count) samples = &phases[FIRST_RUN].ms, count = 1;
    double sum = 0, squares = 0;
    for (size_t i = 0; i < count; i++) sum += samples[i];
    double mean = sum / count;
    for (size_t i = 0; i < count; i++) squares += (samples[i] - mean) * (samples[i] - mean);
    double figures[] = {
        quantile(samples, count, 0),
        quantile(samples, count, 0.5),
        mean,
        quantile(samples, count, 0.9),
        quantile(samples, count, 0.99),
        quantile(samples, count, 1),
        count > 1 ? sqrt(squares / (count - 1)) : 0,
    };
    return memcpy(allocate(sizeof figures), figures, sizeof figures);
}

static int decimals(double ms) { return ms < 1 ? 3 : ms < 100 ? 2 : 1; }

static void print_figures(const char *title, const double *samples, size_t count) {
    double *figures = summarize(samples, count);
    printf("%s over %zu run(s), in ms:", title, count);
    for (size_t i = 0; i < GE_COUNT(STATISTICS); i++)
        printf("%s %s %.*f", i ? "," : "", STATISTICS[i], decimals(figures[i]), figures[i]);
    printf("\n\n");
}

static void json_figures(const double *samples, size_t count) {
    double *figures = summarize(samples, count);
    for (size_t i = 0; i < GE_COUNT(STATISTICS); i++) json_number(STATISTICS[i], figures[i]);
}

void print_phases(const double *samples, size_t count) {
    double wall = wall_ms(), other = other_ms(wall);
    printf("%-10s  %9s  %11s  %7s\n", "Phase", "ms", "Resident MB", "Peak MB");
    for (int i = 0; i < PHASE_COUNT; i++)
        if (phases[i].happened)
            printf("%-10s  %9.*f  %11.0f  %7.0f\n", phases[i].title, decimals(phases[i].ms),
                   phases[i].ms, phases[i].resident_mb, phases[i].peak_mb);
    printf("%-10s  %9.*f\n", "Other", decimals(other), other);
    printf("%-10s  %9.*f  %11s  %7.0f\n", "Wall clock", decimals(wall), wall, "", peak_mb());
    print_figures("Steady state", samples, count);
}

void print_frame_times(const double *samples, size_t count) {
    print_figures("From frame to answers", samples, count);
}

void json_frame_times(const double *samples, size_t count) {
    if (!samples) {
        json_literal("frame_ms", "null");
        return;
    }
    json_open("frame_ms", '{');
    json_figures(samples, count);
    json_close('}');
}

void json_phases(const double *samples, size_t count) {
    double wall = wall_ms();
    json_open("timing_ms", '{');
    for (int i = 0; i < PHASE_COUNT; i++) json_number(phases[i].key, phases[i].ms);
    json_number("other", other_ms(wall));
    json_number("wall", wall);
    json_figures(samples, count);
    json_close('}');
    json_open("samples_ms", '[');
    for (size_t i = 0; i < count; i++) json_number(NULL, samples[i]);
    json_close(']');
    json_open("memory_mb", '{');
    for (int i = 0; i < PHASE_COUNT; i++) {
        if (!phases[i].happened) continue;
        json_open(phases[i].key, '{');
        json_number("resident", phases[i].resident_mb);
        json_number("peak", phases[i].peak_mb);
        json_close('}');
    }
    json_close('}');
    json_number("peak_rss_mb", peak_mb());
}

static double gflops(double flops, double ms) { return flops && ms > 0 ? flops / ms / 1e6 : NAN; }

static void print_step(int width, const profile_step *step, const char *target, double ms,
                       double total_ms) {
    char rate[32] = "";
    if (gflops(step->flops, ms) > 0) snprintf(rate, sizeof rate, "%.1f", gflops(step->flops, ms));
    printf("%-*s  %-15s  %-6s  %9.3f  %5.1f  %7s%s%s\n", width, printable(step->name), step->kind,
           target, ms, total_ms > 0 ? 100 * ms / total_ms : 0, rate, *step->kernel ? "  " : "",
           step->kernel);
}

void print_profile(const golden *known, const double *step_ms, size_t count) {
    profile_step total = {"Total", "", "", 0, 0};
    double total_ms = 0;
    int width = 8;
    for (size_t i = 0; i < count; i++) {
        total_ms += step_ms[i];
        total.flops += known->steps[i].flops;
        width = GE_MAX(width, (int)strlen(known->steps[i].name));
    }
    printf("%-*s  %-15s  Target  %9s  %5s  GFLOP/s  Kernel\n", width, "Layer", "Kind", "ms", "%");
    for (size_t i = 0; i < count; i++)
        print_step(width, &known->steps[i], known->target, step_ms[i], total_ms);
    print_step(width, &total, "", total_ms, total_ms);
    printf("\n");
}

void json_profile(const golden *known, const double *step_ms, size_t count) {
    json_open("profile", '[');
    for (size_t i = 0; i < count; i++) {
        const profile_step *step = &known->steps[i];
        json_open(NULL, '{');
        json_text("name", step->name);
        json_text("kind", step->kind);
        json_text("target", known->target);
        json_text("kernel", step->kernel);
        json_number("milliseconds", step_ms[i]);
        json_number("flops", step->flops);
        json_number("bytes_moved", step->bytes_moved);
        json_number("gflops", gflops(step->flops, step_ms[i]));
        json_close('}');
    }
    json_close(']');
}
