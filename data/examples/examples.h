/* Examples, and the options by which records become them. */
#pragma once

#include "data/chat/chat.h"
#include "data/examples/classes.h"
#include "data/formats/data_files.h"

/* A language model's example has `labels`, aligned with ids: labels[i] is what token i - 1 must predict, so
 * labels[0] is never trained. A labelled one has `label`, and `types` unless they are all 0.
 *
 * A preference pair is one example of two sequences: the prompt with the chosen answer, and from `split` on,
 * with the rejected one. The first label of each is ignored, and each has a target. */
typedef struct {
    const int32_t *ids, *labels; /* [tokens] */
    int32_t tokens;
    const int32_t *types; /* [tokens] */
    int32_t label;
    int32_t split; /* 0 unless it is a pair */
} Example;

/* The trained tokens among the first `tokens` labels. */
int32_t count_targets(const int32_t *labels, int32_t tokens);

/* What becomes of records that are preference pairs. A dataset holds only pairs, or none. */
typedef enum {
    PAIRS_AS_CHOSEN, /* each is an example of its chosen answer */
    PAIRS_IF_FOUND,
    PAIRS_REQUIRED
} PairUse;

typedef struct Question Question; /* question.h */

typedef struct {
    int32_t seq_len;     /* the most tokens in an example, or in each sequence of a pair */
    int32_t text_window; /* and in one from a plain text file, if that is less; or 0 */
    int32_t vocab_size;  /* every id must be below it */
    int32_t model_eos;   /* ends a text where the tokenizer names no EOS; may be NO_TOKEN */

    /* Called when a record needs it, so that `input_ids` never load a tokenizer. The caller owns it. */
    Status (*get_tokenizer)(void *context, Tokenizer **tokenizer);
    Status (*get_chat_template)(void *context, const ChatTemplate **chat); /* null where it has none */
    void *context;

    FileChoice files;
    const char *encoding; /* of files with no byte order mark, as iconv names it; null for UTF-8 */
    FileLayout layout;
    Labelling labelling;
    PairUse pairs;
    int32_t type_count; /* every token type of a labelled example must be below it; 0 counts as 1 */

    /* If set, it receives each labelled example's text, in order, with `context`. `pair` is null for a single
     * text, and both are for `input_ids`. */
    void (*on_text)(void *context, const char *text, const char *pair);

    /* If set, a language model's records go to it, in order and with `context`, and make no dataset. */
    Status (*on_question)(void *context, const Question *question);
} DatasetOptions;
