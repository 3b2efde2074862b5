#include "tools/job/host_needs.h"

#include <stdlib.h>

#include "data/files.h"
#include "data/json_size.h"

/* Fitted to the operating system's figures for the tokenizers of BERT, GPT-2, Phi-3, Qwen and Llama 3. */
enum {
    BYTES_PER_VALUE = 80, /* in Jansson's tree */
    BYTES_PER_CONTAINER = 60,
    KEPT_BYTES_PER_VALUE = 16,
};

/* The most that was measured, with 100,000 classes. */
enum { BYTES_PER_CLASS_NAME = 900, BYTES_PER_CLASS_SCORE = 800 };

HostNeeds tokenizer_needs(const char *folder)
{
    Path path = path_join(folder, "tokenizer.json");
    char *text;
    size_t length;
    if (!folder[0] || !is_file(path.text) ||
        file_read(path.text, JSON_FILE_LIMIT, &text, &length) != STATUS_OK)
        return (HostNeeds){0};
    JsonSize size = {0};
    Status status = json_size_add(path.text, text, length, JSON_VOCABULARY_VALUE_LIMIT, &size);
    free(text);
    if (status != STATUS_OK) /* its reader will refuse it as quickly */
        return (HostNeeds){0};
    return (HostNeeds){size.bytes + BYTES_PER_VALUE * size.values + BYTES_PER_CONTAINER * size.containers,
                       KEPT_BYTES_PER_VALUE * size.values};
}

int64_t classes_kept_bytes(int32_t classes, bool scored)
{
    return (int64_t)classes * (BYTES_PER_CLASS_NAME + (scored ? BYTES_PER_CLASS_SCORE : 0));
}
