#include "data/dataset/ignored_keys.h"

#include "data/dataset/keys.h"

#define MOST_NAMED 32 /* since every record may have keys of its own */

bool is_newly_ignored(Intake *intake, const char *key)
{
    if (!intake->ignored_keys)
        intake->ignored_keys = json_object();
    if (json_object_get(intake->ignored_keys, key))
        return false;
    size_t limit = key_hints_at_training(key) ? 2 * MOST_NAMED : MOST_NAMED;
    return json_object_size(intake->ignored_keys) < limit &&
           json_object_set_new_nocheck(intake->ignored_keys, key, json_true()) == 0;
}

void tell_ignored(Intake *intake, bool warns, const char *text)
{
    (warns ? intake_warn : intake_remark)(intake, REMARK_IGNORED_KEY, "%s", text);
    intake->remarked[REMARK_IGNORED_KEY] = false;
}
