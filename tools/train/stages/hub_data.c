#include "tools/train/stages/hub_data.h"

#include "data/hub/dataset.h"

/* A dataset that the options name, and its split for each use. Null is for none. */
typedef struct {
    const char *id;
    HubDataset *dataset;
    bool in_data, in_eval_data;
    const char *main, *held_out;
} Named;

typedef ARRAY(Named) NamedList;

static void named_list_close(NamedList *all)
{
    for (int64_t i = 0; i < all->count; i++)
        hub_dataset_close(all->items[i].dataset);
    free(all->items);
}

static Named *find_named(const NamedList *all, const char *id)
{
    for (int64_t i = 0; i < all->count; i++)
        if (text_equal(all->items[i].id, id))
            return &all->items[i];
    return NULL;
}

bool wants_own_held_out(const Settings *s)
{
    const Options *o = &s->options;
    return trains(s) && !s->goal.trial && o->origin.eval_data == UNSET && o->origin.eval_split <= DEFAULTED;
}

/* From REV, or ORG/NAME@REV,... Empty for a dataset that is not in the list. */
static Path revision_of(const char *option, const char *id)
{
    Path list = path_format("%s", option ? option : ""), prefix = path_format("%s@", id), found = {""};
    for (char *rest = list.text; rest;) {
        const char *item = strsep(&rest, ",");
        if (text_starts_with(item, prefix.text))
            return path_format("%s", item + strlen(prefix.text));
        if (!strchr(item, '@'))
            found = path_format("%s", item);
    }
    return found;
}

static Status open_named(const Settings *s, const Paths *paths, NamedList *all)
{
    for (int64_t i = 0; i < paths->list.count; i++) {
        const char *id = paths->list.items[i];
        if (!names_hub_dataset(id))
            continue;
        Named *named = find_named(all, id);
        if (!named) {
            Path revision = revision_of(s->options.data_revision, id);
            ARRAY_PUSH(all, (Named){id});
            named = &all->items[all->count - 1];
            TRY(hub_dataset_open(id, revision.text[0] ? revision.text : NULL, s->reporter, &named->dataset));
        }
        *(paths == &s->options.data ? &named->in_data : &named->in_eval_data) = true;
    }
    return STATUS_OK;
}

/* Among several datasets, --subset is for those that have it. */
static Status choose_subsets(const NamedList *all, const char *subset)
{
    bool is_known = false;
    for (int64_t i = 0; i < all->count; i++)
        is_known |= hub_dataset_has_subset(all->items[i].dataset, subset);
    for (int64_t i = 0; i < all->count; i++) {
        HubDataset *dataset = all->items[i].dataset;
        TRY(hub_dataset_choose_subset(dataset,
                                      !is_known || hub_dataset_has_subset(dataset, subset) ? subset : NULL));
    }
    return STATUS_OK;
}

static Status choose_splits(const Settings *s, Named *n)
{
    const Options *o = &s->options;
    NameList choices = hub_dataset_splits(n->dataset);
    bool takes_split = n->in_data || !any_names_hub_dataset(&o->data.list);
    const char *given = takes_split ? o->split : NULL;
    if (given && !hub_dataset_has_split(n->dataset, given))
        return FAIL("%s: it has no split %s; --split takes %s", n->id, quoted(given).text, choices.text);
    if (n->in_data) {
        bool evaluates =
            s->goal.mode == MODE_EVALUATE || s->goal.mode == MODE_PREDICT || s->goal.mode == MODE_GENERATE;
        n->main = given || !evaluates ? given : hub_dataset_held_out_split(n->dataset, NULL);
        n->main = n->main ? n->main : hub_dataset_training_split(n->dataset);
        if (!n->main)
            return FAIL("%s: it has no split \"train\"; choose one with --split: %s", n->id, choices.text);
    }
    if (n->in_eval_data || (!given && wants_own_held_out(s)))
        n->held_out = given && !n->in_data ? given : hub_dataset_held_out_split(n->dataset, n->main);
    if (n->in_eval_data && !n->held_out)
        return FAIL("%s: it has no validation or test split for --eval-data, only %s; %s", n->id,
                    choices.text,
                    takes_split && !n->in_data ? "choose one with --split"
                                               : "hold out a part of --data with --eval-split 0.05 instead");
    return STATUS_OK;
}

static void free_list(void *list)
{
    string_list_free(list);
    free(list);
}

/* Gives the datasets' splits for `purpose`, and the other paths, in their order. */
static Status fetch(const Settings *s, const NamedList *all, const Paths *paths, FilePurpose purpose,
                    Paths *local)
{
    Pool *pool = s->options.pool;
    StringList *files = pool_keep(pool, host_zeroed(1, sizeof *files), free_list);
    for (int64_t i = 0; i < paths->list.count; i++) {
        const Named *n = find_named(all, paths->list.items[i]);
        const char *split = !n ? NULL : purpose == FILES_ALL ? n->main : n->held_out;
        if (split)
            TRY(hub_dataset_fetch(n->dataset, split, files));
        else if (!n && purpose == FILES_HELD_OUT)
            TRY(choose_data_files(&(StringList){&paths->list.items[i], 1}, (FileChoice){purpose}, s->reporter,
                                  files));
        else if (!n)
            string_list_add(files, paths->list.items[i]);
    }
    if (files->count > 0)
        *local = (Paths){*files, pool_keep(pool, text_copy(string_list_name(files).text), free)};
    return STATUS_OK;
}

/* options_check() took it on trust that a dataset has a held-out split. */
static Status check_without_held_out(const Settings *s, const Paths *files)
{
    Options asked = s->asked;
    asked.data = *files;
    CLEAR(&asked, subset);
    CLEAR(&asked, split);
    CLEAR(&asked, data_revision);
    return options_check(&asked);
}

Status hub_data_fetch(const Settings *s, LocalData *local)
{
    const Options *o = &s->options;
    *local = (LocalData){o->data, o->eval_data};
    AUTO(named_list_close) NamedList all = {0};
    TRY(open_named(s, &o->data, &all));
    TRY(open_named(s, &o->eval_data, &all));
    if (all.count == 0)
        return STATUS_OK;
    TRY(choose_subsets(&all, o->subset));
    Path revisions = {""};
    for (int64_t i = 0; i < all.count; i++) {
        Named *n = &all.items[i];
        TRY(choose_splits(s, n));
        text_append(revisions.text, sizeof revisions.text, "%s%s@%s", i ? "," : "", n->id,
                    hub_commit(hub_dataset_repo(n->dataset)));
        if (n->held_out && wants_own_held_out(s) && local->held_out_split != SPLIT_VALIDATION)
            local->held_out_split = split_by_name(n->held_out, true);
    }
    local->revisions = pool_keep(o->pool, text_copy(revisions.text), free);
    TRY(fetch(s, &all, &o->data, FILES_ALL, &local->data));
    TRY(fetch(s, &all, &o->eval_data, FILES_TO_EVALUATE, &local->eval_data));
    if (local->held_out_split == SPLIT_NONE)
        return wants_own_held_out(s) ? check_without_held_out(s, &local->data) : STATUS_OK;
    if (fetch(s, &all, &o->data, FILES_HELD_OUT, &local->held_out) != STATUS_OK)
        return FAIL("%s\n" WITHOUT_HELD_OUT, status_message());
    return STATUS_OK;
}
