#include "tools/train/tasks/train_tokens.h"

#include <stdlib.h>
#include <string.h>

#include "models/io/weights.h"
#include "tools/train/tasks/untrained.h"

#define MAX_RESERVED 16
#define MAX_NAMED 6

/* A row has to move by about its own size, so its learning rate is --lr times this, times the deviation of
 * its table's elements: 30 times LoRA's in SmolLM2-135M. Adafactor's rate follows that size by itself. */
#define RATE_PER_DEVIATION 300

static bool has_token(TokenIds tokens, int32_t token)
{
    for (int64_t i = 0; i < tokens.count; i++)
        if (tokens.items[i] == token)
            return true;
    return false;
}

static void add_token(TokenIds *tokens, int32_t token)
{
    if (!has_token(*tokens, token))
        ARRAY_PUSH(tokens, token);
}

static bool has_rows(const Lora *lora)
{
    return lora->tables[TABLE_EMBEDDINGS].tokens.count || lora->tables[TABLE_HEAD].tokens.count;
}

/* Null where there is none to be had. Data that needs one reports why. */
static Tokenizer *tokenizer_if_any(TextTools *text)
{
    const char *folder;
    Tokenizer *tokenizer;
    bool has = source_tokenizer_folder(&text->settings->source, &folder) == STATUS_OK && folder &&
               text_tokenizer(text, &tokenizer) == STATUS_OK;
    return has ? tokenizer : NULL;
}

static Path tokens_text(const Tokenizer *tokenizer, TokenIds tokens)
{
    Path text = {""};
    for (int64_t i = 0; i < MIN(tokens.count, MAX_NAMED); i++) {
        char *spelling = tokenizer ? tokenizer_decode(tokenizer, tokens.items + i, 1, false) : NULL;
        text_append(text.text, sizeof text.text, "%s%.40s (%d)", i ? ", " : "", spelling ? spelling : "token",
                    tokens.items[i]);
        free(spelling);
    }
    if (tokens.count > MAX_NAMED)
        text_append(text.text, sizeof text.text, " and %lld more", (long long)tokens.count - MAX_NAMED);
    return text;
}

/* Whether the run may give this table new rows. An adapter that has some keeps just those. */
static bool takes_rows(const Settings *s, TokenTable table)
{
    Lora lora = s->source.lora;
    lora.targets = s->options.lora_targets ? s->options.lora_targets : ALL_LINEAR;
    bool has_own = lora.rows == ROWS_READ && has_rows(&lora);
    return !has_own && table_takes_rows(&lora, &s->source.config, table);
}

/* Returns whether any table takes them. The tables borrow the list. */
static bool set_tokens(Settings *s, TokenIds tokens, LoraRows rows)
{
    Lora *lora = &s->source.lora;
    bool takes[TABLE_COUNT] = {takes_rows(s, TABLE_EMBEDDINGS), takes_rows(s, TABLE_HEAD)};
    for (TokenTable table = 0; table < TABLE_COUNT; table++) {
        if (!takes[table])
            continue;
        lora->rows = rows;
        lora->tables[table].tokens = tokens;
    }
    return takes[TABLE_EMBEDDINGS] || takes[TABLE_HEAD];
}

/* A whole number is an id, and anything else a token's text. */
static Status add_named(TextTools *text, const char *name, size_t length, TokenIds *tokens)
{
    TokenIds ids = {0};
    if (length > 0 && strspn(name, "0123456789") == length) {
        ARRAY_PUSH(&ids, (int32_t)MIN(strtoll(name, NULL, 10), MAX_TOKENS));
    } else {
        Tokenizer *tokenizer;
        TRY(text_tokenizer(text, &tokenizer));
        ids.count = tokenizer_encode(tokenizer, name, length, &ids) == STATUS_OK ? ids.count : 0;
    }
    int32_t token = ids.count == 1 ? ids.items[0] : NO_TOKEN,
            vocabulary = text->settings->source.config.vocabulary;
    free(ids.items);
    if (token == NO_TOKEN || token >= vocabulary)
        return FAIL_USAGE(
            "--train-tokens: \"%.*s\" is not one of this model's %d tokens; give tokens or their ids "
            "between commas, or auto or none",
            (int)length, name, vocabulary);
    add_token(tokens, token);
    return STATUS_OK;
}

static Status reserve_named(Settings *s, TextTools *text, TokenIds *tokens)
{
    const char *name = s->options.train_tokens;
    do {
        size_t length = strcspn(name, ",");
        TRY(add_named(text, name, length, tokens));
        name += length;
    } while (*name++ == ',');
    if (set_tokens(s, *tokens, ROWS_CHOSEN))
        return STATUS_OK;
    return FAIL_USAGE(
        "--train-tokens cannot join an adapter's own rows, nor LoRA on the embeddings or a tied "
        "head, which PEFT could not load; leave it out");
}

static void reserve_added(Settings *s, TextTools *text, TokenIds *stand_ins)
{
    const Tokenizer *tokenizer = tokenizer_if_any(text);
    for (int32_t id = 0; tokenizer && id < s->source.config.vocabulary && stand_ins->count < MAX_RESERVED;
         id++)
        if (tokenizer_is_added(tokenizer, id))
            ARRAY_PUSH(stand_ins, id);
    set_tokens(s, *stand_ins, ROWS_RESERVED);
}

static bool applies(const Settings *s)
{
    return trains(s) && (uses_lora(&s->options) || s->goal.compares) && !s->options.from_scratch;
}

Status train_tokens_reserve(Settings *s, const Data *data, TextTools *text)
{
    (void)data;
    const Options *o = &s->options;
    const char *asked = o->train_tokens;
    bool is_auto = !asked || text_equal(asked, "auto"), names = !is_auto && !text_equal(asked, "none");
    if (!applies(s))
        return names && o->origin.train_tokens == GIVEN
                   ? FAIL_USAGE("--train-tokens goes with LoRA on a trained model; leave it out")
                   : STATUS_OK;
    TokenIds tokens = {0};
    if (is_auto)
        reserve_added(s, text, &tokens);
    Status status = names ? reserve_named(s, text, &tokens) : STATUS_OK;
    pool_keep(o->pool, tokens.items, free);
    return status;
}

/* A base model ends its answers with a line break, so a template's end token starts as one. One at which the
 * model stops already may work as it is, however near its twins lie. */
static int32_t start_of(TextTools *text, int32_t token)
{
    const ChatTemplate *chat;
    TokenIds ids = {0};
    bool is_new_end = text->tokenizer && !is_stop_token(&text->settings->source.config.eos, token) &&
                      text_chat_template(text, &chat) == STATUS_OK && chat &&
                      token == chat_end_token(chat, text->tokenizer);
    if (is_new_end && tokenizer_encode(text->tokenizer, "\n", 1, &ids) == STATUS_OK && ids.count > 0 &&
        ids.items[ids.count - 1] < text->settings->source.config.vocabulary)
        token = ids.items[ids.count - 1]; /* a space may come first */
    free(ids.items);
    return token;
}

static bool is_candidate(const Config *c, const Tokenizer *tokenizer, TokenTable table, int32_t id)
{
    bool gets_no_gradient =
        table == TABLE_EMBEDDINGS && !c->tied && c->padding.pads && id == c->padding.padding;
    return !gets_no_gradient &&
           (is_stop_token(&c->eos, id) || (tokenizer && tokenizer_is_added(tokenizer, id)));
}

typedef struct {
    const Model *model;
    const Dataset *examples;
    const WeightFiles *base;
    TextTools *text;
    TokenIds trained, left; /* of the tokens that some table never learned */
} Choosing;

static Status choose_for(Choosing *c, Settings *s, TokenTable table)
{
    const Config *config = &s->source.config;
    AdaptedTable *own = &s->source.lora.tables[table];
    bool chooses = s->source.lora.rows == ROWS_RESERVED && takes_rows(s, table);
    if (chooses)
        own->tokens = (TokenIds){0};
    TokenIds found = {0};
    for (int32_t id = 0; !own->trained && id < config->vocabulary; id++)
        if (dataset_has_token(c->examples, id) && is_candidate(config, c->text->tokenizer, table, id) &&
            !has_token(own->tokens, id))
            ARRAY_PUSH(&found, id);
    pool_keep(s->options.pool, found.items, free);
    float deviation = 0;
    if (found.count || own->tokens.count)
        TRY(keep_untrained(c->model, table, c->base, &found, &deviation));
    own->rate_factor = s->options.optimizer == OPTIMIZER_ADAFACTOR ? 1 : RATE_PER_DEVIATION * deviation;
    for (int64_t i = 0; i < found.count; i++)
        add_token(chooses ? &c->trained : &c->left, found.items[i]);
    if (!chooses)
        return STATUS_OK;
    own->tokens = found;
    for (int64_t i = 0; i < found.count; i++)
        ARRAY_PUSH(&own->starts, start_of(c->text, found.items[i]));
    pool_keep(s->options.pool, own->starts.items, free);
    return STATUS_OK;
}

static void report_choice(const Choosing *c, const Settings *s)
{
    if (c->trained.count)
        report_note(s->reporter, "the model never learned %s, so such tokens' rows are trained beside LoRA",
                    tokens_text(c->text->tokenizer, c->trained).text);
    if (c->left.count)
        report_warning(
            s->reporter,
            "the data has %s, which the model never learned and this run does not train, so it may never "
            "write such a token, or never stop; %s",
            tokens_text(c->text->tokenizer, c->left).text,
            text_equal(s->options.train_tokens, "auto")
                ? "start a new adapter with the default --lora-targets, or use --method mixed"
                : "leave out --train-tokens");
}

Status train_tokens_choose(const CompiledRun *compiled, const Data *data, const WeightFiles *base,
                           TextTools *text, Settings *revised, bool *changed)
{
    if (!applies(revised))
        return STATUS_OK;
    TRY(weights_check(&compiled->model, WEIGHTS_OF_BASE, base, NULL));
    tokenizer_if_any(text);
    Lora *lora = &revised->source.lora;
    Choosing c = {&compiled->model, data->main.dataset, base, text};
    Status status = STATUS_OK;
    for (TokenTable table = 0; status == STATUS_OK && table < (compiled->config.tied ? 1 : TABLE_COUNT);
         table++)
        status = choose_for(&c, revised, table);
    if (status == STATUS_OK)
        report_choice(&c, revised);
    free(c.trained.items);
    free(c.left.items);
    if (lora->rows == ROWS_RESERVED)
        lora->rows = ROWS_CHOSEN;
    *changed = has_rows(&compiled->lora) || has_rows(lora);
    return status;
}
