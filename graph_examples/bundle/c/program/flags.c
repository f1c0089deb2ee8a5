/* Reads the command line, and refuses one whose outputs would replace its inputs. */
#include <libgen.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <sys/stat.h>
#include <unistd.h>

#include "run.h"

static const char HELP[] =
    "usage: run [flags]\n\n"
    "Runs this bundle's network. With no input, it checks the golden.\n\n"
    "  --input=FILE.npy     a tensor as the model takes it; repeat for several\n"
    "  --image=FILE.ppm     a binary PPM or PGM picture of the input's size\n"
    "  --save-output=FILE   .npy, or .npz for several outputs\n"
    "  --threads=N          0 is one for each big core\n"
    "  --warmup=N           untimed runs\n"
    "  --iterations=N       timed runs\n"
    "  --profile            time, GFLOP/s and kernel of each layer\n"
    "  --json=FILE          write the result for scripts; - is stdout, and silences the rest\n"
    "  --device=TEXT        for cl: gpu, an index or part of a name\n"
    "  --bundle=DIR         where the data are, if not beside this program\n"
    "  --tethered           end once stdin closes or falls silent\n\n"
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

static bool same_file(const char *first, const char *second) {
    struct stat a, b;
    if (!first || !second) return false;
    if (stat(first, &a) || stat(second, &b)) return !strcmp(first, second);
    return S_ISREG(a.st_mode) && a.st_dev == b.st_dev && a.st_ino == b.st_ino;
}

/* This is checked now, so that no long run is lost to a typing mistake. */
static void check_output(const request *asked, const char *flag, const char *path) {
    static const char *const OWN[] = {"run", "model.bin", "weights.bin", "golden.bin",
                                      "bundle.json"};
    struct stat old;
    bool exists = !stat(path, &old), is_read = same_file(path, asked->image);
    if (exists && S_ISDIR(old.st_mode))
        refuse("%s: %s is a folder, where a file's name is needed.", flag, path);
    if (exists && !(old.st_mode & 0222))
        refuse("%s would replace %s, which is read-only. Choose another name.", flag, path);
    if (!*path || (!exists && access(dirname(strdup(path)), W_OK)))
        refuse("%s: cannot write '%s': its folder is missing or locked.", flag, path);
    for (size_t i = 0; i < asked->input_count; i++) is_read |= same_file(path, asked->inputs[i]);
    for (size_t i = 0; i < GE_COUNT(OWN); i++) {
        char own[PATH_MAX];
        snprintf(own, sizeof own, "%s/%s", asked->folder, OWN[i]);
        is_read |= same_file(path, own);
    }
    if (is_read)
        refuse("%s would replace %s, which this program reads. Write to another place.", flag,
               path);
}

static void check_request(const request *asked) {
    if (asked->image && asked->input_count)
        refuse("--image and --input each give the input. Keep one.");
    if (asked->save_output && !strcmp(asked->save_output, "-"))
        refuse("Only --json takes - for stdout. Give --save-output a file's name.");
    if (same_file(asked->json, asked->save_output))
        refuse("--json and --save-output would both write %s. Give each a name.", asked->json);
    if (asked->save_output) check_output(asked, "--save-output", asked->save_output);
    if (asked->json && strcmp(asked->json, "-")) check_output(asked, "--json", asked->json);
}

request read_flags(int argc, char **argv) {
    request asked = {.folder = own_folder(argv[0]), .inputs = allocate(argc * sizeof(char *))};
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
        else if (IS("--bundle")) asked.folder = VALUE;
        else if (IS("--threads")) asked.threads = whole_number(flag, VALUE, 0, GE_MAX_THREADS);
        else if (IS("--warmup")) asked.warmup = whole_number(flag, VALUE, 0, 1000000000);
        else if (IS("--iterations")) asked.iterations = whole_number(flag, VALUE, 1, 1000000000);
        else if (IS("--profile")) asked.profile = truth(flag, value);
        else if (IS("--tethered")) asked.tethered = truth(flag, value);
        else refuse("There is no flag %s. See '%s --help'.", flag, argv[0]);
    }
    check_request(&asked);
    return asked;
}
