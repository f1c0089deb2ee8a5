/* The rules here are those of graph_examples/support/cpu.py, whose tables constants.h holds. */
#include "cores.h"

#include <ctype.h>
#include <dirent.h>
#include <fnmatch.h>
#include <limits.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#ifdef __aarch64__
#include <sys/auxv.h>

static const struct {
    const char *name;
    int word, bit;
} FEATURES[] = {GE_ARM_FEATURES};

static bool is_present(size_t index) {
    return getauxval(FEATURES[index].word) >> FEATURES[index].bit & 1;
}
#else
#include <cpuid.h>

enum { EAX, EBX, ECX, EDX };
enum { SAVES_YMM = 0x06, SAVES_ZMM = 0xE6, OSXSAVE = 27 };

static const struct {
    const char *name;
    unsigned leaf, subleaf, word, bit, state;
} FEATURES[] = {
    {"avx2", 7, 0, EBX, 5, SAVES_YMM},         {"fma", 1, 0, ECX, 12, SAVES_YMM},
    {"f16c", 1, 0, ECX, 29, SAVES_YMM},        {"bmi2", 7, 0, EBX, 8, 0},
    {"avx_vnni", 7, 1, EAX, 4, SAVES_YMM},     {"avx512f", 7, 0, EBX, 16, SAVES_ZMM},
    {"avx512dq", 7, 0, EBX, 17, SAVES_ZMM},    {"avx512cd", 7, 0, EBX, 28, SAVES_ZMM},
    {"avx512bw", 7, 0, EBX, 30, SAVES_ZMM},    {"avx512vl", 7, 0, EBX, 31, SAVES_ZMM},
    {"avx512_vnni", 7, 0, ECX, 11, SAVES_ZMM},
};

static bool cpuid_bit(unsigned leaf, unsigned subleaf, unsigned word, unsigned bit) {
    unsigned words[4] = {0};
    __get_cpuid_count(leaf, subleaf, &words[EAX], &words[EBX], &words[ECX], &words[EDX]);
    return words[word] >> bit & 1;
}

static bool is_present(size_t i) {
    unsigned saved = 0, high; /* The kernel must save the wide registers too. */
    if (cpuid_bit(1, 0, ECX, OSXSAVE))
        __asm__ volatile("xgetbv" : "=a"(saved), "=d"(high) : "c"(0));
    return (saved & FEATURES[i].state) == FEATURES[i].state &&
           cpuid_bit(FEATURES[i].leaf, FEATURES[i].subleaf, FEATURES[i].word, FEATURES[i].bit);
}
#endif

const char *ge_feature_name(size_t index) {
    return index < GE_COUNT(FEATURES) ? FEATURES[index].name : NULL;
}

bool ge_has_feature(const char *name) {
    for (size_t i = 0; i < GE_COUNT(FEATURES); i++)
        if (!strcmp(FEATURES[i].name, name)) return is_present(i);
    return false;
}

char *ge_read_line(char line[GE_LINE_BYTES], const char *path_format, ...) {
    char path[PATH_MAX];
    va_list values;
    va_start(values, path_format);
    vsnprintf(path, sizeof path, path_format, values);
    va_end(values);
    FILE *file = fopen(path, "re");
    if (!file || !fgets(line, GE_LINE_BYTES, file)) line[0] = 0;
    if (file) fclose(file);
    line[strcspn(line, "\n")] = 0;
    return line;
}

static void name_part(ge_core *core, unsigned maker, unsigned part) {
    static const struct {
        unsigned maker, part;
        const char *model;
        bool in_order;
    } PARTS[] = {GE_ARM_PARTS};
    snprintf(core->model, sizeof core->model, "part 0x%03x of maker 0x%x", part, maker);
    for (size_t i = 0; i < GE_COUNT(PARTS); i++) {
        if (PARTS[i].maker != maker || PARTS[i].part != part) continue;
        snprintf(core->model, sizeof core->model, "%s", PARTS[i].model);
        core->in_order = PARTS[i].in_order;
    }
}

static void name_cores(ge_cores *cores) {
    FILE *file = fopen(GE_ROOT "/proc/cpuinfo", "re");
    if (!file) return;
    char line[GE_LINE_BYTES];
    ge_core unused, *core = &unused;
    unsigned index, maker = 0x41, part;
    while (fgets(line, sizeof line, file)) {
        if (sscanf(line, "processor : %u", &index) == 1) {
            core = &unused;
            for (int i = 0; i < cores->count; i++)
                if (cores->each[i].index == (int)index) core = &cores->each[i];
        }
        sscanf(line, "model name : %63[^\n]", core->model);
        sscanf(line, "CPU implementer : %x", &maker);
        if (sscanf(line, "CPU part : %x", &part) == 1) name_part(core, maker, part);
    }
    fclose(file);
}

/* The out-of-order cores beside in-order ones; else those in the upper half of the clocks. */
static void mark_big(ge_cores *cores) {
    const ge_core *fastest = cores->each, *slowest = &cores->each[cores->count - 1];
    bool mixed = false, alike = fastest->in_order || slowest->max_khz >= 0.9 * fastest->max_khz;
    for (const ge_core *core = fastest; core <= slowest; core++) {
        mixed |= core->in_order != fastest->in_order;
        alike &= !strcmp(core->model, fastest->model);
    }
    for (ge_core *core = cores->each; core <= slowest; core++) {
        bool fast = 2 * core->max_khz >= fastest->max_khz + slowest->max_khz;
        core->big = mixed ? !core->in_order : alike || fast;
        cores->big_count += core->big;
    }
}

static int by_clock(const void *first, const void *second) {
    const ge_core *a = first, *b = second;
    return a->max_khz == b->max_khz ? a->index - b->index : a->max_khz < b->max_khz ? 1 : -1;
}

void ge_find_cores(ge_cores *cores) {
    cpu_set_t allowed;
    char line[GE_LINE_BYTES];
    if (sched_getaffinity(0, sizeof allowed, &allowed)) {
        CPU_ZERO(&allowed);
        CPU_SET(0, &allowed);
    }
    cores->count = cores->big_count = 0;
    for (int index = 0; index < CPU_SETSIZE && cores->count < GE_MAX_THREADS; index++) {
        if (!CPU_ISSET(index, &allowed)) continue;
        long khz = atol(ge_read_line(line, GE_CPU_FOLDER "/cpufreq/cpuinfo_max_freq", index));
        cores->each[cores->count++] = (ge_core){.index = index, .model = "unknown", .max_khz = khz};
    }
    name_cores(cores);
    qsort(cores->each, cores->count, sizeof *cores->each, by_clock);
    mark_big(cores);
}

/* Takes a number of at most four digits, or gives -1. */
static int take_index(const char **next) {
    size_t digits = strspn(*next, "0123456789");
    int index = digits && digits <= 4 ? atoi(*next) : -1;
    *next += digits;
    return index;
}

static bool parse_cores(const char *next, cpu_set_t *cores) {
    CPU_ZERO(cores);
    do {
        while (isspace((unsigned char)*next)) next++;
        int first = take_index(&next), last = *next == '-' ? (next++, take_index(&next)) : first;
        if (first < 0 || last < first || last >= CPU_SETSIZE) return false;
        for (int index = first; index <= last; index++) CPU_SET(index, cores);
        while (isspace((unsigned char)*next)) next++;
    } while (*next++ == ',');
    return !next[-1] && CPU_COUNT(cores) <= GE_MAX_THREADS;
}

char *ge_list_cores(const cpu_set_t *cores, char list[GE_LIST_BYTES]) {
    int used = *list = 0;
    for (int first = 0, last; first < CPU_SETSIZE && used < GE_LIST_BYTES; first = last + 1) {
        if (!CPU_ISSET(last = first, cores)) continue;
        while (last + 1 < CPU_SETSIZE && CPU_ISSET(last + 1, cores)) last++;
        used += snprintf(list + used, GE_LIST_BYTES - used, last > first ? "%s%d-%d" : "%s%d",
                         used ? "," : "", first, last);
    }
    return list;
}

ge_status ge_choose_cores(const char *list, cpu_set_t *chosen) {
    if (!parse_cores(list, chosen))
        return ge_fail(GE_BAD_ARGUMENT, "'%.80s' is no list of cores, such as 4-7 or 0,2,4-5.",
                       list);
    /* The thread need not be on them now, so the kernel is asked for all that it would grant. */
    cpu_set_t before, usable;
    char known[GE_LIST_BYTES];
    memset(&usable, 0xFF, sizeof usable);
    if (sched_getaffinity(0, sizeof before, &before) ||
        sched_setaffinity(0, sizeof usable, &usable))
        return ge_fail(GE_UNAVAILABLE, "This process may not choose its cores. Name none.");
    sched_getaffinity(0, sizeof usable, &usable);
    sched_setaffinity(0, sizeof before, &before);
    for (int index = 0; index < CPU_SETSIZE; index++)
        if (CPU_ISSET(index, chosen) && !CPU_ISSET(index, &usable))
            return ge_fail(GE_BAD_ARGUMENT,
                           "Core %d of this machine is absent, offline or forbidden to this "
                           "process. Choose among %s.",
                           index, ge_list_cores(&usable, known));
    return GE_OK;
}

int ge_within_quota(int count) {
    char line[GE_LINE_BYTES];
    long quota = 0, period = 0;
    ge_read_line(line, GE_ROOT "/sys/fs/cgroup/cpu.max");
    if (sscanf(line, "%ld %ld", &quota, &period) != 2) {
        quota = atol(ge_read_line(line, GE_ROOT "/sys/fs/cgroup/cpu/cpu.cfs_quota_us"));
        period = atol(ge_read_line(line, GE_ROOT "/sys/fs/cgroup/cpu/cpu.cfs_period_us"));
    }
    return quota > 0 && period > 0 ? GE_MIN(count, (quota + period - 1) / period) : count;
}

/* A device's name is its address and then any word, as in fb000000.gpu. */
static bool has_bound_device(const char *driver_folder) {
    bool found = false;
    DIR *entries = opendir(driver_folder);
    for (struct dirent *entry; entries && (entry = readdir(entries));)
        found |= !fnmatch("[0-9a-f]*.*", entry->d_name, 0);
    if (entries) closedir(entries);
    return found;
}

bool ge_mesa_drives_mali(void) {
    return has_bound_device(GE_ROOT "/sys/bus/platform/drivers/panfrost") ||
           has_bound_device(GE_ROOT "/sys/bus/platform/drivers/panthor");
}
