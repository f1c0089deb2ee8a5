/* What the processor is: its features, and which of its cores are the big ones. */
#ifndef GE_CORES_H
#define GE_CORES_H

#include <sched.h>

#include "data.h"

#ifndef GE_ROOT
#define GE_ROOT "" /* Where /proc and /sys are. Tests give the files of a board. */
#endif
#define GE_CPU_FOLDER GE_ROOT "/sys/devices/system/cpu/cpu%d"

typedef struct {
    int index;
    char model[64];
    long max_khz; /* 0 if the kernel does not say. */
    bool in_order, big;
} ge_core;

/* The cores that this process may use, fastest first. */
typedef struct {
    int count, big_count;
    ge_core each[GE_MAX_THREADS];
} ge_cores;

void ge_find_cores(ge_cores *cores);

/* Reads a list such as "4-7" or "0,2,4-5", all of whose cores this process must be able to use. */
ge_status ge_choose_cores(const char *list, cpu_set_t *chosen);

/* Spells cores as such a list, and returns `list`. */
enum { GE_LIST_BYTES = 5 * GE_MAX_THREADS };
char *ge_list_cores(const cpu_set_t *cores, char list[GE_LIST_BYTES]);

/* How many of `count` cores a container's quota of time keeps running. */
int ge_within_quota(int count);

/* Features go by Linux's names. ge_feature_name is NULL past the last that we know. */
const char *ge_feature_name(size_t index);
bool ge_has_feature(const char *name);

/* Whether the kernel has bound a Mali to Panfrost or Panthor. */
bool ge_mesa_drives_mali(void);

/* Reads a small file's first line into `line`, and returns that. It is empty if there is none. */
enum { GE_LINE_BYTES = 256 };
char *ge_read_line(char line[GE_LINE_BYTES], const char *path_format, ...)
    __attribute__((format(printf, 2, 3)));

#endif
