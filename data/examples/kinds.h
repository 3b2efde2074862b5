/* Inside the encoder: a function for each kind of record, and what they share. */
#pragma once

#include "data/examples/encoder.h"

/* ---- encoder.c ---- */

Status load_tokenizer(Encoder *encoder);
Status tokenize(Encoder *encoder, Span text, TokenIds *ids);

/* Refuses ids from the tokenizer that the model has no row for. */
Status check_vocabulary(const Encoder *encoder, const int32_t *ids, int64_t count);

/* An example of at most `seq_len` of these tokens, with what that loses. */
Encoded cut_tokens(const int32_t *ids, const int32_t *labels, int32_t tokens, int32_t seq_len);

/* Cuts the encoder's ids and labels to seq_len, emits them, and empties them. */
Status emit_tokens(Encoder *encoder);

/* ---- record_kinds.c and record_marks.c ---- */

/* A language model's record. One that fits several kinds is the first of: a preference pair; "input_ids";
 * "prompt" and "completion"; "messages"; Alpaca's; "text"; a question and its answer. Unused keys are noted
 * once each. */
Status encode_record(Encoder *encoder, json_t *record);

KeyRole key_role(const char *key);
KeyRole record_key_role(const char *key); /* the same, without the usual names of columns */

/* Fails if the value is a list of records, which the user must unwrap. */
Status refuse_wrapped_records(const Location *at, const char *key, const json_t *value);

bool is_preference_key(const char *key);
const char *rejected_answer_key(json_t *record); /* null unless the record is a preference pair */
const char *chosen_answer_key(json_t *record);   /* null where a pair has it under the usual keys */

/* Whether the record says that it is not to be learned, as by KTO's "label": false. That is noted. A
 * label of 0 may as well be a class, so it counts only in a record of KTO's form. */
bool is_rejected(Encoder *encoder, json_t *record, bool has_kto_form);
bool is_record_verdict(const char *key, const json_t *value); /* a member that says yes or no to that */

/* A new object of the record's masks, such as "completion_mask"; null where it has none. */
json_t *record_masks(json_t *record);

/* The member, in which a list that a table's cell spells has replaced the string. */
json_t *unpack_member(json_t *record, const char *key);

/* True the first time for each key, so that a note on "id" cannot hide one that matters. */
bool is_newly_ignored(Encoder *encoder, const char *key);
bool key_hints_at_training(const char *key);

/* ---- text.c: BOS and EOS go around these ---- */

/* Loads the tokenizer, and finds the BOS and the EOS. */
Status need_tokenizer(Encoder *encoder);

Status add_text(Encoder *encoder, Span text); /* as windows that are trained on every token */

/* Two parts of one text. It is trained, with EOS, from where its ids differ from the prompt's. */
Status add_completion(Encoder *encoder, Span prompt, Span completion);

/* The same for a text whose first `prompt_size` bytes are the prompt, with no warning if a token spans that.
 */
Status add_split_text(Encoder *encoder, Span text, int64_t prompt_size);

/* Two texts, tokenised apart: the answer's first word must not join the question's last. */
Status add_answer(Encoder *encoder, Span question, Span answer);

/* ---- token_ids.c ---- */

/* A record's lists. Any but `ids` may be null. */
typedef struct {
    const json_t *ids, *labels;
    const json_t *attention;           /* 0 marks padding at either end, which is left out */
    json_t *masks;                     /* an object of lists; a token is trained only if each has 1 for it */
    const json_t *lengths, *positions; /* either tells apart the examples of a packed row */
} IdRecord;

Status add_ids(Encoder *encoder, const IdRecord *record);

/* Appends a record's list under `key` to the encoder's ids and labels. */
Status append_ids(Encoder *encoder, const char *key, const json_t *list, bool is_trained);

/* Fills the encoder's ids and types for a labelled example, without the padding that `mask` marks. */
Status read_typed_ids(Encoder *encoder, const json_t *ids, const json_t *types, const json_t *mask);

/* ---- labelled.c ---- */

Status encode_labelled_record(Encoder *encoder, json_t *record);
