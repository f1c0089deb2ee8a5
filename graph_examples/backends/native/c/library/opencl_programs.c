/* Builds OpenCL programs, and keeps the driver's binaries as checked files. */
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "opencl_api.h"

/* Binaries are machine code, so only a folder that no one else can write is trusted. */
static bool has_private_cache(const ge_cl_compiler *compiler) {
    struct stat status; /* Old and new glibcs name stat differently, so we ask the kernel. */
    return compiler->cache_folder &&
           !syscall(SYS_newfstatat, -100 /* AT_FDCWD */, compiler->cache_folder, &status, 0) &&
           status.st_uid == geteuid() && !(status.st_mode & (S_IWGRP | S_IWOTH));
}

static bool changes_builds(const char *setting) {
    static const char *const STARTS[] = {GE_DRIVER_VARIABLES}, *const WORDS[] = {GE_HARMLESS_WORDS};
    bool is_heeded = false;
    for (size_t i = 0; i < GE_COUNT(STARTS); i++)
        is_heeded |= !strncmp(setting, STARTS[i], strlen(STARTS[i]));
    for (size_t i = 0; i < GE_COUNT(WORDS); i++)
        is_heeded &= !memmem(setting, strcspn(setting, "="), WORDS[i], strlen(WORDS[i]));
    return is_heeded;
}

uint64_t ge_cl_settings(void) {
    uint64_t sum = 0;
    for (char **setting = environ; *setting; setting++)
        if (changes_builds(*setting)) sum += ge_checksum(*setting, strlen(*setting), 0);
    return sum;
}

static uint64_t key_of(const ge_cl_compiler *compiler, const char *source) {
    const ge_cl_device *device = compiler->device;
    const char *parts[] = {device->described.name,   device->described.driver, device->version,
                           device->platform_version, compiler->options,        source};
    uint64_t key = ge_cl_settings();
    for (size_t i = 0; i < GE_COUNT(parts); i++) key = ge_checksum(parts[i], strlen(parts[i]), key);
    return key;
}

static cl_int build(const ge_cl_compiler *compiler, cl_handle program) {
    return compiler->cl->BuildProgram(program, 1, &compiler->device->handle, compiler->options,
                                      NULL, NULL);
}

static cl_handle from_cache(const ge_cl_compiler *compiler, const char *source) {
    char name[32];
    ge_file file;
    cl_handle program = NULL;
    if (!has_private_cache(compiler)) return NULL;
    snprintf(name, sizeof name, "%016lx", key_of(compiler, source));
    if (ge_open(&file, compiler->cache_folder, name) == GE_OK) {
        const void *binary = file.next;
        size_t size = file.size - GE_HEADER_BYTES;
        program = compiler->cl->CreateProgramWithBinary(
            compiler->context, 1, &compiler->device->handle, &size, &binary, NULL, NULL);
    }
    if (program && build(compiler, program)) { /* A driver may refuse its own binary. */
        compiler->cl->ReleaseProgram(program);
        program = NULL;
    }
    ge_close(&file);
    return program;
}

static ge_status report_log(const ge_cl_compiler *compiler, cl_handle program, cl_int error) {
    const ge_cl_device *device = compiler->device;
    size_t size = 0;
    compiler->cl->GetProgramBuildInfo(program, device->handle, CL_PROGRAM_BUILD_LOG, 0, NULL,
                                      &size);
    char *log = calloc(1, size + 1);
    if (!log) return ge_no_memory();
    compiler->cl->GetProgramBuildInfo(program, device->handle, CL_PROGRAM_BUILD_LOG, size, log,
                                      NULL);
    const char *complaint = strcasestr(log, "error");
    ge_status status = ge_cl_check(device, error, "build kernels");
    if (complaint)
        status =
            ge_fail(GE_DEVICE_FAILED,
                    "OpenCL device %s cannot build kernels: %.*s. Update its "
                    "driver.",
                    device->described.name, (int)GE_MIN(strcspn(complaint, "\n"), 200), complaint);
    free(log);
    return status;
}

ge_status ge_cl_build(const ge_cl_compiler *compiler, const char *source, cl_handle *program,
                      bool *was_cached) {
    cl_int error;
    *was_cached = (*program = from_cache(compiler, source)) != NULL;
    if (*was_cached) return GE_OK;
    *program = compiler->cl->CreateProgramWithSource(compiler->context, 1, &source, NULL, &error);
    GE_TRY(ge_cl_check(compiler->device, error, "build kernels"));
    error = build(compiler, *program);
    return error ? report_log(compiler, *program, error) : GE_OK;
}

static void write_whole(const char *path, const void *content, size_t size) {
    char partial[PATH_MAX + 16];
    snprintf(partial, sizeof partial, "%s.XXXXXX", path);
    int descriptor = mkstemp(partial);
    if (descriptor < 0) return;
    bool written = write(descriptor, content, size) == (ssize_t)size;
    if (close(descriptor) || !written || rename(partial, path)) unlink(partial);
}

void ge_cl_store(const ge_cl_compiler *compiler, const char *source, cl_handle program) {
    const ge_cl_api *cl = compiler->cl;
    size_t size = 0;
    if (!has_private_cache(compiler)) return;
    cl->GetProgramInfo(program, CL_PROGRAM_BINARY_SIZES, sizeof size, &size, NULL);
    ge_header *header = size ? calloc(1, GE_HEADER_BYTES + size) : NULL;
    if (!header) return;
    char *binary = (char *)header + GE_HEADER_BYTES, path[PATH_MAX];
    if (!cl->GetProgramInfo(program, CL_PROGRAM_BINARIES, sizeof binary, &binary, NULL)) {
        memcpy(header->magic, GE_MAGIC, sizeof header->magic);
        header->version = GE_FORMAT_VERSION;
        header->size = GE_HEADER_BYTES + size;
        header->checksum = ge_checksum(header + 1, header->size - sizeof *header, 0);
        snprintf(path, sizeof path, "%s/%016lx", compiler->cache_folder, key_of(compiler, source));
        write_whole(path, header, header->size);
    }
    free(header);
}
