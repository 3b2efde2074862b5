#include "data/dataset/record_kinds.h"

#include "data/dataset/chat_examples.h"
#include "data/dataset/chat_marks.h"
#include "data/dataset/chat_messages.h"
#include "data/dataset/id_examples.h"
#include "data/dataset/ignored_keys.h"
#include "data/dataset/record_marks.h"
#include "data/dataset/text_examples.h"
#include "data/formats/records.h"
#include "data/string_list.h"

typedef enum {
    FIELD_INPUT_IDS,
    FIELD_LABELS,
    FIELD_LABEL_IDS,
    FIELD_ATTENTION_MASK,
    FIELD_SEQ_LENGTHS,
    FIELD_POSITION_IDS,
    FIELD_PROMPT,
    FIELD_COMPLETION,
    FIELD_TEXT,
    FIELD_LABEL,
    FIELD_MESSAGES,
    FIELD_CONVERSATIONS,
    FIELD_CONVERSATION,
    FIELD_SYSTEM,
    FIELD_SYSTEM_PROMPT,
    FIELD_TOOLS,
    FIELD_FUNCTIONS,
    FIELD_TEMPLATE_ARGUMENTS,
    FIELD_HISTORY,
    FIELD_INSTRUCTION,
    FIELD_QUESTION,
    FIELD_QUERY,
    FIELD_USER,
    FIELD_INPUT,
    FIELD_CONTEXT,
    FIELD_PASSAGE,
    FIELD_OUTPUT,
    FIELD_RESPONSE,
    FIELD_ANSWER,
    FIELD_ASSISTANT,
    FIELD_COUNT
} Field;

static const char *const FIELD_NAMES[FIELD_COUNT] = {
    [FIELD_INPUT_IDS] = "input_ids",
    [FIELD_LABELS] = "labels",
    [FIELD_LABEL_IDS] = "label_ids",
    [FIELD_ATTENTION_MASK] = "attention_mask",
    [FIELD_SEQ_LENGTHS] = "seq_lengths",
    [FIELD_POSITION_IDS] = "position_ids",
    [FIELD_PROMPT] = "prompt",
    [FIELD_COMPLETION] = "completion",
    [FIELD_TEXT] = "text",
    [FIELD_LABEL] = "label",
    [FIELD_MESSAGES] = "messages",
    [FIELD_CONVERSATIONS] = "conversations",
    [FIELD_CONVERSATION] = "conversation",
    [FIELD_SYSTEM] = "system",
    [FIELD_SYSTEM_PROMPT] = "system_prompt",
    [FIELD_TOOLS] = "tools",
    [FIELD_FUNCTIONS] = "functions",
    [FIELD_TEMPLATE_ARGUMENTS] = "chat_template_kwargs",
    [FIELD_HISTORY] = "history",
    [FIELD_INSTRUCTION] = "instruction",
    [FIELD_QUESTION] = "question",
    [FIELD_QUERY] = "query",
    [FIELD_USER] = "user",
    [FIELD_INPUT] = "input",
    [FIELD_CONTEXT] = "context",
    [FIELD_PASSAGE] = "passage",
    [FIELD_OUTPUT] = "output",
    [FIELD_RESPONSE] = "response",
    [FIELD_ANSWER] = "answer",
    [FIELD_ASSISTANT] = "assistant",
};

typedef unsigned FieldSet;
#define WITH(field) (1u << (field))

/* Several names for one thing. Where a record has more than one, the first in Field's order is read. */
#define ANY_MESSAGES (WITH(FIELD_MESSAGES) | WITH(FIELD_CONVERSATIONS) | WITH(FIELD_CONVERSATION))
#define ANY_SYSTEM (WITH(FIELD_SYSTEM) | WITH(FIELD_SYSTEM_PROMPT))
#define ANY_TOOLS (WITH(FIELD_TOOLS) | WITH(FIELD_FUNCTIONS))
#define ANY_INPUT (WITH(FIELD_INPUT) | WITH(FIELD_CONTEXT))
#define ANY_QUESTION                                                                                         \
    (WITH(FIELD_PROMPT) | WITH(FIELD_QUESTION) | WITH(FIELD_QUERY) | WITH(FIELD_USER) | WITH(FIELD_INPUT))
#define ANY_ANSWER (WITH(FIELD_OUTPUT) | WITH(FIELD_RESPONSE) | WITH(FIELD_ANSWER) | WITH(FIELD_ASSISTANT))

typedef struct {
    json_t *record;
    json_t *value[FIELD_COUNT]; /* null where absent */
    json_t *masks;              /* the lists that say what to train, by key */
    FieldSet present, used;
    bool uses_masks;
    Field first, second; /* those by which the record is of its kind; FIELD_COUNT for no second */
} Fields;

/* ---- Keys ---- */

/* FIELD_COUNT for a key that means nothing here. */
static Field field_named(const char *key)
{
    Field field = 0;
    while (field < FIELD_COUNT && !keys_match(key, FIELD_NAMES[field]))
        field++;
    return field;
}

bool is_record_key(const char *key)
{
    return field_named(key) != FIELD_COUNT || is_preference_key(key);
}

bool is_whole_record_key(const char *key)
{
    return WITH(field_named(key)) & (WITH(FIELD_TEXT) | WITH(FIELD_INPUT_IDS) | ANY_MESSAGES);
}

void copy_chat_setting(json_t *from, json_t *to)
{
    const char *key;
    json_t *value;
    json_object_foreach (from, key, value) {
        if ((WITH(field_named(key)) & (ANY_SYSTEM | ANY_TOOLS | WITH(FIELD_TEMPLATE_ARGUMENTS))) ||
            is_record_verdict(key, value) || field_named(key) == FIELD_LABEL)
            json_object_set(to, key, value);
    }
}

static Status find_fields(const Intake *intake, json_t *record, Fields *fields)
{
    const char *key;
    json_t *value;
    json_object_foreach (record, key, value) {
        Field field = field_named(key);
        if (field == FIELD_COUNT || json_is_null(value))
            continue;
        if (fields->value[field])
            return REFUSE(intake, "this record has \"%s\" twice, in different spellings; keep one of the two",
                          FIELD_NAMES[field]);
        /* A number here is text, as a table would have it. */
        if (json_is_integer(value) && (WITH(field) & (ANY_INPUT | ANY_ANSWER))) {
            value = json_sprintf("%" JSON_INTEGER_FORMAT, json_integer_value(value));
            json_object_set_new(record, key, value);
        }
        if (WITH(field) & (WITH(FIELD_LABEL_IDS) | WITH(FIELD_SEQ_LENGTHS) | WITH(FIELD_POSITION_IDS)))
            value = unpack_member(record, key);
        fields->value[field] = value;
        fields->present |= WITH(field);
    }
    return STATUS_OK;
}

/* Marks the first of `among` that is present and unused as used, and returns it; or FIELD_COUNT. */
static Field take_field(Fields *fields, FieldSet among)
{
    Field field = 0;
    while (field < FIELD_COUNT && !(among & fields->present & ~fields->used & WITH(field)))
        field++;
    if (field < FIELD_COUNT)
        fields->used |= WITH(field);
    return field;
}

static json_t *take_value(Fields *fields, FieldSet among)
{
    Field field = take_field(fields, among);
    return field < FIELD_COUNT ? fields->value[field] : NULL;
}

/* ---- Kinds ---- */

#define CLASS_REFUSAL                                                                                        \
    "this record has a class label, but the model is a language model; use a classifier such as BERT, or "   \
    "train on the text alone with --text-column text, or on the label as its answer with "                   \
    "--text-column text,label"

static Status check_string(const Intake *intake, const Fields *fields, Field field)
{
    if (field == FIELD_COUNT || json_is_string(fields->value[field]))
        return STATUS_OK;
    return REFUSE(intake, "\"%s\" is not a string; give one text in double quotes", FIELD_NAMES[field]);
}

static Status refuse_class(Intake *intake, Fields *fields)
{
    (void)fields;
    return REFUSE(intake, CLASS_REFUSAL);
}

static Status read_ids(Intake *intake, Fields *fields)
{
    if (json_is_number(fields->value[FIELD_LABELS]))
        return refuse_class(intake, fields);
    IdRecord record = {fields->value[FIELD_INPUT_IDS],
                       take_value(fields, WITH(FIELD_LABELS) | WITH(FIELD_LABEL_IDS)),
                       take_value(fields, WITH(FIELD_ATTENTION_MASK)),
                       fields->masks,
                       take_value(fields, WITH(FIELD_SEQ_LENGTHS)),
                       take_value(fields, WITH(FIELD_POSITION_IDS))};
    fields->uses_masks = true;
    return add_ids(intake, &record);
}

/* What any conversation may have beside its turns. */
static ChatRecord take_chat_setting(Fields *fields)
{
    return (ChatRecord){.system = take_value(fields, ANY_SYSTEM),
                        .tools = take_value(fields, ANY_TOOLS),
                        .extras = take_value(fields, WITH(FIELD_TEMPLATE_ARGUMENTS))};
}

static Status read_completion(Intake *intake, Fields *fields)
{
    json_t *prompt = fields->value[FIELD_PROMPT], *completion = fields->value[FIELD_COMPLETION];
    if (json_is_array(prompt) || json_is_array(completion)) {
        ChatRecord chat = take_chat_setting(fields);
        chat.prompt = prompt;
        chat.answer = completion;
        return add_chat(intake, &chat);
    }
    TRY(check_string(intake, fields, FIELD_PROMPT));
    TRY(check_string(intake, fields, FIELD_COMPLETION));
    remark_on_unused_template(intake);
    return add_completion(intake, prompt, completion);
}

static Status read_messages(Intake *intake, Fields *fields)
{
    ChatRecord chat = take_chat_setting(fields);
    chat.messages = fields->value[fields->first];
    chat.answer = take_value(fields, ANY_ANSWER | WITH(FIELD_COMPLETION));
    fields->uses_masks = json_object_size(fields->masks) == 1;
    if (fields->uses_masks)
        chat.mask = json_object_iter_value(json_object_iter(fields->masks));
    return add_chat(intake, &chat);
}

/* A new list of all that adds to the question. Alpaca's "text" is only the whole record, formatted. */
static json_t *take_inputs(Fields *fields, Field input)
{
    static const Field others[] = {FIELD_CONTEXT, FIELD_PASSAGE, FIELD_TEXT, FIELD_QUESTION, FIELD_QUERY};
    json_t *question = fields->value[fields->first], *inputs = json_array();
    if (input < FIELD_COUNT && !cell_is_blank(fields->value[input]))
        json_array_append(inputs, fields->value[input]);
    for (int i = 0; i < COUNT_OF(others); i++) {
        json_t *value = fields->value[others[i]];
        bool is_formatted = others[i] == FIELD_TEXT && (input < FIELD_COUNT || cell_holds(value, question));
        if (json_is_string(value) && !cell_is_blank(value) && !is_formatted && !cell_holds(question, value) &&
            !cell_holds(inputs, value) && take_value(fields, WITH(others[i])))
            json_array_append(inputs, value);
    }
    return inputs;
}

static Status read_instruction(Intake *intake, Fields *fields)
{
    Field input = take_field(fields, ANY_INPUT);
    TRY(check_string(intake, fields, fields->first));
    TRY(check_string(intake, fields, input));
    TRY(check_string(intake, fields, fields->second));
    ChatRecord chat = take_chat_setting(fields);
    chat.history = take_value(fields, WITH(FIELD_HISTORY));
    chat.prompt = fields->value[fields->first];
    chat.inputs = take_inputs(fields, input);
    chat.answer = fields->value[fields->second];
    Status status = add_instruction(intake, &chat);
    json_decref(chat.inputs);
    return status;
}

static Status read_text(Intake *intake, Fields *fields)
{
    TRY(check_string(intake, fields, FIELD_TEXT));
    TRY(check_answer_beside_text(intake, fields->record, fields->value[FIELD_TEXT],
                                 fields->present & ANY_QUESTION));
    return add_text(intake, fields->value[FIELD_TEXT]);
}

typedef struct {
    FieldSet first, second; /* it needs one of each; `second` may be empty */
    Status (*read)(Intake *intake, Fields *fields);
} Kind;

/* A record is of the first kind whose needs it meets. */
static const Kind KINDS[] = {
    {WITH(FIELD_INPUT_IDS), WITH(FIELD_LABEL), refuse_class},
    {WITH(FIELD_INPUT_IDS), 0, read_ids},
    {WITH(FIELD_PROMPT), WITH(FIELD_COMPLETION), read_completion},
    {ANY_MESSAGES, 0, read_messages},
    {WITH(FIELD_INSTRUCTION), ANY_ANSWER | WITH(FIELD_COMPLETION), read_instruction},
    {WITH(FIELD_TEXT), WITH(FIELD_LABEL) | WITH(FIELD_LABELS), refuse_class},
    {WITH(FIELD_TEXT), 0, read_text},
    {ANY_QUESTION, ANY_ANSWER, read_instruction},
};

static const Kind *kind_of(const Fields *fields)
{
    for (const Kind *kind = KINDS; kind < KINDS + COUNT_OF(KINDS); kind++)
        if ((fields->present & kind->first) && (!kind->second || (fields->present & kind->second)))
            return kind;
    return NULL;
}

static bool may_matter(const Fields *fields, const char *key, json_t *value)
{
    json_t *used = json_pack("[O]", fields->value[fields->first]);
    for (Field field = 0; field < FIELD_COUNT; field++)
        if (fields->used & WITH(field))
            json_array_append(used, fields->value[field]);
    bool is_lost = fields->first != FIELD_INPUT_IDS && may_be_lost_part(key, value, used);
    json_decref(used);
    return is_lost || key_hints_at_training(key) || (WITH(field_named(key)) & (ANY_SYSTEM | ANY_TOOLS)) ||
           (field_named(key) == FIELD_LABEL && (json_is_number(value) || verdict_of(value) != VERDICT_NONE));
}

static void remark_on_unused_keys(Intake *intake, json_t *record, const Fields *fields)
{
    NameList unused = {0};
    bool warns = false;
    const char *key;
    json_t *value;
    json_object_foreach (record, key, value) {
        bool is_used = (fields->used & WITH(field_named(key))) || is_record_verdict(key, value) ||
                       is_part_key(key) || (fields->uses_masks && json_object_get(fields->masks, key));
        if (cell_is_blank(value) || is_used || !is_newly_ignored(intake, key))
            continue;
        name_list_add(&unused, key);
        warns |= may_matter(fields, key, value);
    }
    if (unused.count == 0)
        return;
    Path second =
        fields->second == FIELD_COUNT ? (Path){""} : path_format(" and \"%s\"", FIELD_NAMES[fields->second]);
    tell_ignored(intake, warns,
                 path_format("training on \"%s\"%s, and ignoring %s", FIELD_NAMES[fields->first], second.text,
                             unused.text)
                     .text);
}

static Status refuse_unknown_kind(const Intake *intake, json_t *record)
{
    if (is_message(record))
        return REFUSE(intake, "this record is a single message; give each conversation as one record, "
                              "{\"messages\": [...]}, or as one array");
    const char *key;
    json_t *value;
    json_object_foreach (record, key, value) {
        json_t *inner = json_array_get(value, 0);
        if (is_message(inner))
            return REFUSE(intake,
                          "this record has its messages under %s; rename that key to \"messages\", or "
                          "name it with --text-column",
                          quoted(key).text);
        if (json_is_object(inner))
            return REFUSE(intake, "the records seem to lie under %s; unwrap them with `jq -c '.[%s][]'`",
                          quoted(key).text, quoted(key).text);
    }
    NameList keys = {0};
    json_object_foreach (record, key, value) {
        if (!json_is_null(value))
            name_list_add(&keys, key);
    }
    return REFUSE(
        intake,
        "a record needs \"messages\", \"instruction\" and \"output\", \"prompt\" and \"completion\", "
        "\"text\" or \"input_ids\", but this one has %s; rename its keys, name them with --text-column, "
        "fill it in or remove it",
        keys.count ? keys.text : "no key with a value");
}

Status add_record(Intake *intake, json_t *record)
{
    Fields fields = {record};
    TRY(find_fields(intake, record, &fields));
    TRY(refuse_preferences(intake, record));
    const Kind *kind = kind_of(&fields);
    if (!kind)
        return refuse_unknown_kind(intake, record);
    bool has_kto_form = kind->read == read_completion || kind->read == read_messages;
    if (has_kto_form && verdict_of(fields.value[FIELD_LABEL]) != VERDICT_NONE)
        take_field(&fields, WITH(FIELD_LABEL));
    if (kind->read != refuse_class && is_rejected(intake, record, has_kto_form))
        return intake_submit_draft(intake); /* which counts it as dropped */
    fields.first = take_field(&fields, kind->first);
    fields.second = take_field(&fields, kind->second);
    fields.masks = record_masks(record);
    Status status = kind->read(intake, &fields);
    if (status == STATUS_OK)
        remark_on_unused_keys(intake, record, &fields);
    json_decref(fields.masks);
    return status;
}
