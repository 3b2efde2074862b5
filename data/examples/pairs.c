#include "data/examples/pairs.h"

#define UTF8_CONTINUES(byte) (((byte)&0xc0) == 0x80)

/* ---- The spellings ---- */

void pair_release(PairRecord *pair)
{
    json_decref(pair->made);
}

static json_t *keep(PairRecord *pair, json_t *value)
{
    pair->made = pair->made ? pair->made : json_array();
    json_array_append_new(pair->made, value);
    return value;
}

static json_t *slice(PairRecord *pair, const json_t *list, size_t first, size_t end)
{
    json_t *part = keep(pair, json_array());
    for (size_t i = first; i < end; i++)
        json_array_append(part, json_array_get(list, i));
    return part;
}

/* A number is text, one message is a list of one, and a table's cell may spell messages or ids. */
static json_t *unpacked(PairRecord *pair, json_t *value, bool has_ids)
{
    const char *text = json_string_value(value);
    json_auto_t *spelled = NULL;
    if (json_is_integer(value) && !has_ids)
        return keep(pair, json_sprintf("%" JSON_INTEGER_FORMAT, json_integer_value(value)));
    if (text && (text[0] == '[' || text[0] == '{') && unpack_json(value, &spelled) == STATUS_OK &&
        (has_ids || is_message(spelled) || is_message(json_array_get(spelled, 0))))
        value = keep(pair, json_incref(spelled));
    return is_message(value) ? keep(pair, json_pack("[O]", value)) : value;
}

/* The messages that both answers start with. Each keeps one of its own. */
static size_t shared_messages(const PairRecord *pair)
{
    const json_t *chosen = pair->chosen.value, *rejected = pair->rejected.value;
    size_t shared = 0;
    while (shared + 1 < MIN(json_array_size(chosen), json_array_size(rejected)) &&
           json_equal(json_array_get(chosen, shared), json_array_get(rejected, shared)))
        shared++;
    return shared;
}

static bool is_asked(json_t *message)
{
    const char *role = json_string_value(record_value_among(message, NAMES("role", "from")));
    return key_is_among(role, NAMES("system", "user", "human"));
}

/* The messages beside a pair may be its prompt, or the whole chosen conversation. */
static json_t *without_chosen(PairRecord *pair, json_t *messages)
{
    size_t count = json_array_size(messages);
    json_t *last = json_array_get(messages, count - 1), *chosen = pair->chosen.value;
    bool repeats = json_equal(last, json_array_get(chosen, json_array_size(chosen) - 1)) ||
                   json_equal(record_value_among(last, NAMES("content", "value")), chosen);
    return repeats && !is_asked(last) ? slice(pair, messages, 0, count - 1) : messages;
}

/* Answers that are whole conversations may have their prompt beside them again, as UltraFeedback's do. If
 * only one is, it gives the prompt to both. */
static void choose_prompt(PairRecord *pair)
{
    Member *whole = is_asked(json_array_get(pair->chosen.value, 0)) ? &pair->chosen : &pair->rejected;
    const Member *other = whole == &pair->chosen ? &pair->rejected : &pair->chosen;
    json_t *turns = whole->value, *first = json_array_get(turns, 0), *prompt = pair->prompt.value;
    if (!is_asked(first) && !json_is_array(prompt) && pair->messages)
        pair->prompt = (Member){"messages", without_chosen(pair, pair->messages)};
    if (!is_asked(first) || (json_is_array(prompt) && !json_equal(json_array_get(prompt, 0), first)))
        return;
    pair->prompt.value = NULL;
    if (is_asked(json_array_get(other->value, 0)))
        return;
    size_t last = json_array_size(turns) - 1;
    pair->prompt = (Member){whole->key, slice(pair, turns, 0, last)};
    whole->value = slice(pair, turns, last, last + 1);
}

static Status check_member(const Encoder *encoder, Member member)
{
    if (!member.value || json_is_string(member.value) || json_is_array(member.value))
        return STATUS_OK;
    return FAIL_AT(encoder->at, "%s is neither a text nor a list of messages; give one of those",
                   quoted(member.key).text);
}

Status pair_unpack(Encoder *encoder, bool has_ids, PairRecord *pair)
{
    Member *members[] = {&pair->prompt, &pair->chosen, &pair->rejected};
    pair->messages = unpacked(pair, pair->messages, false);
    if (json_object_get(pair->prompt.value, "messages")) { /* OpenAI's "input" */
        pair->tools = json_object_get(pair->prompt.value, "tools");
        pair->prompt.value = json_object_get(pair->prompt.value, "messages");
    }
    for (int i = 0; i < COUNT_OF(members); i++)
        members[i]->value = unpacked(pair, members[i]->value, has_ids);
    if (!pair->chosen.value) /* ms-swift's messages end with it */
        pair->chosen = (Member){"messages", pair->messages};
    if (!pair->chosen.value)
        return FAIL_AT(encoder->at,
                       "this record has %s, but no answer that is preferred to it; add \"chosen\"",
                       quoted(pair->rejected.key).text);
    pair->form = PAIR_OF_IDS;
    if (has_ids)
        return STATUS_OK;
    choose_prompt(pair);
    pair->form =
        pair->prompt.value && !keys_match(pair->prompt.key, "prompt") ? PAIR_OF_INSTRUCTION : PAIR_OF_TEXTS;
    for (int i = 0; i < COUNT_OF(members); i++) {
        TRY(check_member(encoder, *members[i]));
        pair->form = json_is_array(members[i]->value) ? PAIR_OF_CHATS : pair->form;
    }
    return STATUS_OK;
}

/* ---- One answer ---- */

/* The bytes that two texts start with, less a space at their end, which belongs to the next word. */
static int64_t shared_bytes(Span a, Span b)
{
    int64_t limit = MIN(a.size, b.size), shared = 0;
    while (shared < limit && a.bytes[shared] == b.bytes[shared])
        shared++;
    if (shared > 0 && (shared == limit || a.bytes[shared - 1] == ' '))
        shared--;
    while (shared > 0 && UTF8_CONTINUES(a.bytes[shared]))
        shared--;
    return shared;
}

static Status add_chat_answer(Encoder *encoder, const PairRecord *pair, json_t *answer)
{
    ChatRecord chat = pair->chat;
    json_auto_t *inputs = cell_is_blank(pair->input) ? json_array() : json_pack("[O]", pair->input);
    json_auto_t *prompt = json_array(), *rest = json_array();
    chat.tools = chat.tools ? chat.tools : pair->tools;
    chat.inputs = inputs;
    chat.prompt = pair->prompt.value;
    chat.answer = answer;
    if (!chat.prompt && json_is_array(answer)) {
        size_t shared = encoder->holds_tokens ? shared_messages(pair) : 0;
        for (size_t i = 0; i < json_array_size(answer); i++)
            json_array_append(i < shared ? prompt : rest, json_array_get(answer, i));
        chat.prompt = prompt;
        chat.answer = rest;
    }
    return (pair->form == PAIR_OF_CHATS ? add_chat : add_instruction)(encoder, &chat);
}

/* With no prompt, an answer that is trained alone is a whole text or conversation like any other. */
static Status add_side(Encoder *encoder, const PairRecord *pair, Member answer)
{
    if (pair->form == PAIR_OF_IDS) {
        TRY(append_ids(encoder, pair->prompt.key, pair->prompt.value, false));
        TRY(append_ids(encoder, answer.key, answer.value, true));
        return emit_tokens(encoder);
    }
    if (pair->form != PAIR_OF_TEXTS)
        return add_chat_answer(encoder, pair, answer.value);
    Span text = span_of_json(answer.value);
    if (pair->prompt.value) {
        note_unused_template(encoder, "the prompt \"instruction\"");
        return add_completion(encoder, span_of_json(pair->prompt.value), text);
    }
    if (!encoder->holds_tokens && !encoder->options->on_question)
        return add_text(encoder, text);
    return add_split_text(encoder, text,
                          shared_bytes(span_of_json(pair->chosen.value), span_of_json(pair->rejected.value)));
}

/* ---- Both ---- */

typedef struct {
    TokenIds ids, labels;
} Sequence;

static void sequence_release(Sequence *s)
{
    free(s->ids.items);
    free(s->labels.items);
}

static Status encode_side(Encoder *encoder, const PairRecord *pair, Member answer, Sequence *s)
{
    encoder->holds_tokens = true;
    Status status = add_side(encoder, pair, answer);
    encoder->holds_tokens = false;
    *s = (Sequence){encoder->ids, encoder->labels};
    encoder->ids = encoder->labels = (TokenIds){0};
    return status;
}

static int64_t first_label(const Sequence *s)
{
    int64_t first = 0;
    while (first < s->labels.count && s->labels.items[first] == IGNORED_LABEL)
        first++;
    return first;
}

static void label_from(Sequence *s, int64_t first)
{
    for (int64_t i = first; i < s->labels.count; i++)
        s->labels.items[i] = s->ids.items[i];
}

/* What a template puts after the end token, such as a line break, counts as a part of the answer. */
static void label_ending(const Encoder *encoder, Sequence *s)
{
    int64_t end = s->labels.count;
    while (end > 0 && s->labels.items[end - 1] == IGNORED_LABEL)
        end--;
    if (end == 0 || end == s->labels.count)
        return;
    AUTO_FREE char *ending =
        tokenizer_decode(encoder->tokenizer, s->ids.items + end, s->ids.count - end, true);
    if (!ending[strspn(ending, " \r\n")])
        label_from(s, end);
}

/* If a token spans the prompt's end in one text, both answers start there, or they would not compare. */
static void label_answers(const Encoder *encoder, PairForm form, Sequence *chosen, Sequence *rejected)
{
    int64_t first = MIN(first_label(chosen), first_label(rejected));
    for (int side = 0; side < 2; side++) {
        Sequence *s = side ? rejected : chosen;
        if (form == PAIR_OF_TEXTS)
            label_from(s, first);
        else if (form != PAIR_OF_IDS)
            label_ending(encoder, s);
    }
}

static Status emit_pair(Encoder *encoder, Sequence *chosen, const Sequence *rejected)
{
    int32_t seq_len = encoder->options->seq_len;
    Encoded a = cut_tokens(chosen->ids.items, chosen->labels.items, (int32_t)chosen->ids.count, seq_len);
    Encoded b =
        cut_tokens(rejected->ids.items, rejected->labels.items, (int32_t)rejected->ids.count, seq_len);
    Encoded both = {MAX(a.outcome, b.outcome), .lost_targets = a.lost_targets + b.lost_targets,
                    .needed_seq_len = MAX(a.needed_seq_len, b.needed_seq_len)};
    if (both.outcome == OUTCOME_EMPTY)
        both.lost_targets = 0;
    if (both.outcome > OUTCOME_CUT)
        return encoder->emit(encoder->context, both);
    int32_t split = a.example.tokens;
    if (split == b.example.tokens && !memcmp(a.example.ids, b.example.ids, split * sizeof *a.example.ids))
        warn_once(encoder->at,
                  "this pair's answers are the same%s, so it teaches nothing and never counts as won",
                  both.outcome == OUTCOME_CUT ? " within --seq-len" : "");
    chosen->ids.count = chosen->labels.count = split;
    for (int32_t i = 0; i < b.example.tokens; i++) {
        ARRAY_PUSH(&chosen->ids, b.example.ids[i]);
        ARRAY_PUSH(&chosen->labels, i > 0 ? b.example.labels[i] : IGNORED_LABEL);
    }
    both.example =
        (Example){chosen->ids.items, chosen->labels.items, (int32_t)chosen->ids.count, .split = split};
    return encoder->emit(encoder->context, both);
}

Status add_pair(Encoder *encoder, const PairRecord *pair)
{
    if (encoder->options->pairs == PAIRS_AS_CHOSEN) {
        if (!encoder->options->on_question)
            note_once(encoder->at,
                      "using only the chosen answers of preference pairs, since the objective is sft");
        return add_side(encoder, pair, pair->chosen);
    }
    AUTO(sequence_release) Sequence chosen = {0};
    AUTO(sequence_release) Sequence rejected = {0};
    TRY(encode_side(encoder, pair, pair->chosen, &chosen));
    TRY(encode_side(encoder, pair, pair->rejected, &rejected));
    label_answers(encoder, pair->form, &chosen, &rejected);
    return emit_pair(encoder, &chosen, &rejected);
}
