#include "tools/train/tasks/train_tokens.h"

#include <stdlib.h>
#include <string.h>

#include "tools/job/options/tasks.h"
#include "tools/train/tasks/untrained.h"

#define MOST_RESERVED 16
#define MOST_NAMED 6

/* A row has to move by about its own size, so its learning rate is --lr times this, times the deviation of
 * its table's elements: 30 times LoRA's in SmolLM2-135M. */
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
static Tokenizer *tokenizer_if_any(Job *job)
{
    const char *folder;
    Tokenizer *tokenizer;
    bool has = source_tokenizer_folder(&job->source, &folder) == STATUS_OK && folder &&
               job_tokenizer(job, &tokenizer) == STATUS_OK;
    return has ? tokenizer : NULL;
}

static Path tokens_text(const Job *job, TokenIds tokens)
{
    Path text = {""};
    for (int64_t i = 0; i < MIN(tokens.count, MOST_NAMED); i++) {
        char *spelling = job->tokenizer ? tokenizer_decode(job->tokenizer, tokens.items + i, 1, false) : NULL;
        text_append(text.text, sizeof text.text, "%s%.40s (%d)", i ? ", " : "", spelling ? spelling : "token",
                    tokens.items[i]);
        free(spelling);
    }
    if (tokens.count > MOST_NAMED)
        text_append(text.text, sizeof text.text, " and %lld more", (long long)tokens.count - MOST_NAMED);
    return text;
}

/* Whether the run may give this table new rows. An adapter that has some keeps just those. */
static bool takes_rows(const Job *job, TokenTable table)
{
    Lora lora = job->source.lora;
    lora.targets = job->options.lora_targets ? job->options.lora_targets : ALL_LINEAR;
    bool has_own = lora.rows == ROWS_READ && has_rows(&lora);
    return !has_own && table_takes_rows(&lora, &job->source.config, table);
}

/* Returns whether any table takes them. */
static bool set_tokens(Job *job, TokenIds tokens, LoraRows rows)
{
    Lora *lora = &job->source.lora;
    bool takes[TABLE_COUNT] = {takes_rows(job, TABLE_EMBEDDINGS), takes_rows(job, TABLE_HEAD)};
    for (TokenTable table = 0; table < TABLE_COUNT; table++) {
        if (!takes[table])
            continue;
        lora->rows = rows;
        lora->tables[table].tokens.count = 0;
        for (int64_t i = 0; i < tokens.count; i++)
            ARRAY_PUSH(&lora->tables[table].tokens, tokens.items[i]);
    }
    return takes[TABLE_EMBEDDINGS] || takes[TABLE_HEAD];
}

/* A whole number is an id, and anything else a token's text. */
static Status add_named(Job *job, const char *name, size_t length, TokenIds *tokens)
{
    TokenIds ids = {0};
    if (length > 0 && strspn(name, "0123456789") == length) {
        ARRAY_PUSH(&ids, (int32_t)MIN(strtoll(name, NULL, 10), MAX_TOKENS));
    } else {
        Tokenizer *tokenizer;
        TRY(job_tokenizer(job, &tokenizer));
        ids.count = tokenizer_encode(tokenizer, name, length, &ids) == STATUS_OK ? ids.count : 0;
    }
    int32_t token = ids.count == 1 ? ids.items[0] : NO_TOKEN, vocabulary = job->source.config.vocabulary;
    free(ids.items);
    if (token == NO_TOKEN || token >= vocabulary)
        return FAIL_USAGE(
            "--train-tokens: \"%.*s\" is not one of this model's %d tokens; give tokens or their ids "
            "between commas, or auto or none",
            (int)length, name, vocabulary);
    add_token(tokens, token);
    return STATUS_OK;
}

static Status reserve_named(Job *job, TokenIds *tokens)
{
    const char *name = job->options.train_tokens;
    do {
        size_t length = strcspn(name, ",");
        TRY(add_named(job, name, length, tokens));
        name += length;
    } while (*name++ == ',');
    if (set_tokens(job, *tokens, ROWS_CHOSEN))
        return STATUS_OK;
    return FAIL_USAGE(
        "--train-tokens cannot join an adapter's own rows, nor LoRA on the embeddings or a tied "
        "head, which PEFT could not load; leave it out");
}

static void reserve_added(Job *job, TokenIds *stand_ins)
{
    const Tokenizer *tokenizer = tokenizer_if_any(job);
    for (int32_t id = 0; tokenizer && id < job->source.config.vocabulary && stand_ins->count < MOST_RESERVED;
         id++)
        if (tokenizer_is_added(tokenizer, id))
            ARRAY_PUSH(stand_ins, id);
    set_tokens(job, *stand_ins, ROWS_RESERVED);
}

static bool applies(const Job *job)
{
    const Options *o = &job->options;
    return options_train(o, job->command) && (options_adapt(o) || job_compares(job)) &&
           !config_classifies(&job->source.config) && !o->from_scratch;
}

Status train_tokens_reserve(Job *job)
{
    const Options *o = &job->options;
    const char *asked = o->train_tokens;
    bool is_auto = !asked || text_equal(asked, "auto"), names = !is_auto && !text_equal(asked, "none");
    if (!applies(job))
        return names && o->origin.train_tokens == GIVEN
                   ? FAIL_USAGE("--train-tokens goes with LoRA on a trained model; leave it out")
                   : STATUS_OK;
    TokenIds tokens = {0};
    if (is_auto)
        reserve_added(job, &tokens);
    Status status = names ? reserve_named(job, &tokens) : STATUS_OK;
    free(tokens.items);
    return status;
}

/* A base model ends its answers with a line break, so a template's end token starts as one. One at which the
 * model stops already may work as it is, however near its twins lie. */
static int32_t start_of(Job *job, int32_t token)
{
    const ChatTemplate *chat;
    TokenIds ids = {0};
    bool is_new_end = job->tokenizer && !is_stop_token(&job->source.config.eos, token) &&
                      job_chat_template(job, &chat) == STATUS_OK && chat &&
                      token == chat_end_token(chat, job->tokenizer);
    if (is_new_end && tokenizer_encode(job->tokenizer, "\n", 1, &ids) == STATUS_OK && ids.count > 0 &&
        ids.items[ids.count - 1] < job->source.config.vocabulary)
        token = ids.items[ids.count - 1]; /* a space may come first */
    free(ids.items);
    return token;
}

static bool is_candidate(const Job *job, TokenTable table, int32_t id)
{
    const Config *c = &job->source.config;
    bool gets_no_gradient =
        table == TABLE_EMBEDDINGS && !c->tied && c->padding.pads && id == c->padding.padding;
    return !gets_no_gradient &&
           (is_stop_token(&c->eos, id) || (job->tokenizer && tokenizer_is_added(job->tokenizer, id)));
}

/* The tokens that some table never learned. */
typedef struct {
    TokenIds trained, left;
} Outcome;

static Status choose_for(Job *job, TokenTable table, const Dataset *data, const WeightFiles *base,
                         Outcome *outcome)
{
    const Config *config = &job->source.config;
    AdaptedTable *own = &job->source.lora.tables[table];
    bool chooses = job->source.lora.rows == ROWS_RESERVED && takes_rows(job, table);
    if (chooses)
        own->tokens.count = 0;
    TokenIds found = {0};
    for (int32_t id = 0; !own->trained && id < config->vocabulary; id++)
        if (dataset_has_token(data, id) && is_candidate(job, table, id) && !has_token(own->tokens, id))
            ARRAY_PUSH(&found, id);
    float deviation = 0;
    Status status = found.count || own->tokens.count
                        ? keep_untrained(&job->compiled->model, table, base, &found, &deviation)
                        : STATUS_OK;
    own->rate_factor = RATE_PER_DEVIATION * deviation;
    for (int64_t i = 0; i < found.count; i++) {
        add_token(chooses ? &outcome->trained : &outcome->left, found.items[i]);
        if (chooses) {
            ARRAY_PUSH(&own->tokens, found.items[i]);
            ARRAY_PUSH(&own->starts, start_of(job, found.items[i]));
        }
    }
    free(found.items);
    return status;
}

/* The run computes with just the rows that it trains, in the memory that was promised if that is enough. */
static Status plan_chosen_rows(Job *job)
{
    const CompiledRun promised = *job->compiled; /* for its figures alone */
    Status status = job_plan_again(job);
    CompiledRun *b = job->compiled;
    bool fits = status == STATUS_OK;
    for (Region region = 0; fits && region < REGION_COUNT; region++)
        fits = b->plan.region_bytes[region] <= promised.plan.region_bytes[region];
    if (fits) {
        memcpy(b->plan.region_bytes, promised.plan.region_bytes, sizeof b->plan.region_bytes);
        b->ledger = promised.ledger;
        b->overhead = promised.overhead;
        b->surge = promised.surge;
        b->predicted = promised.predicted;
    }
    return status;
}

static void report_outcome(const Job *job, Outcome outcome)
{
    if (outcome.trained.count)
        report_note(job->reporter, "the model never learned %s, so such tokens' rows are trained beside LoRA",
                    tokens_text(job, outcome.trained).text);
    if (outcome.left.count)
        report_warning(
            job->reporter,
            "the data has %s, which the model never learned and this run does not train, so it may never "
            "write such a token, or never stop; %s",
            tokens_text(job, outcome.left).text,
            text_equal(job->options.train_tokens, "auto")
                ? "start a new adapter with the default --lora-targets, or use --method mixed"
                : "leave out --train-tokens");
}

Status train_tokens_choose(Job *job, const Dataset *data)
{
    if (!applies(job))
        return STATUS_OK;
    Lora *lora = &job->source.lora;
    bool planned_rows = has_rows(lora);
    tokenizer_if_any(job); /* the job keeps it */
    Outcome outcome = {0};
    WeightFiles *base;
    Status status = job_open_weights(job, &base);
    for (TokenTable table = 0; status == STATUS_OK && table < (job->source.config.tied ? 1 : TABLE_COUNT);
         table++)
        status = choose_for(job, table, data, base, &outcome);
    weight_files_close(base);
    if (status == STATUS_OK)
        report_outcome(job, outcome);
    free(outcome.trained.items);
    free(outcome.left.items);
    if (lora->rows == ROWS_RESERVED)
        lora->rows = ROWS_CHOSEN;
    return status == STATUS_OK && (planned_rows || has_rows(lora)) ? plan_chosen_rows(job) : status;
}
