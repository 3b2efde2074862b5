#include "data/json.h"

#include <errno.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "data/files.h"
#include "data/json_dialect.h"
#include "engine/base/util.h"

/* Only a vocabulary needs the higher limit. Other files are held for a whole run, and copied. */
static int64_t value_limit(const char *path)
{
    bool is_vocabulary = text_ends_with(path, "tokenizer.json") || text_ends_with(path, "vocab.json");
    return is_vocabulary ? JSON_VOCABULARY_VALUE_LIMIT : JSON_VALUE_LIMIT;
}

static Status parse_object(const char *path, char **text, size_t size, json_t **object)
{
    TRY(refuse_lfs_pointer(path, *text, size));
    TRY(json_recode_as_utf8(path, text, &size));
    TRY(json_size_add(path, *text, size, value_limit(path), &(JsonSize){0}));
    json_error_t error;
    json_t *value = json_loadb(*text, size, JSON_ALLOW_NUL, &error);
    if (!value && json_respell_strictly(text, &size, true))
        value = json_loadb(*text, size, JSON_ALLOW_NUL, &error);
    if (!value)
        return FAIL("%s:%d: not valid JSON (%s); mend the file or fetch it again", path, error.line,
                    error.text);
    if (!json_is_object(value)) {
        json_decref(value);
        return FAIL("%s:1: expected a JSON object, {...}", path);
    }
    *object = value;
    return STATUS_OK;
}

Status json_read_object(const char *path, json_t **object)
{
    char *text;
    size_t size;
    TRY(file_read(path, JSON_FILE_LIMIT, &text, &size));
    Status status = parse_object(path, &text, size, object);
    free(text);
    return status;
}

/* It is streamed, since a summary's text can be as large as the run. */
Status json_write_file(const char *path, const json_t *value)
{
    Path draft = path_format("%s.%d.part", path, (int)getpid());
    FILE *file = fopen(draft.text, "we");
    bool written = file && json_dumpf(value, file, JSON_INDENT(2) | JSON_REAL_PRECISION(15)) == 0 &&
                   fputc('\n', file) != EOF;
    if (file && fclose(file) == 0 && written && rename(draft.text, path) == 0)
        return STATUS_OK;
    Status status = FAIL("%s: cannot write it: %s", path, strerror(errno));
    unlink(draft.text);
    return status;
}

json_t *json_member(const json_t *object, const char *key)
{
    json_t *member = json_object_get(object, key);
    return json_is_null(member) ? NULL : member;
}

json_t *json_finite(double value)
{
    return isfinite(value) ? json_real(value) : json_null();
}

json_t *json_text(const char *text)
{
    json_t *string = json_string(text);
    if (string)
        return string;
    char *plain = text_copy(text);
    for (char *c = plain; *c; c++)
        if (*c & 0x80)
            *c = '?';
    string = json_string(plain);
    free(plain);
    return string;
}

bool text_is_utf8(const char *text)
{
    json_t *string = json_string(text);
    bool valid = string != NULL;
    json_decref(string);
    return valid;
}
