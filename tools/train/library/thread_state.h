/* The settings of a thread that heft's results depend on. A host program has its own, and gets them back. */
#pragma once

#include <fenv.h>
#include <locale.h>

typedef struct {
    locale_t locale;
    fenv_t arithmetic;
    int openmp_threads;
} ThreadState;

/* Gives this thread the settings of the `heft` program, and returns those that it had. */
ThreadState thread_state_take(void);
void thread_state_restore(const ThreadState *state);
