/* Preference pairs: a prompt, a chosen answer and a rejected one, tokenised as TRL's DPOTrainer does. */
#pragma once

#include "data/examples/chat.h"

typedef struct {
    const char *key; /* both are null for one that the record lacks */
    json_t *value;
} Member;

typedef enum {
    PAIR_OF_IDS,
    PAIR_OF_TEXTS,       /* that go on from the prompt as they stand */
    PAIR_OF_INSTRUCTION, /* texts that answer a question, through the chat template if there is one */
    PAIR_OF_CHATS
} PairForm;

/* The caller fills the members up to `messages`, unpacks them, and may then give a chat its settings. */
typedef struct {
    Member prompt, chosen, rejected;
    json_t *messages; /* the turns before the answers; or with no `chosen`, up to the end of that answer */

    PairForm form;
    json_t *tools; /* that came inside the prompt */
    json_t *made;  /* holds the values that are not the record's own */

    ChatRecord chat; /* without its turns, but for a history */
    json_t *input;   /* a text that follows the prompt's; or null */
} PairRecord;

/* Brings the many spellings of a pair to one, and finds its form. Release it whatever this returns. */
Status pair_unpack(Encoder *encoder, bool has_ids, PairRecord *pair);
void pair_release(PairRecord *pair);

/* Emits the pair, with each sequence cut to seq_len; or under PAIRS_AS_CHOSEN, its chosen answer alone. */
Status add_pair(Encoder *encoder, const PairRecord *pair);
