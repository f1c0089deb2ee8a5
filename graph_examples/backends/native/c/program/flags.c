/* Reads the command line. */
#include <libgen.h>
#include <limits.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <unistd.h>

#include "cores.h"
#include "run.h"

static const char HELP[] =
    "usage: run [flags]\n\n"
    "Runs this bundle's network, and checks it against the golden.\n\n"
    "  --image=FILE            a JPEG, PNG, BMP, PPM or PGM picture of any size\n"
    "  --frame=FILE            a raw frame, which the next five flags describe\n"
    "  --frame-format=NAME     nv12, nv21, i420, yuyv, rgb, bgr, rgba or grey\n"
    "  --frame-size=WxH        in pixels\n"
    "  --frame-stride=BYTES    from one row to the next, if rows are padded\n"
    "  --frame-region=X,Y,W,H  the part that the model sees\n"
    "  --frame-colours=NAME    bt601 (the default), bt709, bt601-full or bt709-full\n"
    "  --input=FILE.npy        a tensor as the model takes it; repeat for several\n"
    "  --min-score=X           of a box to show\n"
    "  --save-output=FILE      .npy, or .npz for several outputs\n"
    "  --save-image=FILE       the boxes, the mask or the output picture: .png, .ppm or .bmp\n"
    "  --threads=N             0 is one for each big core\n"
    "  --cores=LIST            the cores to run on, as in 4-7, with a thread for each\n"
    "  --warmup=N              untimed runs\n"
    "  --iterations=N          timed runs\n"
    "  --profile               time, GFLOP/s and kernel of each layer\n"
    "  --json=FILE             write the result for scripts; - is stdout, and silences the rest\n"
    "  --device=TEXT           for cl: gpu, an index or part of a name\n"
    "  --bundle=DIR            where the data are, if not beside this program\n"
    "  --force                 replace a file that is not of its output's kind\n\n"
    "Exit status: 0 success, 1 the output is wrong, 2 bad input or a target that cannot run.\n";

static long whole_number(const char *flag, const char *text, long low, long high) {
    char *end;
    long number = strtol(text, &end, 10);
    if (end == text || *end || number < low || number > high)
        refuse("%s: '%s' is no whole number from %ld to %ld.", flag, text, low, high);
    return number;
}

static double fraction(const char *flag, const char *text) {
    char *end;
    double number = strtod(text, &end);
    if (end == text || *end || !(number >= 0 && number <= 1))
        refuse("%s: '%s' is no number from 0 to 1.", flag, text);
    return number;
}

/* Reads whole numbers with one of `separators` between them. `form` shows how, for a message. */
static void whole_numbers(const char *flag, const char *text, const char *separators,
                          const char *form, int *const *numbers) {
    const char *next = text;
    for (char *end; *numbers; numbers++, next = end + 1) {
        long number = strtol(next, &end, 10);
        bool ends_well = numbers[1] ? *end && strchr(separators, *end) : !*end;
        if (end == next || !ends_well || number < 0 || number > INT_MAX)
            refuse("%s: '%s' is not %s.", flag, text, form);
        **numbers = number;
    }
}

static int choice(const char *flag, const char *text, const char *const *names, size_t count) {
    char known[128] = "";
    for (size_t i = 0; i < count; i++) {
        if (!strcasecmp(text, names[i])) return i;
        strcat(strcat(known, i ? ", " : ""), names[i]);
    }
    refuse("%s: '%s' is not one of %s.", flag, text, known);
}

static ge_format format_named(const char *flag, const char *text) {
    const char *names[GE_GREY + 1];
    for (int format = 0; format <= GE_GREY; format++) names[format] = ge_format_name(format);
    return strcasecmp(text, "gray") ? choice(flag, text, names, GE_COUNT(names)) : GE_GREY;
}

static ge_colours colours_named(const char *flag, const char *text) {
    static const char *const NAMES[] = {GE_FRAME_COLOURS};
    return choice(flag, text, NAMES, GE_COUNT(NAMES));
}

static void take_size(const char *flag, const char *text, ge_frame *frame) {
    int *numbers[] = {&frame->width, &frame->height, NULL};
    whole_numbers(flag, text, "xX", "a width and a height, as in 1920x1080", numbers);
}

static void take_region(const char *flag, const char *text, ge_region *part) {
    int *numbers[] = {&part->x, &part->y, &part->width, &part->height, NULL};
    whole_numbers(flag, text, ",", "X,Y,WIDTH,HEIGHT", numbers);
    if (!part->width || !part->height) refuse("%s: '%s' has no pixels.", flag, text);
}

static void add_picture(request *asked, const char *path, bool is_raw) {
    if (asked->picture_count && asked->is_raw != is_raw)
        refuse("--image and --frame each give the picture. Keep one.");
    asked->pictures[asked->picture_count++] = path;
    asked->is_raw = is_raw;
}

static bool truth(const char *flag, const char *text) {
    if (!text || !strcasecmp(text, "true") || !strcmp(text, "1")) return true;
    if (!strcasecmp(text, "false") || !strcmp(text, "0")) return false;
    refuse("%s takes true or false, not '%s'.", flag, text);
}

/* The folder of the program itself. Without /proc, it is the one that it was called by. */
static const char *own_folder(const char *called) {
    char *path = allocate(PATH_MAX);
    if (readlink("/proc/self/exe", path, PATH_MAX) <= 0) snprintf(path, PATH_MAX, "%s", called);
    return strdup(dirname(path));
}

/* It reads the bare words, since a line that cannot be parsed must leave no old pass either. */
static void withdraw_old_json(int argc, char **argv) {
    const char *path = NULL;
    for (int i = 1; i < argc; i++) {
        if (!strcasecmp(argv[i], "--help") || !strcasecmp(argv[i], "-h")) return;
        if (!strcasecmp(argv[i], "--version")) return;
        if (!strcasecmp(argv[i], "--json")) path = argv[i + 1];
        if (!strncasecmp(argv[i], "--json=", 7)) path = argv[i] + 7;
    }
    if (path) withdraw_verdict(path);
}

static void take_cores(request *asked) {
    cpu_set_t chosen;
    if (ge_choose_cores(asked->cores, &chosen) != GE_OK) refuse("--cores: %s", ge_last_error());
    asked->cores = ge_list_cores(&chosen, allocate(GE_LIST_BYTES));
    if (!asked->threads) asked->threads = CPU_COUNT(&chosen);
    sched_setaffinity(0, sizeof chosen, &chosen); /* So that the machine's record is of these. */
}

request read_flags(int argc, char **argv) {
    request asked = {.folder = own_folder(argv[0]), .min_score = NAN};
    asked.inputs = allocate(argc * sizeof(char *));
    asked.pictures = allocate(argc * sizeof(char *));
    ge_frame *frame = &asked.frame;
    const char *format = NULL, *size = NULL, *about_frame = NULL;
    withdraw_old_json(argc, argv);
    for (int i = 1; i < argc; i++) {
        char *flag = strdup(argv[i]), *value = strchr(flag, '=');
        if (value) *value++ = 0;
        if (!strncasecmp(flag, "--frame-", 8)) about_frame = flag;
#define IS(name) !strcasecmp(flag, name)
#define VALUE (value ? value : i + 1 < argc ? argv[++i] : (refuse("%s needs a value.", flag), ""))
        if (IS("--help") || IS("-h")) exit(fputs(HELP, stdout) < 0);
        else if (IS("--version")) exit(puts("graph_examples " GE_VERSION) < 0);
        else if (IS("--input")) asked.inputs[asked.input_count++] = VALUE;
        else if (IS("--image")) add_picture(&asked, VALUE, false);
        else if (IS("--frame")) add_picture(&asked, VALUE, true);
        else if (IS("--frame-format")) frame->format = format_named(flag, format = VALUE);
        else if (IS("--frame-size")) take_size(flag, size = VALUE, frame);
        else if (IS("--frame-stride")) frame->stride = whole_number(flag, VALUE, 1, INT_MAX);
        else if (IS("--frame-region")) take_region(flag, VALUE, &frame->region);
        else if (IS("--frame-colours")) frame->colours = colours_named(flag, VALUE);
        else if (IS("--min-score")) asked.min_score = fraction(flag, VALUE);
        else if (IS("--save-image")) asked.save_image = VALUE;
        else if (IS("--save-output")) asked.save_output = VALUE;
        else if (IS("--json")) asked.json = VALUE;
        else if (IS("--device")) asked.device = VALUE;
        else if (IS("--cores")) asked.cores = VALUE;
        else if (IS("--bundle")) asked.folder = VALUE;
        else if (IS("--threads")) asked.threads = whole_number(flag, VALUE, 0, GE_MAX_THREADS);
        else if (IS("--warmup")) asked.warmup = whole_number(flag, VALUE, 0, 1000000000);
        else if (IS("--iterations")) asked.iterations = whole_number(flag, VALUE, 1, 1000000000);
        else if (IS("--profile")) asked.profile = truth(flag, value);
        else if (IS("--force")) asked.force = truth(flag, value);
        else refuse("There is no flag %s. See '%s --help'.", flag, argv[0]);
    }
    if (asked.is_raw && !(format && size))
        refuse(
            "A raw frame does not say how it is laid out. Give --frame-format and --frame-size.");
    if (about_frame && !asked.is_raw)
        refuse("%s describes a raw frame. Give --frame.", about_frame);
    if (asked.cores) take_cores(&asked);
    check_outputs(&asked);
    return asked;
}
