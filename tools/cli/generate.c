#include "tools/cli/answers.h"
#include "tools/cli/chat.h"
#include "tools/cli/commands.h"
#include "tools/train/result/profile.h"

static Status take_prompt(const Generation *g, const Options *o, TokenIds *ids)
{
    json_auto_t *messages = messages_create(o);
    messages_add(messages, "user", o->prompt);
    TRY(g->chat ? prompt_from_chat(g, (Conversation){messages}, ids)
                : prompt_from_text(g, span_of(o->prompt), ids));
    return prompt_check_length(g, ids->count);
}

static Status answer_prompt(Setup *setup, Generation *generation)
{
    bool as_json = setup->settings.options.json;
    AUTO(reply_free) Reply reply = {.is_answer = generation->chat};
    TRY(take_prompt(generation, &setup->settings.options, &reply.ids));
    TRY(generation_compile(generation, reply.ids.count, 1));
    TRY(load_or_explain(setup));
    clear_status();
    double start = seconds_now();
    reply_start(generation, &reply, 0);
    TRY(generation_finish(generation, &reply, as_json ? NULL : &(Listener){print_piece, .context = stdout}));
    double speed = (double)(reply.ids.count - reply.prompt_count) / (seconds_now() - start);
    json_t *result = reply_json(&reply);
    json_object_set_new(result, "tokens_per_second", json_real(speed));
    profile_summarise(setup->loaded->profile, result);
    if (as_json)
        print_json(result);
    else
        putchar('\n');
    clear_status();
    print_profile(stderr, result, "token"); /* standard output is the text's */
    json_decref(result);
    generation_note_ending(generation, reply.ending, reply.is_answer ? "the answer" : "the text", 1);
    return STATUS_OK;
}

static Status check_no_template_needed(const Options *o)
{
    bool chats = !o->prompt && !answers_data(o);
    if (!chats && !o->system)
        return STATUS_OK;
    return FAIL_USAGE("%s has no chat template, which %s needs; %s, or give the --chat-template that it was "
                      "trained with, such as plain or chatml",
                      o->model, chats ? "a chat" : "--system",
                      chats ? "continue a text with --prompt TEXT" : "leave that out");
}

static Status check_options(const Options *o)
{
    if (o->prompt && o->origin.data == GIVEN)
        return FAIL_USAGE("--prompt and --data both say what to answer; give one");
    if (answers_data(o))
        return STATUS_OK;
    for (const char *const *name =
             NAMES("out", "overwrite", "batch-size", "encoding", "text-column", "separator", "header");
         *name; name++)
        if (option_origin(o, option_named(*name)) == GIVEN)
            return FAIL_USAGE("--%s is for answering a file; add --data FILE, or leave it out", *name);
    if (!o->prompt && o->origin.profile == GIVEN && o->profile)
        return FAIL_USAGE("--profile times answers, and not a chat; add --prompt TEXT or --data FILE");
    return STATUS_OK;
}

Status command_generate(const Options *o, Setup **setup)
{
    TRY(check_options(o));
    TRY(open_run(o, (Goal){MODE_GENERATE}, setup));
    AUTO(generation_free) Generation generation = {0};
    TRY(generation_open(*setup, &generation));
    if (!generation.chat)
        TRY(check_no_template_needed(o));
    if (answers_data(o))
        return answer_data(&generation);
    TRY(generation_limit_tokens(&generation, generation.chat, 0));
    return o->prompt ? answer_prompt(*setup, &generation) : hold_chat(&generation);
}
