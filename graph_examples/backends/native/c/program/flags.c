/* Reads the command line. */
#include <libgen.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <unistd.h>

#include "cores.h"
#include "run.h"

static const char HELP[] =
    "usage: run [flags]\n\n"
    "Runs this bundle's network, and checks it against the golden.\n\n"
    "  --input=FILE.npy     a tensor as the model takes it; repeat for several\n"
    "  --image=FILE.ppm     a binary PPM or PGM picture of the input's size\n"
    "  --save-output=FILE   .npy, or .npz for several outputs\n"
    "  --threads=N          0 is one for each big core\n"
    "  --cores=LIST         the cores to run on, as in 4-7, with a thread for each\n"
    "  --warmup=N           untimed runs\n"
    "  --iterations=N       timed runs\n"
    "  --profile            time, GFLOP/s and kernel of each layer\n"
    "  --json=FILE          write the result for scripts; - is stdout, and silences the rest\n"
    "  --device=TEXT        for cl: gpu, an index or part of a name\n"
    "  --bundle=DIR         where the data are, if not beside this program\n"
    "  --force              replace a file that is not of its output's kind\n\n"
    "Exit status: 0 success, 1 the output is wrong, 2 bad input or a target that cannot run.\n";

static long whole_number(const char *flag, const char *text, long low, long high) {
    char *end;
    long number = strtol(text, &end, 10);
    if (end == text || *end || number < low || number > high)
        refuse("%s: '%s' is no whole number from %ld to %ld.", flag, text, low, high);
    return number;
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
    request asked = {.folder = own_folder(argv[0]), .inputs = allocate(argc * sizeof(char *))};
    withdraw_old_json(argc, argv);
    for (int i = 1; i < argc; i++) {
        char *flag = strdup(argv[i]), *value = strchr(flag, '=');
        if (value) *value++ = 0;
#define IS(name) !strcasecmp(flag, name)
#define VALUE (value ? value : i + 1 < argc ? argv[++i] : (refuse("%s needs a value.", flag), ""))
        if (IS("--help") || IS("-h")) exit(fputs(HELP, stdout) < 0);
        else if (IS("--version")) exit(puts("graph_examples " GE_VERSION) < 0);
        else if (IS("--input")) asked.inputs[asked.input_count++] = VALUE;
        else if (IS("--image")) asked.image = VALUE;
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
    if (asked.image && asked.input_count)
        refuse("--image and --input each give the input. Keep one.");
    if (asked.cores) take_cores(&asked);
    check_outputs(&asked);
    return asked;
}
