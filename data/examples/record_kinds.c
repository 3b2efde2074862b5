/* What a language model's record is, by its keys. Each kind is one row of KINDS. */
#include "data/examples/pairs.h"
#include "data/formats/splits.h"

/* Several names for one thing. Where a record has more than one, the first is read. */
#define MESSAGES "messages", "conversations", "conversation"
#define SYSTEMS "system", "system_prompt"
#define TOOLS "tools", "functions"
#define QUESTIONS "prompt", "question", "query", "user", "input"
#define INPUTS "input", "context"
#define ANSWERS "output", "response", "answer", "assistant"
#define PROMPT_IDS "prompt_ids", "prompt_input_ids"
#define ID_LISTS "label_ids", "seq_lengths", "position_ids", PROMPT_IDS

static const char *const FIELD_NAMES[] = {
    "text",      MESSAGES,  QUESTIONS, ANSWERS,          "completion", "instruction",
    "context",   "passage", "history", SYSTEMS,          TOOLS,        "chat_template_kwargs",
    "input_ids", "labels",  "label",   "attention_mask", ID_LISTS,     NULL};

/* Keys that look like part of a question or an answer, so that ignoring one deserves a warning. */
#define LIKELY_ANSWERS ANSWERS, "completion", "target", "summary"
static const char *const LIKELY_PARTS[] = {
    LIKELY_ANSWERS, "instruction", "prompt",   "question",    "query",    "input",     "context",
    "passage",      "text",        "document", "article",     "table",    "schema",    "choices",
    "options",      "option_a",    "A",        "hint",        "history",  "reasoning", "reasoning_content",
    "rationale",    "thinking",    "cot",      "explanation", "solution", NULL};

/* A member of a record that has a meaning here. */
typedef struct {
    const char *name; /* as in FIELD_NAMES; null for an absent field, whose value is null too */
    const char *key;  /* as in the record */
    json_t *value;
    bool is_used;
} Field;

typedef struct {
    json_t *record;
    Field all[COUNT_OF(FIELD_NAMES) + 2]; /* those that are present, and then an absent one */
    Field *first, *second;                /* those by which the record is of its kind */
    json_t *masks;                        /* the lists that say what to train, by key */
    bool uses_masks;
} Fields;

/* ---- Fields ---- */

KeyRole record_key_role(const char *key)
{
    if (key_is_among(key, NAMES("text", "input_ids", MESSAGES)))
        return KEY_WHOLE_RECORD;
    return key_is_among(key, FIELD_NAMES) || is_preference_key(key) ? KEY_OF_RECORD : KEY_UNKNOWN;
}

static Field *field(Fields *fields, const char *name)
{
    Field *found = fields->all;
    while (found->name && !text_equal(found->name, name))
        found++;
    return found;
}

/* The first of `names` that is present and unused, or the absent field. */
static Field *find(Fields *fields, const char *const *names)
{
    while (*names && (!field(fields, *names)->name || field(fields, *names)->is_used))
        names++;
    return field(fields, *names);
}

static Field *take(Fields *fields, const char *const *names)
{
    Field *found = find(fields, names);
    found->is_used = found->name != NULL;
    return found;
}

#define TAKE(fields, ...) take(fields, NAMES(__VA_ARGS__))->value

static Status find_fields(const Encoder *encoder, Fields *fields)
{
    const char *key;
    json_t *value;
    json_object_foreach (fields->record, key, value) {
        const char *const *name = FIELD_NAMES;
        while (*name && !keys_match(key, *name))
            name++;
        if (!*name || json_is_null(value))
            continue;
        if (field(fields, *name)->name)
            return FAIL_AT(encoder->at,
                           "this record has \"%s\" twice, in different spellings; keep one of the two",
                           *name);
        /* A number here is text, as a table would have it. */
        if (json_is_integer(value) && text_is_among(*name, NAMES(INPUTS, ANSWERS))) {
            value = json_sprintf("%" JSON_INTEGER_FORMAT, json_integer_value(value));
            json_object_set_new(fields->record, key, value);
        }
        if (text_is_among(*name, NAMES(ID_LISTS)))
            value = unpack_member(fields->record, key);
        *field(fields, NULL) = (Field){*name, key, value};
    }
    if (!(key = rejected_answer_key(fields->record)))
        return STATUS_OK;
    *field(fields, NULL) = (Field){"rejected", key, json_object_get(fields->record, key)};
    if ((key = chosen_answer_key(fields->record)))
        *field(fields, NULL) = (Field){"chosen", key, json_object_get(fields->record, key)};
    return STATUS_OK;
}

static Status check_string(const Encoder *encoder, const Field *field)
{
    if (!field->name || json_is_string(field->value))
        return STATUS_OK;
    return FAIL_AT(encoder->at, "\"%s\" is not a string; give one text in double quotes", field->name);
}

/* ---- Kinds ---- */

static Status refuse_class(Encoder *encoder, Fields *fields)
{
    (void)fields;
    return FAIL_AT(
        encoder->at,
        "this record has a class label, but the model is a language model; use a text classifier, or "
        "train on the text alone with --text-column text, or on the label as its answer with "
        "--text-column text,label");
}

static Status read_ids(Encoder *encoder, Fields *fields)
{
    if (json_is_number(field(fields, "labels")->value))
        return refuse_class(encoder, fields);
    fields->uses_masks = true;
    return add_ids(encoder, &(IdRecord){fields->first->value, TAKE(fields, "labels", "label_ids"),
                                        TAKE(fields, "attention_mask"), fields->masks,
                                        TAKE(fields, "seq_lengths"), TAKE(fields, "position_ids")});
}

/* What any conversation may have beside its turns. */
static ChatRecord take_chat_settings(Fields *fields)
{
    return (ChatRecord){.system = TAKE(fields, SYSTEMS),
                        .tools = TAKE(fields, TOOLS),
                        .extras = TAKE(fields, "chat_template_kwargs")};
}

static Status read_completion(Encoder *encoder, Fields *fields)
{
    json_t *prompt = fields->first->value, *completion = fields->second->value;
    if (json_is_array(prompt) || json_is_array(completion)) {
        ChatRecord chat = take_chat_settings(fields);
        chat.prompt = prompt;
        chat.answer = completion;
        return add_chat(encoder, &chat);
    }
    TRY(check_string(encoder, fields->first));
    TRY(check_string(encoder, fields->second));
    note_unused_template(encoder, "the two \"instruction\" and \"output\"");
    return add_completion(encoder, span_of_json(prompt), span_of_json(completion));
}

static Status read_messages(Encoder *encoder, Fields *fields)
{
    ChatRecord chat = take_chat_settings(fields);
    chat.messages = fields->first->value;
    chat.answer = TAKE(fields, "completion", ANSWERS);
    fields->uses_masks = json_object_size(fields->masks) == 1;
    if (fields->uses_masks)
        chat.mask = json_object_iter_value(json_object_iter(fields->masks));
    return add_chat(encoder, &chat);
}

static Status read_instruction(Encoder *encoder, Fields *fields)
{
    const Field *input = take(fields, NAMES(INPUTS));
    TRY(check_string(encoder, fields->first));
    TRY(check_string(encoder, input));
    TRY(check_string(encoder, fields->second));

    /* All that adds to the question. Alpaca's "text" is only the whole record, formatted. */
    json_auto_t *inputs = cell_is_blank(input->value) ? json_array() : json_pack("[O]", input->value);
    json_t *question = fields->first->value;
    for (const char *const *name = NAMES("context", "passage", "text", "question", "query"); *name; name++) {
        json_t *value = field(fields, *name)->value;
        bool is_formatted = text_equal(*name, "text") && (input->name || cell_holds(value, question));
        if (json_is_string(value) && !cell_is_blank(value) && !is_formatted && !cell_holds(question, value) &&
            !cell_holds(inputs, value) && TAKE(fields, *name))
            json_array_append(inputs, value);
    }
    ChatRecord chat = take_chat_settings(fields);
    chat.history = TAKE(fields, "history");
    chat.prompt = question;
    chat.inputs = inputs;
    chat.answer = fields->second->value;
    return add_instruction(encoder, &chat);
}

/* As beside a completion, a "prompt" of text goes without the template, and so without its settings. */
static Status read_pair(Encoder *encoder, Fields *fields)
{
    bool has_ids = strcasestr(fields->first->key, "ids") != NULL;
    const Field *prompt = take(fields, has_ids ? NAMES(PROMPT_IDS) : NAMES("instruction", QUESTIONS));
    if (has_ids && prompt->name)
        take(fields, NAMES("prompt")); /* their text */
    const Field *chosen = take(fields, NAMES("chosen", "completion", ANSWERS));
    AUTO(pair_release)
    PairRecord pair = {{prompt->key, prompt->value},
                       {chosen->key, chosen->value},
                       {fields->first->key, fields->first->value},
                       .messages = TAKE(fields, MESSAGES)};
    TRY(pair_unpack(encoder, has_ids, &pair));
    if (pair.form == PAIR_OF_CHATS || pair.form == PAIR_OF_INSTRUCTION) {
        pair.chat = take_chat_settings(fields);
        pair.chat.history = TAKE(fields, "history");
        const Field *input = take(fields, NAMES(INPUTS));
        TRY(check_string(encoder, input));
        pair.input = input->value;
    }
    return add_pair(encoder, &pair);
}

/* An answer that lies beside the text and not in it would be lost. */
static Status read_text(Encoder *encoder, Fields *fields)
{
    TRY(check_string(encoder, fields->first));
    json_t *text = fields->first->value, *value;
    const char *key;
    json_object_foreach (fields->record, key, value) {
        if (cell_is_blank(value) || !key_is_among(key, NAMES(LIKELY_ANSWERS)))
            continue;
        if (!cell_holds(text, value))
            return FAIL_AT(encoder->at,
                           "this record has %s beside \"text\", which may be its answer; learn it with "
                           "--text-column text,%s, or the text alone with --text-column text",
                           quoted(key).text, key);
        if (!find(fields, NAMES(QUESTIONS))->name)
            warn_once(encoder->at,
                      "%s is only trained as a part of \"text\"; if it is the answer, give "
                      "--text-column text,%s",
                      quoted(key).text, key);
    }
    return add_text(encoder, span_of_json(text));
}

/* How a record of some kind may say that it is not to be learned. */
typedef enum { RATED_NEVER, RATED_BY_WEIGHT, RATED_AS_KTO /* by a weight, or by a "label" of 0 */ } Rating;

typedef struct {
    const char *const *first, *const *second; /* it needs a field of each; `second` may be null */
    Status (*read)(Encoder *encoder, Fields *fields);
    Rating rating;
} RecordKind;

/* A record is of the first kind whose needs it meets. */
static const RecordKind KINDS[] = {
    {NAMES("rejected"), NULL, read_pair, RATED_BY_WEIGHT},
    {NAMES("input_ids"), NAMES("label"), refuse_class, RATED_NEVER},
    {NAMES("input_ids"), NULL, read_ids, RATED_BY_WEIGHT},
    {NAMES("prompt"), NAMES("completion"), read_completion, RATED_AS_KTO},
    {NAMES(MESSAGES), NULL, read_messages, RATED_AS_KTO},
    {NAMES("instruction"), NAMES("completion", ANSWERS), read_instruction, RATED_BY_WEIGHT},
    {NAMES("text"), NAMES("labels", "label"), refuse_class, RATED_NEVER},
    {NAMES("text"), NULL, read_text, RATED_BY_WEIGHT},
    {NAMES(QUESTIONS), NAMES(ANSWERS), read_instruction, RATED_BY_WEIGHT},
    {NAMES("instruction", QUESTIONS), NULL, read_instruction, RATED_NEVER}, /* only to be answered */
};

/* ---- What no kind reads ---- */

/* A likely part is lost unless it lies within the used fields, or was made from the first of them. */
static bool may_matter(Fields *fields, const char *key, json_t *value)
{
    bool is_lost = !text_equal(fields->first->name, "input_ids") && key_is_among(key, LIKELY_PARTS) &&
                   !cell_holds(value, fields->first->value);
    for (const Field *other = fields->all; other->name; other++)
        is_lost = is_lost && !(other->is_used && cell_holds(other->value, value));
    return is_lost || key_hints_at_training(key) || key_is_among(key, NAMES(SYSTEMS, TOOLS)) ||
           (keys_match(key, "label") && (json_is_number(value) || verdict_of(value) != VERDICT_NONE));
}

static void note_unused_keys(Encoder *encoder, Fields *fields)
{
    NameList unused = {0};
    bool warns = false;
    const char *key;
    json_t *value;
    json_object_foreach (fields->record, key, value) {
        bool is_used = fields->uses_masks && json_object_get(fields->masks, key);
        for (const Field *known = fields->all; known->name; known++)
            is_used |= known->is_used && known->key == key;
        if (is_used || cell_is_blank(value) || is_record_verdict(key, value) ||
            key_is_among(key, SPLIT_KEYS) || !is_newly_ignored(encoder, key))
            continue;
        name_list_add(&unused, key);
        warns |= may_matter(fields, key, value);
    }
    const char *first = fields->first->name, *second = fields->second->name;
    if (text_equal(first, "rejected")) {
        first = field(fields, "chosen")->name ? field(fields, "chosen")->key : "messages";
        second = encoder->options->pairs == PAIRS_AS_CHOSEN ? NULL : fields->first->key;
    }
    if (unused.count > 0)
        report_at(encoder->at, warns, "%s \"%s\"%s, and ignoring %s",
                  encoder->options->on_question ? "reading" : "training on", first,
                  second ? path_format(" and \"%s\"", second).text : "", unused.text);
}

Status refuse_wrapped_records(const Location *at, const char *key, const json_t *value)
{
    if (!json_is_object(json_array_get(value, 0)))
        return STATUS_OK;
    return FAIL_AT(at, "the records seem to lie under %s; unwrap them with `jq -c '.[%s][]'`",
                   quoted(key).text, quoted(key).text);
}

static Status refuse_unknown_kind(const Encoder *encoder, json_t *record)
{
    if (is_message(record))
        return FAIL_AT(encoder->at, "this record is a single message; give each conversation as one record, "
                                    "{\"messages\": [...]}, or as one array");
    NameList keys = {0};
    const char *key;
    json_t *value;
    json_object_foreach (record, key, value) {
        if (is_message(json_array_get(value, 0)))
            return FAIL_AT(encoder->at,
                           "this record has its messages under %s; rename that key to \"messages\", or "
                           "name it with --text-column",
                           quoted(key).text);
        TRY(refuse_wrapped_records(encoder->at, key, value));
        if (!json_is_null(value))
            name_list_add(&keys, key);
    }
    return FAIL_AT(
        encoder->at,
        "a record needs \"messages\", \"instruction\" and \"output\", \"prompt\" and \"completion\", "
        "\"chosen\" and \"rejected\", \"text\" or \"input_ids\", but this one has %s; rename its keys, name "
        "them with --text-column, "
        "fill it in or remove it",
        keys.count ? keys.text : "no key with a value");
}

/* ---- Records ---- */

static Status encode_by_keys(Encoder *encoder, json_t *record)
{
    Fields fields = {record};
    TRY(find_fields(encoder, &fields));
    const RecordKind *kind = KINDS;
    while (!find(&fields, kind->first)->name || (kind->second && !find(&fields, kind->second)->name))
        if (++kind == KINDS + COUNT_OF(KINDS) - !encoder->options->on_question)
            return refuse_unknown_kind(encoder, record);
    if (kind->rating == RATED_AS_KTO && verdict_of(field(&fields, "label")->value) != VERDICT_NONE)
        take(&fields, NAMES("label"));
    if (kind->rating != RATED_NEVER && is_rejected(encoder, record, kind->rating == RATED_AS_KTO))
        return encoder->emit(encoder->context, (Encoded){OUTCOME_EMPTY});
    fields.first = take(&fields, kind->first);
    fields.second = kind->second ? take(&fields, kind->second) : field(&fields, NULL);
    json_auto_t *masks = record_masks(record);
    fields.masks = masks;
    TRY(kind->read(encoder, &fields));
    note_unused_keys(encoder, &fields);
    return STATUS_OK;
}

static bool is_text_or_list(const json_t *value)
{
    return json_is_string(value) || json_is_array(value);
}

/* One chosen column is the text or the messages, and two are prompt and completion. */
Status encode_record(Encoder *encoder, json_t *record)
{
    const Columns *columns = &encoder->columns;
    if (!columns->text)
        return encode_by_keys(encoder, record);
    json_t *text = record_value(record, columns->text), *value;
    json_t *completion = columns->pair ? record_value(record, columns->pair) : text;
    if (!is_text_or_list(text) || !is_text_or_list(completion))
        return FAIL_AT(encoder->at,
                       "%s is missing or not a string; give one text in double quotes, or remove the record",
                       quoted(is_text_or_list(text) ? columns->pair : columns->text).text);
    const char *key = record_key_role(columns->text) == KEY_WHOLE_RECORD ? columns->text : "text";
    json_auto_t *renamed = columns->pair ? json_pack("{sO sO}", "prompt", text, "completion", completion)
                                         : json_pack("{sO}", json_is_array(text) ? "messages" : key, text);
    if (json_is_array(text) || json_is_array(completion))
        json_object_foreach (record, key, value)
            if (key_is_among(key, NAMES(SYSTEMS, TOOLS, "chat_template_kwargs", "label")) ||
                is_record_verdict(key, value))
                json_object_set(renamed, key, value);
    return encode_by_keys(encoder, renamed);
}
