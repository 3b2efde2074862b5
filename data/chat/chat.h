/* Conversations to text and tokens, through a model's own Jinja template, as transformers does it. */
#pragma once

#include "data/json.h"
#include "data/tokenizer/tokenizer.h"

typedef struct ChatTemplate ChatTemplate; /* for one tokenizer, and one thread at a time */

typedef struct {
    const char *folder; /* the tokenizer's, with the template and the special tokens' names; may be null */
    const char *file;   /* a Jinja file, a tokenizer's folder or config, a built-in name, or null */
    const char *date;   /* YYYY-MM-DD, which is all that a template learns of the clock */
} ChatSettings;

/* Reads and parses the template. It gives null where there is none. A construct that heft lacks is refused by
 * name, with its file and line. */
Status chat_template_open(const ChatSettings *settings, ChatTemplate **chat);
void chat_template_close(ChatTemplate *chat); /* null is fine */

const char *chat_template_source(const ChatTemplate *chat); /* of several named ones, the default */
bool chat_template_reads_date(const ChatTemplate *chat);

/* Keys by which a message says what of it is trained. The template does not see them. */
#define TRAINED_KEY "train"       /* a boolean; without it, the assistant's turns are and no others */
#define UNTRAINED_KEY "untrained" /* rising [start, end) pairs of bytes in the content */

/* The arguments of apply_chat_template(). */
typedef struct {
    const json_t *messages; /* objects with a "role", and a "content" that is a string or null */
    const json_t *tools;    /* an array, or null */
    const json_t *extras;   /* an object of further variables, such as "enable_thinking"; or null */
    bool asks;              /* add_generation_prompt */
} Conversation;

typedef struct {
    int64_t start, end; /* in bytes */
    int32_t message;    /* its index */
} Answer;

/* Starts zeroed, and can be rendered into again. */
typedef struct {
    SpanBuffer text;
    ARRAY(Answer) answers; /* in order: what the model writes in each assistant turn, with its end token */
} ChatText;

void chat_text_free(ChatText *text);

/* A failure, such as the template's own raise_exception() or a message or tool call that it leaves out,
 * leaves it to the caller to name the record. */
Status chat_render(const ChatTemplate *chat, const Tokenizer *tokenizer, Conversation conversation,
                   ChatText *text);

/* Renders, tokenises once with no BOS added, and appends the ids. `labels` may be null; else it gets each id
 * again where that is trained, and IGNORED_LABEL elsewhere. With `labels`, what the template drops from
 * finished turns is kept (see rendering.h), and a template that ends no answer with a token is refused. */
Status chat_encode(const ChatTemplate *chat, Tokenizer *tokenizer, Conversation conversation, TokenIds *ids,
                   TokenIds *labels);

typedef struct {
    bool is_stitched;    /* the text is not apply_chat_template()'s, which loses something */
    int32_t cut_message; /* the first trained answer of which some text is lost all the same, or -1 */
} ChatLoss;

ChatLoss chat_last_loss(const ChatTemplate *chat); /* of the latest chat_encode() with labels */

/* The token with which the template ends an answer, which need not be the EOS; or NO_TOKEN. */
int32_t chat_end_token(const ChatTemplate *chat, Tokenizer *tokenizer);
