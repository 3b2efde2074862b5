/* Examples from plain text, and from prompts and completions. */

#include "data/examples/kinds.h"
#include "data/examples/question.h"
#include "data/tokenizer/text_pieces.h"

Status need_tokenizer(Encoder *encoder)
{
    if (encoder->tokenizer)
        return STATUS_OK;
    TRY(load_tokenizer(encoder));
    encoder->bos = tokenizer_added_bos(encoder->tokenizer);
    encoder->eos = tokenizer_eos(encoder->tokenizer);
    if (encoder->eos == NO_TOKEN)
        encoder->eos = encoder->options->model_eos;
    if (encoder->eos == NO_TOKEN)
        report_warning(encoder->at->reporter,
                       "neither the tokenizer nor the model names an EOS token, so the model will "
                       "not learn to stop; set \"eos_token\" in tokenizer_config.json");
    return STATUS_OK;
}

/* Puts BOS before the ids, unless the text spelled it out already. Returns how many ids it added. */
static int prepend_bos(Encoder *encoder)
{
    TokenIds *ids = &encoder->ids;
    if (tokenizer_disputes_bos(encoder->tokenizer))
        warn_once(
            encoder->at,
            "texts get %s BOS, as tokenizer.json says and transformers 5 does, though "
            "\"add_bos_token\" in tokenizer_config.json says otherwise, and transformers 4 follows that; %s",
            encoder->bos == NO_TOKEN ? "no" : "a",
            encoder->bos == NO_TOKEN ? "if the model needs one, start each text with it"
                                     : "to have none, remove it from tokenizer.json's post_processor");
    if (encoder->bos == NO_TOKEN || ids->count == 0 || ids->items[0] == encoder->bos)
        return 0;
    ARRAY_RESERVE(ids, ids->count + 1);
    memmove(ids->items + 1, ids->items, ids->count++ * sizeof *ids->items);
    ids->items[0] = encoder->bos;
    return 1;
}

/* Unless the ids from `start` on end with it already. */
static void append_eos(Encoder *encoder, int64_t start)
{
    TokenIds *ids = &encoder->ids;
    if (encoder->eos != NO_TOKEN && (ids->count <= start || ids->items[ids->count - 1] != encoder->eos))
        ARRAY_PUSH(ids, encoder->eos);
}

/* Emits windows of `size` from the front of the ids while `min_left` of them remain, and keeps the rest. */
static Status emit_windows(Encoder *encoder, int32_t size, int32_t min_left)
{
    TokenIds *ids = &encoder->ids;
    int64_t taken = 0;
    while (ids->count - taken >= min_left) {
        const int32_t *window = ids->items + taken;
        int32_t tokens = (int32_t)MIN(ids->count - taken, size);
        TRY(check_vocabulary(encoder, window, tokens));
        TRY(encoder->emit(encoder->context, (Encoded){OUTCOME_KEPT, {window, window, tokens}}));
        taken += tokens;
    }
    ids->count -= taken;
    if (taken > 0)
        memmove(ids->items, ids->items + taken, ids->count * sizeof *ids->items);
    return STATUS_OK;
}

/* A single token that is left over predicts nothing. It is no example, so it does not count as dropped. */
static Status end_text(Encoder *encoder, int32_t window)
{
    append_eos(encoder, 0);
    TRY(emit_windows(encoder, window, 2));
    encoder->ids.count = 0;
    return STATUS_OK;
}

Status encode_plain_text(Encoder *encoder, RecordReader *reader)
{
    const DatasetOptions *o = encoder->options;
    int32_t window = o->text_window ? MIN(o->text_window, o->seq_len) : o->seq_len;
    TRY(need_tokenizer(encoder));
    AUTO(text_pieces_release) TextPieces pieces = {encoder->tokenizer};
    json_auto_t *stretch = NULL;
    bool has_begun = false;
    do {
        TRY(reader_next(reader, &stretch));
        if (text_pieces_add(&pieces, span_of_json(json_object_get(stretch, "text")), &encoder->ids) !=
            STATUS_OK)
            return FAIL("%s:%lld: %s", encoder->at->path, (long long)text_stream_line(reader->stream),
                        status_message());
        if (!has_begun && encoder->ids.count > 0)
            prepend_bos(encoder);
        has_begun |= encoder->ids.count > 0;
        if (stretch)
            TRY(emit_windows(encoder, window, window));
    } while (stretch);
    return has_begun ? end_text(encoder, window) : STATUS_OK;
}

Status add_text(Encoder *encoder, Span text)
{
    if (encoder->options->on_question)
        return ask(encoder, (Question){.text = text});
    TRY(need_tokenizer(encoder));
    TRY(tokenize(encoder, text, &encoder->ids));
    if (encoder->ids.count == 0)
        return emit_tokens(encoder); /* which counts it as dropped */
    prepend_bos(encoder);
    return end_text(encoder, encoder->options->seq_len);
}

static Status emit_completion(Encoder *encoder, int64_t untrained)
{
    untrained += prepend_bos(encoder);
    append_eos(encoder, untrained);
    TRY(check_vocabulary(encoder, encoder->ids.items, encoder->ids.count));
    for (int64_t i = 0; i < encoder->ids.count; i++)
        ARRAY_PUSH(&encoder->labels, i < untrained ? IGNORED_LABEL : encoder->ids.items[i]);
    return emit_tokens(encoder);
}

/* Tokenises the text, and counts the ids that it shares with its prompt alone. */
static Status find_completion(Encoder *encoder, Span text, int64_t prompt_size, int64_t *shared, bool *spans)
{
    TRY(need_tokenizer(encoder));
    AUTO_FREE TokenIds alone = {0};
    TRY(tokenize(encoder, span_slice(text, 0, prompt_size), &alone));
    if (text.size > 0)
        TRY(tokenize(encoder, text, &encoder->ids));
    *shared = 0;
    while (*shared < MIN(alone.count, encoder->ids.count) &&
           alone.items[*shared] == encoder->ids.items[*shared])
        ++*shared;
    *spans = *shared < alone.count;
    return STATUS_OK;
}

Status add_split_text(Encoder *encoder, Span text, int64_t prompt_size)
{
    if (encoder->options->on_question)
        return ask(encoder, (Question){.text = span_slice(text, 0, prompt_size),
                                       .completion = span_slice(text, prompt_size, text.size)});
    int64_t shared;
    TRY(find_completion(encoder, text, prompt_size, &shared, &(bool){false}));
    return emit_completion(encoder, shared);
}

Status add_completion(Encoder *encoder, Span prompt, Span completion)
{
    if (encoder->options->on_question)
        return ask(encoder, (Question){.text = prompt, .completion = completion});
    AUTO_FREE SpanBuffer joined = {0};
    span_append(&joined, prompt);
    span_append(&joined, completion);
    int64_t shared;
    bool spans;
    TRY(find_completion(encoder, (Span){joined.count ? joined.items : "", joined.count}, prompt.size, &shared,
                        &spans));
    if (spans)
        warn_once(encoder->at,
                  "a token spans the prompt's end and the completion's start, so the prompt alone ends in "
                  "another token than the model is trained on; move a space at its end to the completion, or "
                  "end it with a line break");
    return emit_completion(encoder, shared);
}

Status add_answer(Encoder *encoder, Span question, Span answer)
{
    TRY(need_tokenizer(encoder));
    TRY(tokenize(encoder, question, &encoder->ids));
    int64_t untrained = encoder->ids.count;
    TRY(tokenize(encoder, answer, &encoder->ids));
    return emit_completion(encoder, untrained);
}
