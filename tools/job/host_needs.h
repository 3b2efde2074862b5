/* What a job takes of the host's memory for its tokenizer and its classes, which lie outside the plan. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

typedef struct {
    int64_t reading; /* at the peak of reading the tokenizer, before the plan's memory is taken */
    int64_t kept;    /* beside the plan's memory */
} HostNeeds;

/* From the size of the folder's tokenizer.json, with no parsing. They are 0 where it has none. */
HostNeeds tokenizer_needs(const char *folder);

/* For the classes' names, and their scores if there is an evaluation, in the forms that config.json, the
 * summary and the report take. */
int64_t classes_kept_bytes(int32_t classes, bool scored);
