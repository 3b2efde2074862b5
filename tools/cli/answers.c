#include "tools/cli/answers.h"

#include <errno.h>
#include <stdatomic.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "data/size_text.h"
#include "tools/cli/chat.h"
#include "tools/cli/console/describe.h"
#include "tools/launch/stops.h"
#include "tools/train/questions.h"
#include "tools/train/result/profile.h"

/* The default batches. Past these, a step takes longer almost in proportion. */
#define CPU_BATCH 16
#define GPU_BATCH 64

typedef struct {
    Generation *generation;
    const Options *options;
    Questions questions;
    ARRAY(Reply) replies; /* by slot */

    json_t *waiting; /* the lines from number `written` to `started`; one has its "text" once it is whole */
    FILE *to;        /* or null, where the lines go into `kept` */
    json_t *kept;
    int64_t started, finished, written;

    int64_t tokens, scored, matches, endings[ENDED_BY_USER + 1];
    double start;
} Answers;

static void answers_release(Answers *a)
{
    questions_close(&a->questions);
    for (int64_t i = 0; i < a->replies.count; i++)
        reply_free(&a->replies.items[i]);
    free(a->replies.items);
    json_decref(a->waiting);
    json_decref(a->kept);
    if (a->to && a->to != stdout)
        fclose(a->to); /* each line has been flushed */
}

/* ---- --out ---- */

static bool is_input(const Answers *a, const char *path)
{
    const Options *o = a->options;
    const Source *source = &a->generation->setup->source;
    bool found =
        (o->config && same_file(path, o->config)) || (o->chat_template && same_file(path, o->chat_template));
    for (int64_t i = 0; i < a->questions.files.count; i++)
        found |= same_file(path, a->questions.files.items[i]);
    Path name = path_resolved_name(path);
    for (const char *const *folder =
             (const char *const[]){source->base.folder.text, source->adapter.folder.text, NULL};
         *folder; folder++)
        found |= **folder && !text_ends_with(path, ".jsonl") &&
                 (same_file(path, path_join(*folder, name.text).text) ||
                  same_file(path, path_join(*folder, path_name(path)).text));
    return found;
}

/* What it holds stays until empty_out(). */
static Status open_out(Answers *a)
{
    const char *path = a->options->out;
    if (!path) {
        a->to = a->options->json ? NULL : stdout;
        a->kept = a->to ? NULL : json_array();
        return STATUS_OK;
    }
    if (is_folder(path) || text_ends_with(path, "/"))
        return FAIL_USAGE("--out %s is a folder; name a file, such as %s", path,
                          path_join(path, "answers.jsonl").text);
    if (file_bytes(path) > 0 && is_input(a, path))
        return FAIL_USAGE("--out %s is among the files that this run reads; name another", path);
    if (file_bytes(path) > 0 && !a->options->overwrite)
        return FAIL_USAGE("--out %s exists already; name another file, or add --overwrite to replace it",
                          path);
    TRY(folder_make(path_parent(path).text));
    if (!(a->to = fopen(path, "ae")))
        return FAIL("%s: cannot write it: %s; give another --out", path, strerror(errno));
    struct stat info;
    if (fstat(fileno(a->to), &info) == 0 && S_ISREG(info.st_mode) &&
        flock(fileno(a->to), LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK)
        return FAIL("%s: another run is writing it; wait for that, or give another --out", path);
    return STATUS_OK;
}

static Status fail_to_write(const Answers *a)
{
    return FAIL("cannot write to %s: %s", a->options->out ? a->options->out : "standard output",
                strerror(errno));
}

static Status empty_out(const Answers *a)
{
    const char *path = a->options->out;
    return path && file_bytes(path) > 0 && ftruncate(fileno(a->to), 0) != 0 ? fail_to_write(a) : STATUS_OK;
}

/* Writes the whole lines that no unfinished one stands before. */
static Status write_lines(Answers *a)
{
    for (json_t *line; json_object_get(line = json_array_get(a->waiting, 0), "text"); a->written++) {
        if (a->to == stdout && isatty(STDOUT_FILENO))
            clear_status();
        if (!a->to)
            json_array_append(a->kept, line);
        else if (json_dumpf(line, a->to, 0) != 0 || fputc('\n', a->to) == EOF || fflush(a->to) != 0)
            return fail_to_write(a);
        json_array_remove(a->waiting, 0);
    }
    return STATUS_OK;
}

/* ---- The plan ---- */

static Status compile_slots(const Answers *a, int64_t slots, bool *fits)
{
    const Setup *setup = a->generation->setup;
    TRY(generation_compile(a->generation, a->questions.longest_prompt, slots));
    *fits = compiled_fits(setup->compiled, setup->machine.budget);
    return STATUS_OK;
}

/* Where not even one slot fits, loading gives the usual advice. */
static Status compile_batch(const Answers *a)
{
    const Setup *setup = a->generation->setup;
    bool fits, is_given = a->options->origin.batch_size > DEFAULTED;
    int64_t usual = setup->machine.on_gpu ? GPU_BATCH : CPU_BATCH;
    TRY(compile_slots(a, MIN(is_given ? a->options->batch_size : usual, a->questions.count), &fits));
    int64_t wanted = generation_slots(a->generation), needed = setup->compiled->predicted;
    if (fits)
        return STATUS_OK;
    int64_t most = 0;
    for (int64_t too_many = wanted; too_many - most > 1;) {
        int64_t slots = (most + too_many) / 2;
        TRY(compile_slots(a, slots, &fits));
        *(fits ? &most : &too_many) = slots;
    }
    TRY(compile_slots(a, MAX(most, 1), &fits));
    if (fits && is_given)
        return FAIL_NO_FIT(
            "this run does not fit: %lld answers at a time, in up to %d tokens each, need %s, and the "
            "budget is %s; give --batch-size %lld, or fewer --max-tokens",
            (long long)wanted, generation_context(a->generation), size_text(needed).text,
            size_text(setup->machine.budget.bytes).text, (long long)most);
    if (fits)
        report_note(&CONSOLE,
                    "to fit in memory, the batch is %lld and not %lld; fewer --max-tokens would allow more",
                    (long long)most, (long long)wanted);
    return STATUS_OK;
}

/* ---- The loop ---- */

static atomic_int stop_request;
static atomic_llong requested_at; /* in milliseconds */

/* A later one ends a run that cannot write. */
static void on_stop_signal(int number)
{
    long long now = (long long)(seconds_now() * 1000);
    if (atomic_compare_exchange_strong(&stop_request, &(int){STATUS_OK}, (int)stop_status(number)))
        requested_at = now;
    else if (signal_insists(number) && requested_at && now - requested_at > ECHO_MILLISECONDS)
        _exit(stop_request);
}

static Status refill(Answers *a)
{
    for (int64_t slot = 0; slot < a->replies.count && a->started < a->questions.count; slot++) {
        Reply *reply = &a->replies.items[slot];
        if (reply->is_running)
            continue;
        json_t *line;
        TRY(questions_next(&a->questions, reply, &line));
        json_array_append_new(a->waiting, line);
        reply_start(a->generation, reply, a->started++);
    }
    return STATUS_OK;
}

/* Completes the lines of the replies that have just ended. */
static void collect(Answers *a)
{
    for (int64_t slot = 0; slot < a->replies.count; slot++) {
        const Reply *reply = &a->replies.items[slot];
        json_t *line = reply->text && reply->number >= a->written
                           ? json_array_get(a->waiting, reply->number - a->written)
                           : NULL;
        if (!line || json_object_get(line, "text"))
            continue;
        const json_t *reference = json_object_get(line, "reference");
        if (reference && reply->ending != ENDED_BY_USER) {
            bool matches = reply_matches(a->generation, reply, span_of_json(reference));
            json_object_set_new(line, "exact_match", json_boolean(matches));
            a->scored++;
            a->matches += matches;
        }
        json_object_update_new(line, reply_json(reply));
        a->tokens += reply->ids.count - reply->prompt_count;
        a->endings[reply->ending]++;
        a->finished += reply->ending != ENDED_BY_USER;
    }
}

static Status answer_all(Answers *a)
{
    while (a->written < a->questions.count) {
        if (stop_request != STATUS_OK) {
            status_describe("stopped");
            return (Status)stop_request;
        }
        TRY(refill(a));
        TRY(generation_step(a->generation, a->replies.items));
        collect(a);
        TRY(write_lines(a));
        if (isatty(STDERR_FILENO) || a->finished > 0)
            show_status(false, "answered %lld of %lld", (long long)a->finished,
                        (long long)a->questions.count);
    }
    return STATUS_OK;
}

/* No finished answer is lost, and no line moves: those that hold one up are written as far as they got. */
static Status write_before_stopping(Answers *a, Status why)
{
    if (a->to && ferror(a->to))
        return why;
    AUTO_FREE char *reason = text_copy(status_message());
    collect(a);
    int64_t last = a->started - 1;
    while (last >= a->written && !json_object_get(json_array_get(a->waiting, last - a->written), "text"))
        last--;
    for (int64_t slot = 0; slot < a->replies.count; slot++)
        if (a->replies.items[slot].number < last)
            reply_interrupt(a->generation, &a->replies.items[slot]);
    collect(a);
    TRY(write_lines(a));
    Path cut = path_format(", of which %lld ended by \"interrupt\"", (long long)a->endings[ENDED_BY_USER]);
    status_describe("%s; lines are written for the first %lld of %lld records%s", reason,
                    (long long)a->written, (long long)a->questions.count,
                    a->endings[ENDED_BY_USER] ? cut.text : "");
    return why;
}

static void print_summary(const Answers *a, bool is_whole)
{
    const Options *o = a->options;
    double seconds = seconds_now() - a->start, speed = (double)a->tokens / seconds;
    json_auto_t *result = json_pack("{s:I, s:I, s:i, s:f, s:f}", "examples", (json_int_t)a->written, "tokens",
                                    (json_int_t)a->tokens, "batch_size", generation_slots(a->generation),
                                    "seconds", seconds, "tokens_per_second", speed);
    double score = (double)a->matches / (double)MAX(a->scored, 1);
    if (a->scored && is_whole)
        json_object_update_new(
            result, json_pack("{s:I, s:f}", "references", (json_int_t)a->scored, "exact_match", score));
    json_object_update_new(result, json_pack("{s:O*}", "answers", a->kept));
    profile_summarise(a->generation->setup->loaded->profile, result);
    clear_status();
    for (Ending ending = 0; ending < ENDED_BY_USER; ending++) {
        int64_t count = a->endings[ending];
        if (count)
            generation_note_ending(a->generation, ending,
                                   path_format("%lld answer%s", (long long)count, plural(count)).text, count);
    }
    print_profile(stderr, result, "step");
    if (o->json)
        print_json(result);
    if (o->json || !is_whole)
        return;
    FILE *to = o->out ? stdout : stderr;
    print_line(to, "%lld answer%s in %.1f s, %d at a time, at %.0f tokens/s%s%s", (long long)a->written,
               plural(a->written), seconds, generation_slots(a->generation), speed, o->out ? ": " : "",
               o->out ? o->out : "");
    if (a->scored)
        print_line(to, "exact match %.2f%% (%lld of %lld)", 100 * score, (long long)a->matches,
                   (long long)a->scored);
}

Status answer_data(Generation *generation)
{
    Setup *setup = generation->setup;
    AUTO(answers_release) Answers a = {generation, &setup->settings.options, .waiting = json_array()};
    TRY(questions_read(generation, &a.questions));
    TRY(generation_limit_tokens(generation, a.questions.has_chats,
                                MIN(2 * a.questions.longest_reference, MAX_TOKENS)));
    TRY(compile_batch(&a));
    TRY(open_out(&a));
    TRY(load_or_explain(setup));
    TRY(empty_out(&a));
    clear_status();
    while (a.replies.count < generation_slots(generation))
        ARRAY_PUSH(&a.replies, (Reply){0});
    handle_stop_signals(on_stop_signal);
    a.start = seconds_now();
    Status status = answer_all(&a);
    if (status != STATUS_OK)
        status = write_before_stopping(&a, status);
    print_summary(&a, status == STATUS_OK);
    return status;
}
