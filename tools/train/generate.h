/* Generation with a KV cache, and the states of any recurrent layers. The cache has slots, and each step runs
 * the texts of all its slots together. */
#pragma once

#include "tools/train/setup.h"

typedef enum { ENDED_BY_STOP, ENDED_BY_MAX_TOKENS, ENDED_BY_CONTEXT, ENDED_BY_USER } Ending;

/* What all of a run's texts share. Starts zeroed. */
typedef struct {
    Setup *setup;
    const ChatTemplate *chat; /* null where there is none, and under --raw */
    StopTokens stops;

    int64_t steps;        /* that made a token */
    int32_t first_served; /* the slot whose prompt is read first */
    ARRAY(float) logits;  /* a GPU's, on the host */
} Generation;

/* The text in one slot. Starts zeroed, and can be given one prompt after another. */
typedef struct {
    TokenIds ids;   /* the prompt's, then the new ones, with the stop token if one came */
    bool is_answer; /* in a chat, and so a text of its own; else it continues the prompt */

    int64_t number; /* which keys its random draws */
    int64_t prompt_count;
    int64_t reused; /* of the prompt's, those that the cache held already */
    bool is_running;
    Ending ending;
    char *text; /* of the new ones, where there is a tokenizer */

    TokenIds cached;     /* those whose keys and values the slot holds */
    bool cached_as_long; /* as part of a text longer than the Config's `short_length` */
} Reply;

/* Finds the template that the options ask for, and the tokens that end an answer. */
Status generation_open(Setup *setup, Generation *generation);
void generation_free(Generation *generation);
void reply_free(Reply *reply);

/* Gives --max-tokens its default: the usual one for an answer or a continued text, or `at_least`. */
Status generation_limit_tokens(const Generation *generation, bool answers, int64_t at_least);

/* A new array of messages, with --system if it is given. */
json_t *messages_create(const Options *options);
void messages_add(json_t *messages, const char *role, const char *content); /* UTF-8 */

/* These replace `ids` by a prompt: a conversation that awaits its answer, or a text to continue. */
Status prompt_from_chat(const Generation *generation, Conversation conversation, TokenIds *ids);
Status prompt_from_text(const Generation *generation, Span text, TokenIds *ids);

/* Refuses a prompt that the model or --context cannot hold. */
Status prompt_check_length(const Generation *generation, int64_t tokens);

/* Compiles the run, or compiles it again, for prompts up to that length and --max-tokens. A very large count
 * of slots is lowered. */
Status generation_compile(const Generation *generation, int64_t longest_prompt, int64_t slots);

/* The compiled run's slots, and the most tokens that it can read in one. */
int32_t generation_slots(const Generation *generation);
int32_t generation_context(const Generation *generation);

/* Starts on the prompt in `ids`. Only what the slot's cache lacks of it will be read. */
void reply_start(const Generation *generation, Reply *reply, int64_t number);
void reply_interrupt(const Generation *generation, Reply *reply);

/* Runs the loaded model once on the running ones of `replies`, which has one for each slot. Each gains a
 * token, or has more of its prompt read. One that ends gets its text. */
Status generation_step(Generation *generation, Reply *replies);

/* Either may be null. */
typedef struct {
    void (*on_text)(void *context, const char *piece);
    bool (*interrupted)(void);
    void *context;
} Listener;

/* Steps until the started reply of a run's only slot ends. `listener` may be null. */
Status generation_finish(Generation *generation, Reply *reply, const Listener *listener);

/* Says what limit cut `count` texts short, if `ending` is one. `what` names them, as in "the answer". */
void generation_note_ending(const Generation *generation, Ending ending, const char *what, int64_t count);
