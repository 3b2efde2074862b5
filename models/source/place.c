#include "models/source/place.h"

#include <stdlib.h>
#include <string.h>

#include "data/tokenizer/tokenizer.h"
#include "engine/base/suggest.h"
#include "models/families/families.h"

Status place_fetch(const Place *place, const char *name, bool *has)
{
    if (!place->repo) {
        *has = place->folder.text[0] && is_file(path_join(place->folder.text, name).text);
        return STATUS_OK;
    }
    TRY(hub_has(place->repo, name, has));
    return *has ? hub_fetch(place->repo, name) : STATUS_OK;
}

static Status refuse_unknown(const char *name, const char *hub_says)
{
    Suggestion suggestion = {name};
    for (int i = 0; preset_name(i); i++)
        suggest(&suggestion, preset_name(i));
    if (suggestion.best)
        return FAIL("%s: no such folder or preset; did you mean %s?", name, suggestion.best);
    if (hub_says)
        return FAIL("%s (there is no folder or preset of that name either)", hub_says);
    return FAIL("%s: no such folder; give a model's folder, a Hub id (ORG/NAME), a config.json or a preset",
                name);
}

Status place_open(const char *name, const char *revision, const Reporter *reporter, Place *place)
{
    if (is_folder(name)) {
        place->folder = path_format("%s", name);
        return STATUS_OK;
    }
    if (!hub_is_repo_id(name) || text_ends_with(name, ".json"))
        return refuse_unknown(name, NULL);
    if (hub_open(name, revision, reporter, &place->repo) != STATUS_OK)
        return revision ? STATUS_FAILED : refuse_unknown(name, status_message());
    place->folder = path_format("%s", hub_folder(place->repo));
    return STATUS_OK;
}

const char *place_name(const Place *place)
{
    return place->repo ? hub_id(place->repo) : place->folder.text;
}

bool place_hub_name(const Place *place, HubName *name)
{
    if (!place->repo)
        return hub_is_snapshot(place->folder.text, name);
    *name = (HubName){path_format("%s", hub_id(place->repo)), path_format("%s", hub_commit(place->repo))};
    return true;
}

bool holds_model(const char *folder)
{
    return is_file(path_join(folder, MODEL_CONFIG).text) &&
           (is_file(path_join(folder, MODEL_WEIGHTS).text) ||
            is_file(path_join(folder, MODEL_WEIGHTS ".index.json").text));
}

/* Where the Hub gave no list of files, only the one that heft itself reads can be asked for. */
static Status fetch_more_templates(const Place *place)
{
    bool has;
    for (int i = 0; place->repo && hub_listed_name(place->repo, i); i++) {
        const char *name = hub_listed_name(place->repo, i);
        if (text_starts_with(name, MORE_TEMPLATES "/") && text_ends_with(name, ".jinja"))
            TRY(place_fetch(place, name, &has));
    }
    return place_fetch(place, TOOL_TEMPLATE, &has);
}

Status place_fetch_tokenizer(const Place *place, bool *has_vocabulary)
{
    *has_vocabulary = false;
    for (const char *const *name = TOKENIZER_FILES; *name; name++) {
        bool has;
        TRY(place_fetch(place, *name, &has));
        *has_vocabulary |=
            has && (text_starts_with(*name, "tokenizer.") || text_starts_with(*name, "vocab."));
    }
    return fetch_more_templates(place);
}

Status place_fetch_templates(const Place *place)
{
    bool has;
    TRY(place_fetch(place, CHAT_TEMPLATE_FILE, &has));
    if (!has)
        TRY(place_fetch(place, "tokenizer_config.json", &has));
    if (!has)
        return FAIL("%s: it has no chat template%s; name a model that chats", place_name(place),
                    hub_offline_reason(place->repo) ? " in the cache" : "");
    return fetch_more_templates(place);
}

#define CHECKPOINT_PREFIX "checkpoint-"

Path checkpoint_path(const char *folder, int64_t step)
{
    return path_join(folder, path_format(CHECKPOINT_PREFIX "%lld", (long long)step).text);
}

int64_t checkpoint_step_in_name(const char *name, const char *ending)
{
    long long step =
        text_starts_with(name, CHECKPOINT_PREFIX) ? strtoll(name + strlen(CHECKPOINT_PREFIX), NULL, 10) : 0;
    return step > 0 && text_equal(name, path_format(CHECKPOINT_PREFIX "%lld%s", step, ending).text) ? step
                                                                                                    : 0;
}

static Status add_step(const void *context, const char *name)
{
    Steps *steps = *(Steps *const *)context;
    int64_t step = checkpoint_step_in_name(name, "");
    if (step > 0)
        ARRAY_PUSH(steps, step);
    return STATUS_OK;
}

static int by_step(const void *a, const void *b)
{
    int64_t first = *(const int64_t *)a, second = *(const int64_t *)b;
    return (first > second) - (first < second);
}

Steps checkpoint_steps(const char *folder)
{
    Steps steps = {0}, *found = &steps;
    folder_each(folder, add_step, &found);
    if (steps.count > 0)
        qsort(steps.items, steps.count, sizeof *steps.items, by_step);
    return steps;
}
