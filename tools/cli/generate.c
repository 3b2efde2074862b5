#include "tools/cli/chat.h"
#include "tools/cli/commands.h"
#include "tools/train/result/profile.h"

static Status answer_prompt(Setup *setup, Generation *generation)
{
    bool as_json = setup->settings.options.json;
    TRY(generation_from_prompt(generation));
    TRY(generation_compile(generation));
    TRY(load_or_explain(setup));
    clear_status();
    double start = seconds_now();
    TRY(generation_run(generation, as_json ? NULL : &(Listener){print_piece, .context = stdout}));
    double speed = (double)(generation->ids.count - generation->prompt_count) / (seconds_now() - start);
    json_t *result = generation_json(generation);
    json_object_set_new(result, "tokens_per_second", json_real(speed));
    profile_summarise(setup->loaded->profile, result);
    if (as_json)
        print_json(result);
    else
        putchar('\n');
    clear_status();
    print_profile(stderr, result, "token"); /* standard output is the text's */
    json_decref(result);
    generation_note_ending(generation);
    return STATUS_OK;
}

Status command_generate(const Options *o, Setup **setup)
{
    if (!o->prompt && o->origin.profile == GIVEN && o->profile)
        return FAIL_USAGE("--profile times one answer, and not a chat; add --prompt TEXT");
    TRY(open_run(o, (Goal){MODE_GENERATE}, setup));
    Generation generation = {0};
    Status status = generation_open(*setup, &generation);
    if (status == STATUS_OK)
        status = o->prompt ? answer_prompt(*setup, &generation) : hold_chat(&generation);
    generation_free(&generation);
    return status;
}
