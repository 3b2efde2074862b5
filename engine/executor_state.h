/* What the executor's files share. */
#pragma once

#include "engine/executor.h"

typedef struct {
    Event *ready;    /* the main stream has reached the start */
    Event *done;     /* the side stream has finished it */
    bool collective; /* it was last started on the communicator instead, which numbered it `started` */
    int64_t started;
} TicketState;

struct Executor {
    const Plan *plan;
    Device *device;
    Communicator *communicator;
    Profile *profile;
    char *regions[REGION_COUNT];
    View *views;             /* room for the operands of the largest node */
    Collective *collectives; /* and for the collectives of any one node */
    TicketState *tickets;
    int ticket_count;
};
