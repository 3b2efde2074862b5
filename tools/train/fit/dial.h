/* How far a count can be turned up before its plan is too large. */
#pragma once

#include <stdint.h>

#define GUESSES 6 /* after so many, bisection finishes a search */

typedef struct {
    int64_t (*predict)(void *context, int64_t value); /* bytes, which grow with it; INT64_MAX if refused */
    void *context;
    int64_t min, max;
} Dial;

typedef struct {
    int64_t value, bytes;
} DialPoint;

/* Less than the dial's min if none fits. `known` is any plan that the caller has made already. */
int64_t largest_that_fits(Dial dial, DialPoint known, int64_t budget);
