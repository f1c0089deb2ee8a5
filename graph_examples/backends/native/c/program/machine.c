#include "machine.h"

#include <dirent.h>
#include <fnmatch.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/utsname.h>

#include "output.h"

#define THERMAL GE_ROOT "/sys/class/thermal"
#define DEVFREQ GE_ROOT "/sys/class/devfreq"
#define PLATFORM GE_ROOT "/sys/devices/platform"
#define PLATFORM_DEVICES GE_ROOT "/sys/bus/platform/devices"
#define NOTE_THROTTLING(found, ...)                                                         \
    if ((found)->throttling_count < GE_COUNT((found)->throttling))                          \
    snprintf((found)->throttling[(found)->throttling_count++], sizeof *(found)->throttling, \
             __VA_ARGS__)

typedef void visitor(machine *found, const char *folder);

static double number_in(const char *folder, const char *name, double unit) {
    char line[GE_LINE_BYTES], *end;
    double number = strtod(ge_read_line(line, "%s/%s", folder, name), &end);
    return end == line ? NAN : number / unit;
}

static void visit(machine *found, const char *folder, const char *pattern, visitor *look) {
    DIR *entries = opendir(folder);
    if (!entries) return;
    for (struct dirent *entry; (entry = readdir(entries));) {
        char path[1024];
        snprintf(path, sizeof path, "%s/%s", folder, entry->d_name);
        if (!fnmatch(pattern, entry->d_name, 0)) look(found, path);
    }
    closedir(entries);
}

static void look_at_zone(machine *found, const char *zone) {
    char type[GE_LINE_BYTES];
    double celsius = number_in(zone, "temp", 1e3);
    /* A sensor that is off reads far below zero, and a Jetson Nano's PMIC always reads 100 C. */
    if (celsius > -100 && strcmp(ge_read_line(type, "%s/type", zone), "PMIC-Die"))
        found->celsius = fmax(found->celsius, celsius);
}

static void look_at_cooler(machine *found, const char *cooler) {
    char type[GE_LINE_BYTES];
    if (strstr(ge_read_line(type, "%s/type", cooler), "freq") &&
        number_in(cooler, "cur_state", 1) > 0)
        NOTE_THROTTLING(found, "%s has lowered a clock", type);
}

static void look_at_gpu(machine *found, const char *devfreq) {
    ge_read_line(found->gpu_governor, "%s/governor", devfreq);
    found->gpu_clock_mhz = number_in(devfreq, "cur_freq", 1e6);
}

static void look_at_pi_firmware(machine *found, const char *firmware) {
    static const char *const CAUSES[] = {"under-voltage", "a capped clock", "throttling",
                                         "its heat limit"};
    char line[GE_LINE_BYTES];
    long flags = strtol(ge_read_line(line, "%s/get_throttled", firmware), NULL, 16);
    for (size_t bit = 0; bit < GE_COUNT(CAUSES); bit++)
        if (flags >> bit & 1) NOTE_THROTTLING(found, "the firmware reports %s", CAUSES[bit]);
}

static void look_at_soc(machine *found, const char *soc) {
    visit(found, soc, "soc*:firmware", look_at_pi_firmware);
}

/* Counts the cores by model, as in "4 x cortex-a76 + 4 x cortex-a55". */
static void describe_cores(machine *found) {
    const ge_core *first = found->cores.each, *end = first + found->cores.count;
    for (const ge_core *core = first; core < end; core++) {
        int alike = 0, earlier = 0;
        for (const ge_core *other = first; other < end; other++)
            if (!strcmp(core->model, other->model)) alike++, earlier += other < core;
        size_t used = strlen(found->cpu);
        if (!earlier)
            snprintf(found->cpu + used, sizeof found->cpu - used, "%s%d x %s", used ? " + " : "",
                     alike, core->model);
    }
}

static void look_at_mali_node(machine *found, const char *node) { found->has_mali |= node != NULL; }

static void look_at_gpu_device(machine *found, const char *device) {
    char line[GE_LINE_BYTES];
    found->has_mali |= strstr(ge_read_line(line, "%s/modalias", device), "arm,mali") != NULL;
}

static const char *clock_policy(const machine *found, char path[1024]) {
    snprintf(path, 1024, GE_CPU_FOLDER "/cpufreq", found->cores.each[0].index);
    return path;
}

void read_sensors(machine *found) {
    char policy[1024];
    found->clock_mhz = number_in(clock_policy(found, policy), "scaling_cur_freq", 1e3);
    found->celsius = found->gpu_clock_mhz = NAN;
    visit(found, THERMAL, "thermal_zone*", look_at_zone);
    visit(found, DEVFREQ, "*mali*", look_at_gpu);
    visit(found, DEVFREQ, "*gpu*", look_at_gpu);
}

machine *look_at_machine(void) {
    machine *found = allocate(sizeof *found);
    char policy[1024];
    ge_find_cores(&found->cores);
    read_sensors(found);
    found->max_clock_mhz = number_in(clock_policy(found, policy), "cpuinfo_max_freq", 1e3);
    double limit = number_in(policy, "scaling_max_freq", 1e3);
    if (limit > 0 && limit < 0.95 * found->max_clock_mhz)
        NOTE_THROTTLING(found, "the CPU is held to %.0f of %.0f MHz", limit, found->max_clock_mhz);
    found->has_mali = ge_mesa_drives_mali();
    visit(found, GE_ROOT "/dev", "mali[0-9]*", look_at_mali_node);
    visit(found, PLATFORM_DEVICES, "*gpu*", look_at_gpu_device);
    visit(found, PLATFORM_DEVICES, "*mali*", look_at_gpu_device);
    visit(found, THERMAL, "cooling_device*", look_at_cooler);
    visit(found, PLATFORM, "soc*", look_at_soc);
    ge_read_line(found->governor, "%s/scaling_governor", policy);
    ge_read_line(found->board, GE_ROOT "/proc/device-tree/model");
    describe_cores(found);
    return found;
}

/* getrusage is second best: it counts the parent's memory too. */
static long memory_kb(const char *format) {
    char line[128];
    struct rusage usage;
    getrusage(RUSAGE_SELF, &usage);
    long kilobytes = usage.ru_maxrss;
    FILE *status = fopen("/proc/self/status", "r");
    while (status && fgets(line, sizeof line, status)) sscanf(line, format, &kilobytes);
    if (status) fclose(status);
    return kilobytes;
}

long resident_kb(void) { return memory_kb("VmRSS: %ld"); }
long peak_kb(void) { return memory_kb("VmHWM: %ld"); }

void configure_drivers(long threads) {
    char count[24];
    snprintf(count, sizeof count, "%ld", threads);
    if (threads) setenv("POCL_MAX_PTHREAD_COUNT", count, 0);
    if (threads) setenv("POCL_CPU_MAX_CU_COUNT", count, 0);
    setenv("POCL_WORK_GROUP_SPECIALIZATION", "0", 0); /* Or it would compile each kernel twice. */
    if (ge_mesa_drives_mali()) setenv("RUSTICL_ENABLE", "panfrost", 0);
}

void print_machine(const machine *found, const ge_device *device) {
    printf("Machine: %s%s%s", printable(found->board), *found->board ? ", " : "", found->cpu);
    if (*found->governor) printf(", governor %s", found->governor);
    if (!isnan(found->clock_mhz)) printf(", %.0f MHz", found->clock_mhz);
    if (!isnan(found->celsius)) printf(", %.0f C", found->celsius);
    if (!isnan(found->gpu_clock_mhz)) printf(", GPU at %.0f MHz", found->gpu_clock_mhz);
    if (*device->driver) printf(", driver %s", printable(device->driver));
    printf("\n\n");
    const char *governor = device->is_gpu ? found->gpu_governor : found->governor;
    for (size_t i = 0; i < found->throttling_count; i++)
        warn_that("The board is throttled (%s). Check its cooling and its power supply.",
                  found->throttling[i]);
    if (found->celsius >= GE_HOT_CELSIUS)
        warn_that("The board is at %.0f C, where many throttle. Let it cool.", found->celsius);
    if (*governor && strcmp(governor, "performance"))
        warn_that("The %s governor is '%s', so the clock may vary. Set it to 'performance'.",
                  device->is_gpu ? "GPU" : "CPU", governor);
    if (device->threads > ge_within_quota(found->cores.count))
        warn_that("There are more threads than cores. Give --threads a smaller number.");
}

void json_machine(const machine *found, const ge_device *device) {
    struct utsname system = {0};
    uname(&system);
    json_open("machine", '{');
    json_text("board", found->board);
    json_text("cpu", found->cpu);
    json_text("architecture", system.machine);
    json_number("cores_available", ge_within_quota(found->cores.count));
    json_number("threads", device ? (double)device->threads : NAN);
    json_text("governor", found->governor);
    json_number("clock_mhz", found->clock_mhz);
    json_number("max_clock_mhz", found->max_clock_mhz);
    json_number("temperature_c", found->celsius);
    json_open("throttling", '[');
    for (size_t i = 0; i < found->throttling_count; i++) json_text(NULL, found->throttling[i]);
    json_close(']');
    json_text("device", device ? device->name : NULL);
    json_text("device_type", !device ? NULL : device->is_gpu ? "gpu" : "cpu");
    json_text("driver", device ? device->driver : NULL);
    json_truth("mali", found->has_mali);
    json_text("gpu_governor", found->gpu_governor);
    json_number("gpu_clock_mhz", found->gpu_clock_mhz);
    json_open("versions", '{');
    json_text("linux", system.release);
    json_text("graph_examples", GE_VERSION);
    json_close('}');
    json_close('}');
}
