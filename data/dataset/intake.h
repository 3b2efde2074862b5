/* The way into a dataset for every kind of record: an example is drafted, cut to seq_len, then stored or
 * dropped, and what was lost is told at the end. */
#pragma once

#include "data/dataset/labels.h"
#include "data/dataset/store.h"
#include "data/formats/file_names.h"
#include "data/span.h"

typedef struct {
    const char *path;
    int64_t line; /* 0 where there is none */
} Place;

/* Examples that met the same fate. */
typedef struct {
    int64_t examples, lost_targets;
    Place first;
    int32_t needed_seq_len; /* to keep every lost target */
} Tally;

typedef struct {
    Place first;
    int64_t examples;
} LabelUse;

typedef ARRAY(LabelUse) LabelUses;

/* Things that are said once for a dataset, however many records they hold for. */
typedef enum {
    /* of files and tables */
    REMARK_STRAY_QUOTE,
    REMARK_HEADER_AGAIN,
    REMARK_EMPTY_TEXT,
    REMARK_HALF_CHARACTER,

    /* of records and chats */
    REMARK_IGNORED_KEY,
    REMARK_IGNORED_ANSWER,
    REMARK_REJECTED,
    REMARK_SHIFTED_LABELS,
    REMARK_BOS,
    REMARK_MERGED_PROMPT,
    REMARK_PADDING,
    REMARK_TEMPLATE_UNUSED,
    REMARK_NO_TEMPLATE,
    REMARK_TRAINED_QUESTION,
    REMARK_ARROW_NULLS,
    REMARK_STITCHED,
    REMARK_ANSWER_CUT,
    REMARK_REASONING,
    REMARK_EMPTY_QUESTION,
    REMARK_EMPTY_ANSWER,
    REMARK_COUNT
} Remark;

/* Set the first three members, leave the rest zero, and call intake_start(). */
typedef struct {
    const char *path; /* of the file in hand, and before and after the reading, the name of them all */
    const DatasetOptions *options;
    const Reporter *reporter;
    Dataset *dataset;

    int64_t line;                /* of the record in hand, for messages; 0 where there is none */
    TokenIds ids, labels, types; /* the draft, aligned as in an Example */

    Part judged_part;    /* the only one to read among the records of the file in hand; or PART_NONE */
    bool seeks_part;     /* the file is read only to find that part */
    int64_t other_parts; /* records that were left out for their part */

    Labels classes;
    LabelUses label_uses; /* of each of their labels */

    Tokenizer *tokenizer; /* null until a record needs it */
    int32_t bos, eos;     /* set with the tokenizer; either may be NO_TOKEN */

    const ChatTemplate *chat; /* null where the model has none */
    bool has_sought_chat;
    json_t *ignored_keys; /* a set of those that have been named; null at first */

    Tally cut;
    Tally cut_to_nothing;   /* dropped, because every target lay past seq_len */
    Tally empty;            /* dropped, because there never was a target */
    Tally unanswered;       /* dropped, because the conversation has no assistant turn */
    int64_t unknown_tokens; /* among those stored */
    bool remarked[REMARK_COUNT];
    char layout[512]; /* as last noted, so that files which are alike are noted once */
} Intake;

/* Makes the empty dataset. */
Status intake_start(Intake *intake);

/* `return REFUSE(intake, "what is wrong; the remedy")`: a failure that names the record's file and line. */
#define REFUSE(intake, ...) (status_describe(__VA_ARGS__), intake_locate_failure(intake), STATUS_FAILED)
void intake_locate_failure(const Intake *intake);

/* A note that names the record's file and line, unless this remark was made before. */
void intake_remark(Intake *intake, Remark remark, const char *format, ...) PRINTF_LIKE(3);
void intake_warn(Intake *intake, Remark remark, const char *format, ...) PRINTF_LIKE(3); /* likewise */
void intake_warn_always(const Intake *intake, const char *format, ...) PRINTF_LIKE(2);

/* Counts one more example of a label, and gives the number to store it with. A failure names no place. */
Status intake_count_label(Intake *intake, const char *label, Place place, int32_t *number);

/* Stores an example that fits seq_len and has a target. */
Status intake_store(Intake *intake, Example example);

/* Cuts the draft to seq_len, stores or drops it, and empties it. */
Status intake_submit_draft(Intake *intake);

/* Counts the record in hand as a conversation that was dropped for having no assistant turn. */
void intake_drop_unanswered(Intake *intake);

/* Stores the draft of a labelled example, which was cut from `whole` tokens already, and empties it. */
Status intake_submit_labelled(Intake *intake, int64_t whole, int32_t label);

/* Warns of what was cut, dropped or unknown to the tokenizer, and readies the dataset for reading. Fails if
 * it has no example. */
Status intake_finish(Intake *intake);

void intake_release(Intake *intake); /* all but the dataset */
