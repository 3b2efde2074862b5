/* What signals mean, to a process that trains and to the supervisor of several. */
#pragma once

#include <signal.h>

#include "engine/base/util.h"

/* `timeout` and job schedulers signal a process and then its group. So quick a repeat is the same request. */
#define ECHO_MILLISECONDS 100

#define STOPPED_EARLY "stopped before training began, so there was nothing to save"
#define STOPPED_AT_ONCE "stopped at once; --resume goes on from the last checkpoint that was saved, if any"

/* Those that would end the process and show no fault in it. One that is ignored stays so, as nohup needs; but
 * not SIGINT, which a script's background jobs ignore unasked. */
static inline sigset_t stop_signals(void)
{
    static const int numbers[] = {SIGINT,  SIGTERM, SIGQUIT,   SIGHUP,  SIGUSR1,
                                  SIGUSR2, SIGALRM, SIGVTALRM, SIGXCPU, SIGPWR};
    sigset_t stops;
    sigemptyset(&stops);
    for (int i = 0; i < COUNT_OF(numbers); i++) {
        struct sigaction now;
        if (numbers[i] == SIGINT || (sigaction(numbers[i], NULL, &now) == 0 && now.sa_handler != SIG_IGN))
            sigaddset(&stops, numbers[i]);
    }
    return stops;
}

/* Gives them to `handler`. A limit on file size is then only a failed write. */
static inline void handle_stop_signals(void (*handler)(int number))
{
    struct sigaction action = {.sa_handler = handler, .sa_flags = SA_RESTART};
    sigset_t stops = stop_signals();
    for (int number = 1; number < NSIG; number++)
        if (sigismember(&stops, number) == 1)
            sigaction(number, &action, NULL);
    signal(SIGXFSZ, SIG_IGN);
}

/* The second of these ends a run without saving. The others repeat by themselves, or only give notice. */
static inline bool signal_insists(int number)
{
    return number == SIGINT || number == SIGTERM || number == SIGQUIT;
}

static inline Status stop_status(int signal_number)
{
    return signal_number == SIGINT ? STATUS_INTERRUPTED : STATUS_TERMINATED;
}
