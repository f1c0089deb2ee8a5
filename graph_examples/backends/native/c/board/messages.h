/* What a PC and a board say to each other. graph_examples/backends/board/link.py is the other
 * side, and describes each request. */
#ifndef MESSAGES_H
#define MESSAGES_H

#include "output.h"

enum { BEAT, DESCRIBE, LIST, STORE, CHECKSUM, REMOVE, START, ASK, STOP }; /* To the agent. */
enum { REPEAT, PROFILE, FEED, ADVANCE };                                  /* To a model's server. */
enum { DONE, REFUSED, SPOILT, WAITING, ENDED };                           /* Replies. */

/* `size` bytes follow it. */
typedef struct {
    uint32_t kind, program;
    uint64_t size;
} header;

/* Each is false if the other end has gone. */
bool read_exactly(int descriptor, void *bytes, size_t size);
bool write_exactly(int descriptor, const void *bytes, size_t size);

#endif
