#include "tools/train/result/warnings.h"

#include <stdlib.h>

#include "tools/train/stages/ranks.h"

json_t *warnings_json(const Reporter *reporter)
{
    json_t *list = json_array();
    for (int64_t i = 0; reporter && reporter->warnings && i < reporter->warnings->count; i++)
        json_array_append_new(list, json_text(reporter->warnings->items[i]));
    return list;
}

void warnings_restore(const Reporter *reporter, const json_t *list)
{
    for (size_t i = 0; reporter && i < json_array_size(list); i++)
        if (json_is_string(json_array_get(list, i)))
            warnings_add(reporter->warnings, json_string_value(json_array_get(list, i)));
}

Status warnings_gather(const Job *job)
{
    json_t *own = warnings_json(job->reporter);
    char *own_text = json_dumps(own, JSON_COMPACT);
    Status status = STATUS_OK;
    for (int rank = 1; status == STATUS_OK && rank < job->options.ranks.count; rank++) {
        char *text;
        status = lockstep_share_text(job, rank, own_text, &text);
        json_t *list = status == STATUS_OK ? json_loads(text, 0, NULL) : NULL;
        warnings_restore(job->reporter, list);
        json_decref(list);
        free(text);
    }
    free(own_text);
    json_decref(own);
    return status;
}
