#include "tools/cli/dialogue.h"

#include <stdlib.h>

#define USUAL_CONTEXT 4096
#define LEAST_CONTEXT 512 /* that the default shrinks to, to fit in memory */

static Status plan_context(Job *job, int32_t context)
{
    compiled_free(job->compiled);
    job->compiled = NULL;
    return job_plan(job, (GenerationSize){MIN(context, PROMPT_CHUNK), context});
}

static Status plan_usual_context(Job *job)
{
    int32_t usual = MIN(USUAL_CONTEXT, job->source.config.max_positions), context = usual;
    TRY(plan_context(job, context));
    while (!job_fits(job) && context / 2 >= LEAST_CONTEXT)
        TRY(plan_context(job, context /= 2));
    if (context < usual && job_fits(job))
        report_note(job->reporter, "to fit in memory, the chat holds %d tokens and not %d", context, usual);
    return STATUS_OK;
}

Status dialogue_plan(Job *job, Dialogue *d)
{
    const Option *context = &job->options.context;
    TRY(generation_open(job, &d->generation));
    dialogue_clear(job, d);
    return context->origin == UNSET ? plan_usual_context(job) : plan_context(job, (int32_t)context->integer);
}

void dialogue_free(Dialogue *d)
{
    generation_free(&d->generation);
    json_decref(d->messages);
}

void dialogue_clear(const Job *job, Dialogue *d)
{
    json_decref(d->messages);
    d->messages = messages_create(&job->options);
}

/* Makes the prompt of `messages`, less the exchanges that must go. A drop means reading the whole history
 * again, so it frees a quarter more than it must, for the turns to come. */
static Status encode_within_context(Job *job, Dialogue *d, json_t *messages)
{
    Generation *g = &d->generation;
    int64_t context = generation_context(job),
            room = context - MIN(job->options.max_tokens - 1, context / 2);
    size_t oldest = job->options.origin.system != UNSET;
    TRY(generation_from_messages(job, g, messages));
    for (d->dropped = 0; json_array_size(messages) > oldest + 1; d->dropped++) {
        if (g->prompt_count <= (d->dropped ? room - room / 4 : room))
            break;
        json_array_remove(messages, oldest);
        json_array_remove(messages, oldest);
        TRY(generation_from_messages(job, g, messages));
    }
    if (g->prompt_count > context)
        return FAIL("this message takes %lld tokens, and the chat holds %lld; shorten it, or raise --context",
                    (long long)g->prompt_count, (long long)context);
    return STATUS_OK;
}

Status dialogue_ask(Job *job, Dialogue *d, Span question)
{
    if (span_valid_size(question) < question.size || memchr(question.bytes, 0, question.size))
        return FAIL("this message is not UTF-8 text; convert it, with iconv for example");
    char *text = text_format("%.*s", (int)question.size, question.bytes);
    json_t *messages = json_copy(d->messages);
    messages_add(messages, "user", text);
    free(text);
    Status status = encode_within_context(job, d, messages);
    json_decref(status == STATUS_OK ? d->messages : messages);
    TRY(status);
    d->messages = messages;
    if (d->dropped > 0)
        report_note(job->reporter,
                    "the chat's %d tokens are full, so the model forgets the oldest %lld exchange%s; "
                    "--context sets how many it holds",
                    generation_context(job), (long long)d->dropped, d->dropped == 1 ? "" : "s");
    return STATUS_OK;
}

Status dialogue_answer(Job *job, Dialogue *d, const Listener *listener)
{
    const Generation *g = &d->generation;
    TRY(generation_run(job, &d->generation, listener));
    if (g->ids.count > g->prompt_count)
        messages_add(d->messages, "assistant", g->text);
    else
        json_array_remove(d->messages, json_array_size(d->messages) - 1);
    return STATUS_OK;
}
