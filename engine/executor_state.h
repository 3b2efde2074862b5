/* What executor.c, which runs programs, shares with transfers.c, which uploads and downloads. */
#pragma once

#include "engine/disk.h"
#include "engine/executor.h"

typedef struct {
    enum { ON_STREAM, ON_COMMUNICATOR, ON_DISK } place; /* where it was last started */
    int64_t number;                                     /* that the communicator or the disk gave it */
    Event *ready;                                       /* the main stream has reached the start */
    Event *done;                                        /* the side stream has finished it */
} TicketState;

struct Executor {
    const Plan *plan;
    Device *device;
    Communicator *communicator;
    Profile *profile;
    char *regions[REGION_DISK];
    Disk *disk;              /* null if the plan has no such region */
    bool stopped;            /* the disk has failed, so nothing runs any more */
    View *views;             /* room for the operands of the largest node */
    Collective *collectives; /* and for the collectives of any one node */
    TicketState *tickets;
    int ticket_count;
};

static inline Status disk_run(Disk *disk, DiskTransfer transfer)
{
    return disk_wait(disk, disk_start(disk, transfer));
}
