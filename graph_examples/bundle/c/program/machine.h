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
    double clock_mhz, max_clock_mhz, celsius, gpu_clock_mhz; /* NaN if the kernel does not tell. */
} machine;

/* Call it straight after the timed runs, as clocks and temperatures soon fall back. */
machine *look_at_machine(void);

/* Prints it in one line, and warns of what makes its times hard to repeat. */
void print_machine(const machine *found, const ge_device *device);

void json_machine(const machine *found, const ge_device *device); /* `device` may be NULL. */

#endif
