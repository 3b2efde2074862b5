/* Examples that come as token ids already. */
#pragma once

#include <jansson.h>

#include "data/dataset/intake.h"

/* A record's lists. Any but `ids` may be null. */
typedef struct {
    const json_t *ids, *labels;
    const json_t *attention;           /* 0 marks padding at either end, which is left out */
    json_t *masks;                     /* an object of lists; a token is trained only if each has 1 for it */
    const json_t *lengths, *positions; /* either tells apart the examples of a packed row */
} IdRecord;

Status add_ids(Intake *intake, const IdRecord *record);

/* A labelled example, with its token types and without the padding that `mask` marks. It is left as the
 * draft. */
Status draft_typed_ids(Intake *intake, const json_t *ids, const json_t *types, const json_t *mask);
