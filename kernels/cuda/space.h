/* Planning needs neither a GPU nor the plug-in, so each op's workspace and limits are plain C, in the
 * *_space.h headers. An op's NAME_rule() takes its workspace by the same function that its launcher calls, or
 * fails, saying why, if no kernel can run the call. */
#pragma once

#include "engine/base/status.h"
#include "engine/base/util.h"
#include "engine/call.h"

typedef struct {
    const Call *call;
    int architecture;
    Scratch *scratch; /* with no memory, so it only counts */
} Sizing;

/* The rules of ops that have no limits. `take` is an expression in `scratch` and `call`. */
#define WORKSPACE_RULE(name, take)                                                                           \
    static inline Status name##_rule(Sizing sizing)                                                          \
    {                                                                                                        \
        Scratch *scratch = sizing.scratch;                                                                   \
        const Call *call = sizing.call;                                                                      \
        (void)(take);                                                                                        \
        return STATUS_OK;                                                                                    \
    }

#define NO_WORKSPACE(name)                                                                                   \
    static inline Status name##_rule(Sizing sizing)                                                          \
    {                                                                                                        \
        (void)sizing;                                                                                        \
        return STATUS_OK;                                                                                    \
    }
