/* The machine that a time was taken on, as graph_examples/measure/machine.py records it. */
#ifndef MACHINE_H
#define MACHINE_H

#include "cores.h"
#include "model.h"

typedef struct {
    ge_cores cores;
    char board[GE_LINE_BYTES], cpu[GE_LINE_BYTES], governor[GE_LINE_BYTES];
    char gpu_governor[GE_LINE_BYTES], throttling[8][2 * GE_LINE_BYTES];
    size_t throttling_count;
    bool has_mali; /* Whether or not OpenCL finds it. */
    double clock_mhz, max_clock_mhz, celsius, gpu_clock_mhz; /* NaN if the kernel does not tell. */
} machine;

/* Call it straight after the timed runs, as clocks and temperatures soon fall back. */
machine *look_at_machine(void);

/* Reads the two clocks and the temperature again, which is quick. */
void read_sensors(machine *found);

/* This process's memory, and the most that it has had. */
long resident_kb(void);
long peak_kb(void);

/* Sets what OpenCL's drivers read from the environment. `threads` may be 0. */
void configure_drivers(long threads);

/* Prints it in one line, and warns of what makes its times hard to repeat. */
void print_machine(const machine *found, const ge_device *device);

void json_machine(const machine *found, const ge_device *device); /* `device` may be NULL. */

#endif
