/* A run's making and end, its callbacks, and the way into and out of every call. */
#include "tools/train/library/run.h"

#include <assert.h>
#include <omp.h>
#include <stdlib.h>

#include "kernels/cpu/device.h"

static_assert((int)HEFT_OK == STATUS_OK && (int)HEFT_FAILED == STATUS_FAILED &&
                  (int)HEFT_USAGE == STATUS_USAGE && (int)HEFT_NO_FIT == STATUS_NO_FIT,
              "a Status is returned as it is");

const char *heft_version(void)
{
    return HEFT_VERSION;
}

/* Gives this thread the settings of the `heft` program, and returns those that it had. */
static ThreadState thread_state_take(void)
{
    locale_t plain = newlocale(LC_ALL_MASK, "C", (locale_t)0);
    assert(plain); /* this one is built in */
    ThreadState state = {uselocale(plain)};
    fegetenv(&state.arithmetic);
    fesetenv(FE_DFL_ENV);
    state.openmp_threads = omp_get_max_threads();
    cpu_default_threads();  /* which remembers the host's count */
    omp_set_num_threads(1); /* OpenBLAS goes by this, and heft's own loops name their threads */
    return state;
}

static void thread_state_restore(const ThreadState *state)
{
    omp_set_num_threads(state->openmp_threads);
    fesetenv(&state->arithmetic);
    freelocale(uselocale(state->locale));
}

/* A callback is the host's code, so it gets the host's locale. */
static void pass_note(void *context, Message message)
{
    HeftRun *run = context;
    locale_t own = uselocale(run->caller.locale);
    if (message.warns && run->on_warning)
        run->on_warning(run->warning_context, message.text);
    else if (run->on_note)
        run->on_note(run->note_context, message.text);
    uselocale(own);
}

static void pass_progress(void *context, const char *what, int64_t done_bytes, int64_t total_bytes)
{
    HeftRun *run = context;
    if (!run->on_progress)
        return;
    locale_t own = uselocale(run->caller.locale);
    run->on_progress(run->progress_context, what, done_bytes, total_bytes);
    uselocale(own);
}

void heft_on_note(HeftRun *run, HeftNoteCallback *callback, void *context)
{
    run->on_note = callback;
    run->note_context = context;
}

void heft_on_warning(HeftRun *run, HeftNoteCallback *callback, void *context)
{
    run->on_warning = callback;
    run->warning_context = context;
}

void heft_on_progress(HeftRun *run, HeftProgressCallback *callback, void *context)
{
    run->on_progress = callback;
    run->progress_context = context;
}

HeftRun *heft_create(void)
{
    ThreadState caller = thread_state_take();
    HeftRun *run = host_zeroed(1, sizeof *run);
    run->options = options_create(FOR_TRAIN | FOR_PLAN);
    run->reporter = (Reporter){pass_note, pass_progress, run, &run->warnings};
    thread_state_restore(&caller);
    return run;
}

void heft_destroy(HeftRun *run)
{
    if (!run)
        return;
    trainer_close(run->trainer);
    setup_close(run->setup);
    json_decref(run->last_values);
    options_free(&run->options);
    warnings_clear(&run->warnings);
    free(run->message);
    free(run->text);
    free(run);
}

const char *heft_message(const HeftRun *run)
{
    return run->message ? run->message : "";
}

static void keep_message(HeftRun *run, const char *message)
{
    free(run->message);
    run->message = text_copy(message);
}

bool run_enter(HeftRun *run)
{
    if (run->busy) {
        keep_message(run, "the run is busy in another call; a callback cannot use it");
        return false;
    }
    run->busy = true;
    run->caller = thread_state_take();
    return true;
}

HeftStatus run_leave(HeftRun *run, Status status)
{
    if (status != STATUS_OK)
        keep_message(run, status_message());
    thread_state_restore(&run->caller);
    run->busy = false;
    return (HeftStatus)status;
}
