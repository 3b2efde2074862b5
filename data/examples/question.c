#include "data/examples/question.h"

#include "data/examples/chat.h"
#include "data/formats/table_rows.h"

static Status lines_open(RecordReader *reader)
{
    return LINES_FORMAT.open(reader);
}

static Status lines_next(RecordReader *reader, json_t **record)
{
    json_auto_t *line = NULL;
    TRY(LINES_FORMAT.next(reader, &line));
    *record = line ? json_pack("{sO}", "prompt", json_object_get(line, "text")) : NULL;
    return STATUS_OK;
}

static void lines_close(RecordReader *reader)
{
    LINES_FORMAT.close(reader);
}

const RecordFormat PROMPT_LINES_FORMAT = {NULL,       false,      sizeof(TableRows),
                                          lines_open, lines_next, lines_close};

/* The encoder's context while it reads a record. */
typedef struct {
    Encoder *encoder;
    bool is_scored;
} Asker;

Status ask(Encoder *encoder, Question question)
{
    question.is_scored = ((const Asker *)encoder->context)->is_scored;
    question.at = encoder->at;
    return encoder->options->on_question(encoder->options->context, &question);
}

static Status ask_tokens(void *asker, Encoded encoded)
{
    return ask(((Asker *)asker)->encoder, (Question){.tokens = encoded.example});
}

/* Removes the marks by which training would drop the record, and returns whether there were any. */
static bool remove_rejections(const Columns *columns, json_t *record)
{
    bool has_kto_form = !columns->text && record_value_among(record, NAMES("completion", "messages",
                                                                           "conversations", "conversation"));
    for (const char *const *key = (const char *const[]){columns->text, columns->pair, NULL}; *key; key++)
        has_kto_form |= json_is_array(record_value(record, *key));
    bool found = false;
    const char *key;
    json_t *value;
    void *next;
    json_object_foreach_safe(record, next, key, value)
    {
        bool rates =
            is_record_verdict(key, value) || (has_kto_form && key_is_among(key, NAMES("label", "kto_tag")));
        if (rates && verdict_of(value) == VERDICT_SKIP) {
            json_object_del(record, key);
            found = true;
        }
    }
    return found;
}

/* Training would take a lone column for a text, and has no use for messages that are a "prompt" alone. */
static json_t *with_usual_keys(Encoder *encoder, json_t *record)
{
    Columns *columns = &encoder->columns;
    json_t *lone = columns->text && !columns->pair ? record_value(record, columns->text) : NULL;
    if (json_is_string(lone) && record_key_role(columns->text) != KEY_WHOLE_RECORD) {
        *columns = (Columns){0};
        return json_pack("{sO}", "prompt", lone);
    }
    json_t *copy = json_copy(record), *prompt = json_object_get(record, "prompt");
    if (!columns->text && json_is_array(prompt) && !rejected_answer_key(record) &&
        !record_value_among(record, NAMES("completion", "messages"))) {
        json_object_set(copy, "messages", prompt);
        json_object_del(copy, "prompt");
    }
    return copy;
}

Status encode_question(Encoder *encoder, json_t *record)
{
    const Encoder before = *encoder;
    json_auto_t *usual = with_usual_keys(encoder, record);
    Asker asker = {encoder, !remove_rejections(&encoder->columns, usual)};
    encoder->emit = ask_tokens;
    encoder->context = &asker;
    encoder->has_noted_chat = true; /* that note is about training */
    Status status = encode_record(encoder, usual);
    encoder->emit = before.emit;
    encoder->context = before.context;
    encoder->columns = before.columns;
    return status;
}
