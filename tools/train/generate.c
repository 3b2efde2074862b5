#include "tools/train/generate.h"

#include "engine/base/random.h"
#include "engine/base/threads.h"
#include "tools/train/sampler.h"
#include "tools/train/stages/feed.h"
#include "tools/train/token_text.h"

/* The defaults of --max-tokens. An answer ends by itself, and a continued text seldom does. */
#define USUAL_ANSWER 1024
#define USUAL_CONTINUATION 128

#define MAX_SLOTS 4096

Status generation_open(Setup *setup, Generation *g)
{
    g->setup = setup;
    Tokenizer *tokenizer;
    TRY(text_tokenizer(&setup->text, &tokenizer));
    if (!setup->settings.options.raw)
        TRY(text_chat_template(&setup->text, &g->chat));
    TRY(source_stop_tokens(&setup->settings.source, &g->stops));
    add_stop_token(&g->stops, tokenizer_eos(tokenizer));
    if (g->chat)
        add_stop_token(&g->stops, chat_end_token(g->chat, tokenizer));
    return STATUS_OK;
}

void generation_free(Generation *g)
{
    free(g->logits.items);
}

void reply_free(Reply *reply)
{
    free(reply->ids.items);
    free(reply->cached.items);
    free(reply->text);
}

Status generation_limit_tokens(const Generation *g, bool answers, int64_t at_least)
{
    Settings *s = &g->setup->settings;
    Options asked = s->asked;
    DEFAULT(&asked, max_tokens, MAX(answers ? USUAL_ANSWER : USUAL_CONTINUATION, at_least));
    return settings_resolve(s, &asked, false, s);
}

/* ---- Prompts ---- */

json_t *messages_create(const Options *options)
{
    json_t *messages = json_array();
    if (options->origin.system != UNSET)
        messages_add(messages, "system", options->system);
    return messages;
}

void messages_add(json_t *messages, const char *role, const char *content)
{
    json_array_append_new(messages, json_pack("{s:s, s:s}", "role", role, "content", content));
}

static Status check_prompt(const Generation *g, const TokenIds *ids)
{
    int32_t vocabulary = g->setup->settings.source.config.vocabulary;
    for (int64_t i = 0; i < ids->count; i++)
        if (ids->items[i] >= vocabulary)
            return FAIL("the prompt has token %d, but the model has only %d; check that the tokenizer is "
                        "this model's",
                        ids->items[i], vocabulary);
    return ids->count ? STATUS_OK
                      : FAIL_USAGE("the prompt is empty, and this model has no token to start from");
}

Status prompt_from_chat(const Generation *g, Conversation conversation, TokenIds *ids)
{
    ids->count = 0;
    conversation.asks = true;
    TRY(chat_encode(g->chat, g->setup->text.tokenizer, conversation, ids, NULL));
    return check_prompt(g, ids);
}

Status prompt_from_text(const Generation *g, Span text, TokenIds *ids)
{
    Tokenizer *tokenizer = g->setup->text.tokenizer;
    ids->count = 0;
    TRY(tokenizer_encode(tokenizer, text.bytes, text.size, ids));
    /* An empty prompt starts where a text does: after the end of another. */
    int32_t first = tokenizer_added_bos(tokenizer);
    if (first == NO_TOKEN && ids->count == 0 && g->stops.count > 0)
        first = g->stops.ids[0];
    if (first != NO_TOKEN && (ids->count == 0 || ids->items[0] != first)) {
        ARRAY_PUSH(ids, first);
        memmove(ids->items + 1, ids->items, (ids->count - 1) * sizeof first);
        ids->items[0] = first;
    }
    return check_prompt(g, ids);
}

static int64_t max_context(const Settings *s)
{
    const Config *config = &s->source.config;
    return s->options.context          ? s->options.context
           : config->learned_positions ? config->max_positions
                                       : MAX_TOKENS;
}

Status prompt_check_length(const Generation *g, int64_t tokens)
{
    const Settings *s = &g->setup->settings;
    const char *prompt = s->options.prompt ? "--prompt" : "this prompt";
    if (tokens <= max_context(s))
        return STATUS_OK;
    if (s->options.context)
        return FAIL_USAGE("%s is %lld tokens, and --context is %lld; raise it, or leave it out", prompt,
                          (long long)tokens, (long long)s->options.context);
    return FAIL("%s is %lld tokens, and this model has %lld positions; shorten it", prompt, (long long)tokens,
                (long long)max_context(s));
}

/* ---- The plan ---- */

static bool is_long(const Generation *g, int64_t length)
{
    int32_t short_length = g->setup->settings.source.config.short_length;
    return short_length && length > short_length;
}

Status generation_compile(const Generation *g, int64_t longest_prompt, int64_t slots)
{
    Settings *s = &g->setup->settings;
    /* The last token is never read. */
    int64_t context = MIN(longest_prompt + s->options.max_tokens - 1, max_context(s));
    slots = MIN(slots, MIN(MAX_SLOTS, INT32_MAX / context));
    s->workload.generation = generation_size(is_long(g, context) ? context : longest_prompt, context, slots);
    compiled_free(g->setup->compiled);
    g->setup->compiled = NULL;
    return setup_compile(g->setup);
}

int32_t generation_slots(const Generation *g)
{
    return (int32_t)g->setup->compiled->capacity.sequences;
}

int32_t generation_context(const Generation *g)
{
    return g->setup->compiled->model.recipe.seq_len;
}

/* ---- One reply ---- */

/* The keys and values of a short text are of no use in a long one, nor the other way round. */
static void drop_stale_cache(const Generation *g, Reply *r)
{
    if (r->cached_as_long != is_long(g, r->ids.count))
        r->cached.count = 0;
    r->cached_as_long = is_long(g, r->ids.count);
}

/* The prompt's last token is always read, for its logits. A state holds all the cached tokens or none. */
void reply_start(const Generation *g, Reply *r, int64_t number)
{
    drop_stale_cache(g, r);
    int64_t limit = MIN(r->cached.count, r->ids.count - 1);
    for (r->reused = 0; r->reused < limit && r->cached.items[r->reused] == r->ids.items[r->reused];)
        r->reused++;
    if (g->setup->settings.source.config.recurrent && r->reused < r->cached.count)
        r->reused = 0;
    r->cached.count = r->reused;
    r->prompt_count = r->ids.count;
    r->number = number;
    r->is_running = true;
    free(r->text);
    r->text = NULL;
}

static char *text_so_far(const Generation *g, const Reply *r)
{
    const Tokenizer *tokenizer = g->setup->text.tokenizer;
    int64_t start = r->prompt_count, end = r->ids.count - (!r->is_running && r->ending == ENDED_BY_STOP);
    return r->is_answer ? tokenizer_decode(tokenizer, r->ids.items + start, end - start, true)
                        : token_text(tokenizer, r->ids.items, start, end, true);
}

static void end_reply(const Generation *g, Reply *r, Ending ending)
{
    r->is_running = false;
    r->ending = ending;
    r->text = g->setup->text.tokenizer ? text_so_far(g, r) : NULL;
}

void reply_interrupt(const Generation *g, Reply *r)
{
    if (r->is_running)
        end_reply(g, r, ENDED_BY_USER);
}

static void add_token(const Generation *g, Reply *r, int32_t token)
{
    ARRAY_PUSH(&r->ids, token);
    if (is_stop_token(&g->stops, token))
        end_reply(g, r, ENDED_BY_STOP);
    else if (r->ids.count - r->prompt_count == g->setup->settings.options.max_tokens)
        end_reply(g, r, ENDED_BY_MAX_TOKENS);
    else if (r->ids.count > generation_context(g))
        end_reply(g, r, ENDED_BY_CONTEXT);
    drop_stale_cache(g, r);
}

/* NO_TOKEN if some logit is not finite. The draw follows the reply's number, and not its slot or its batch.
 */
static int32_t choose_token(const Settings *s, const Reply *r, const float *logits)
{
    const Options *o = &s->options;
    int32_t vocabulary = s->source.config.vocabulary;
    if (!logits_are_finite(logits, vocabulary))
        return NO_TOKEN;
    uint64_t key = random_fold_text(o->seed, "sample");
    key = r->number > 0 ? random_fold(key, r->number) : key;
    Sampling sampling = {o->temperature, (int32_t)o->top_k, o->top_p};
    return sample_token(logits, vocabulary, sampling, random_uniform(key, (uint32_t)r->ids.count));
}

/* ---- A step ---- */

/* A step's tokens. Only RoPE reads `texts`: spans that end with the cached ones, and are as long as their
 * texts. */
typedef struct {
    TokenIds ids, positions, texts, target_rows, target_slots;
    ARRAY(CachedSpan) spans;
} Step;

static void step_release(Step *step)
{
    free(step->ids.items);
    free(step->positions.items);
    free(step->texts.items);
    free(step->target_rows.items);
    free(step->target_slots.items);
    free(step->spans.items);
}

/* With the last token that a slot lacks come its logits. */
static void add_span(Step *step, Reply *r, int32_t slot, int64_t count)
{
    int32_t first = (int32_t)step->ids.count, end = first + (int32_t)count;
    ARRAY_PUSH(&step->spans, (CachedSpan){first, end, slot, (int32_t)r->cached.count});
    ARRAY_PUSH(&step->texts, end - (int32_t)r->ids.count);
    ARRAY_PUSH(&step->texts, end);
    for (int64_t at = r->cached.count; step->ids.count < end; at++) {
        ARRAY_PUSH(&step->ids, r->ids.items[at]);
        ARRAY_PUSH(&step->positions, (int32_t)at);
        ARRAY_PUSH(&r->cached, r->ids.items[at]);
    }
    if (r->cached.count == r->ids.count) {
        ARRAY_PUSH(&step->target_rows, end - 1);
        ARRAY_PUSH(&step->target_slots, slot);
    }
}

/* Every running reply has a token read. Prompts take the rest of the batch in turn, so none waits for long.
 */
static void fill_step(Generation *g, Reply *replies, Step *step)
{
    int32_t slots = generation_slots(g), first = g->first_served;
    int64_t spare = g->setup->compiled->capacity.tokens;
    for (int32_t slot = 0; slot < slots; slot++)
        spare -= replies[slot].is_running;
    for (int32_t i = 0; i < slots; i++) {
        int32_t slot = (first + i) % slots;
        Reply *r = &replies[slot];
        if (!r->is_running)
            continue;
        int64_t more = MIN(r->ids.count - r->cached.count - 1, spare);
        add_span(step, r, slot, 1 + more);
        spare -= more;
        if (more > 0)
            g->first_served = r->cached.count < r->ids.count ? slot : (slot + 1) % slots;
    }
}

static Status run_step(const LoadedRun *loaded, const Step *step)
{
    Batch batch = {.tokens = (int32_t)step->ids.count,
                   .sequences = (int32_t)step->spans.count,
                   .targets = (int32_t)step->target_rows.count,
                   .ids = step->ids.items,
                   .positions = step->positions.items,
                   .spans = step->texts.items,
                   .target_rows = step->target_rows.items};
    Run run = feed_tokens(loaded, &batch, 0);
    executor_upload(loaded->executor, loaded->compiled->model.inputs[INPUT_CACHED_SPANS], 0,
                    step->spans.count * CACHED_SPAN_COLS, step->spans.items);
    return executor_run(loaded->executor, loaded->compiled->forward, &run);
}

/* The CPU's are read where they lie, once a download has waited for them. */
static Status fetch_logits(Generation *g, int64_t count, const float **logits)
{
    const LoadedRun *loaded = g->setup->loaded;
    Tensor tensor = loaded->compiled->model.logits;
    bool in_place = loaded->settings->target.shares_host_memory;
    count = in_place ? 1 : count;
    ARRAY_RESERVE(&g->logits, count);
    *logits =
        in_place ? executor_address(loaded->executor, loaded->compiled->forward, tensor) : g->logits.items;
    return executor_download(loaded->executor, tensor, 0, count, g->logits.items);
}

static Status add_tokens(Generation *g, Reply *replies, const TokenIds *slots)
{
    const Settings *s = &g->setup->settings;
    int64_t vocabulary = s->source.config.vocabulary;
    const float *logits;
    TRY(fetch_logits(g, slots->count * vocabulary, &logits));
    AUTO_FREE int32_t *tokens = host_zeroed(slots->count, sizeof *tokens);
#pragma omp parallel for num_threads(threads_now(slots->count > 1 ? (int)s->options.threads : 1))
    for (int64_t i = 0; i < slots->count; i++)
        tokens[i] = choose_token(s, &replies[slots->items[i]], logits + i * vocabulary);
    for (int64_t i = 0; i < slots->count; i++) {
        if (tokens[i] == NO_TOKEN)
            return FAIL("%s: the model's output is not finite; its weights may be damaged",
                        s->source.name.text);
        add_token(g, &replies[slots->items[i]], tokens[i]);
    }
    return STATUS_OK;
}

/* To a profile, the runs that only read prompts are part of the next step. */
Status generation_step(Generation *g, Reply *replies)
{
    const LoadedRun *loaded = g->setup->loaded;
    AUTO(step_release) Step step = {0};
    profile_begin_step(loaded->profile, g->steps + 1);
    fill_step(g, replies, &step);
    TRY(run_step(loaded, &step));
    if (step.target_slots.count == 0)
        return STATUS_OK;
    TRY(add_tokens(g, replies, &step.target_slots));
    profile_end_step(loaded->profile);
    g->steps++;
    return STATUS_OK;
}

/* Half a character waits for its other half, unless this is the end. */
Status generation_finish(Generation *g, Reply *r, const Listener *listener)
{
    for (size_t shown = 0; r->is_running;) {
        TRY(generation_step(g, r));
        if (listener && listener->interrupted && listener->interrupted())
            reply_interrupt(g, r);
        if (!listener || !listener->on_text)
            continue;
        AUTO_FREE char *text = text_so_far(g, r);
        if (strlen(text) > shown && !(r->is_running && text_ends_with(text, REPLACEMENT_CHARACTER))) {
            listener->on_text(listener->context, text + shown);
            shown = strlen(text);
        }
    }
    return STATUS_OK;
}

void generation_note_ending(const Generation *g, Ending ending, const char *what, int64_t count)
{
    const Settings *s = &g->setup->settings;
    const char *were = count == 1 ? "was" : "were";
    int32_t context = generation_context(g);
    if (ending == ENDED_BY_MAX_TOKENS)
        report_note(s->reporter, "%s %s cut at --max-tokens %lld", what, were,
                    (long long)s->options.max_tokens);
    else if (ending == ENDED_BY_CONTEXT && context == s->source.config.max_positions)
        report_note(s->reporter, "%s %s cut because the model has only %d positions", what, were, context);
    else if (ending == ENDED_BY_CONTEXT)
        report_note(s->reporter, "%s %s cut at --context %d", what, were, context);
}
