#include "tools/cli/generate.h"

#include "tools/train/result/profile_rows.h"

void print_piece(void *stream, const char *piece)
{
    print_prose(stream, piece);
    fflush(stream);
}

json_t *generation_json(const Generation *g)
{
    static const char *const endings[] = {[ENDED_BY_STOP] = "stop",
                                          [ENDED_BY_MAX_TOKENS] = "max-tokens",
                                          [ENDED_BY_CONTEXT] = "context",
                                          [ENDED_BY_USER] = "interrupt"};
    return json_pack("{s:s, s:o, s:o, s:s}", "text", g->text, "token_ids",
                     ids_json(g->ids.items + g->prompt_count, g->ids.count - g->prompt_count), "prompt_ids",
                     ids_json(g->ids.items, g->prompt_count), "ended_by", endings[g->ending]);
}

static Status generate(Job *job, Generation *generation)
{
    bool as_json = job->options.json;
    TRY(generation_open(job, generation));
    TRY(generation_from_prompt(job, generation));
    TRY(generation_plan(job, generation));
    TRY(load_or_explain(job));
    clear_status();
    double start = seconds_now();
    TRY(generation_run(job, generation, as_json ? NULL : &(Listener){print_piece, .context = stdout}));
    double speed = (double)(generation->ids.count - generation->prompt_count) / (seconds_now() - start);
    json_t *result = generation_json(generation);
    json_object_set_new(result, "tokens_per_second", json_real(speed));
    profile_summarise(job->profile, result);
    if (as_json)
        print_json(result);
    else
        putchar('\n');
    clear_status();
    print_profile(stderr, result, "token"); /* standard output is the text's */
    json_decref(result);
    generation_note_ending(job, generation);
    return STATUS_OK;
}

Status command_generate(Job *job)
{
    const Options *o = &job->options;
    if (o->origin.prompt == UNSET && o->origin.profile == GIVEN && o->profile)
        return FAIL_USAGE("--profile times one answer, and not a chat; add --prompt TEXT");
    if (o->origin.prompt == UNSET)
        return hold_chat(job);
    Generation generation = {0};
    Status status = generate(job, &generation);
    generation_free(&generation);
    return status;
}
