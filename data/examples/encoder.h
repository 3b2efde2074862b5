/* Records to examples. The encoder tokenises a record, cuts it to seq_len, and hands the result to `emit`. */
#pragma once

#include "data/examples/examples.h"
#include "data/formats/reader.h"

typedef enum {
    OUTCOME_KEPT,
    OUTCOME_CUT,            /* kept, without its end */
    OUTCOME_CUT_TO_NOTHING, /* dropped, because every target lay past seq_len */
    OUTCOME_EMPTY,          /* dropped, because there never was a target */
    OUTCOME_UNANSWERED,     /* dropped, because the conversation has no assistant turn */
    OUTCOME_COUNT
} Outcome;

typedef struct {
    Outcome outcome;
    Example example;        /* if it is kept; its arrays last only for the call */
    const char *class_name; /* its label, if it has one: the receiver gives that a number */
    int32_t lost_targets, needed_seq_len;
} Encoded;

/* Which keys of a file's records hold the text and the label. Any may be null. */
typedef struct {
    const char *text, *pair, *label;
    const char *other_text; /* an unused column of sentences, where the user named no text */
    bool reads_ids;         /* whether a record's "input_ids" come before its text */
    bool is_plain;          /* whether the columns have usual names, and there are no others */
} Columns;

/* Set the first four members, and leave the rest zero. */
typedef struct {
    const DatasetOptions *options;
    Location *at;
    Status (*emit)(void *context, Encoded encoded);
    void *context;

    Columns columns;             /* of the current file */
    char layout[512];            /* as last noted, so that files which are alike are noted once */
    json_t *ignored_keys;        /* the set of those that have been named */
    TokenIds ids, labels, types; /* the example being built */

    Tokenizer *tokenizer;     /* null until a record needs it */
    int32_t bos, eos;         /* either may be NO_TOKEN */
    const ChatTemplate *chat; /* null where the model has none */
    bool has_sought_chat, has_noted_chat;
    bool holds_tokens; /* emit_tokens() leaves the example whole in `ids` and `labels`, as half of a pair */
} Encoder;

void encoder_release(Encoder *encoder);

/* What the records are read as. The caller's Labelling chooses a row of the table in encoder.c. */
typedef struct {
    bool has_classes;             /* an example has one target, its class; else tokens are the targets */
    const RecordFormat *fallback; /* these two as in ReadOptions */
    bool (*is_message)(json_t *value);
    Status (*encode)(Encoder *encoder, json_t *record);
} ExampleType;

const ExampleType *example_type(Labelling labelling);
ReadOptions read_options(const DatasetOptions *options);

/* Chooses a file's columns: by the user's word, then by usual names, then by the contents of `records`, an
 * array of its first records that must outlast the file. Without classes, only what the user names. */
Status choose_columns(Encoder *encoder, const RecordReader *reader, const json_t *records);

/* All of a file in TEXT_FORMAT, as windows that are trained on every token. */
Status encode_plain_text(Encoder *encoder, RecordReader *reader);

/* A text to classify. `pair` has null bytes for a single text, and `class_name` may be null. */
Status encode_texts(Encoder *encoder, Span text, Span pair, const char *class_name);
