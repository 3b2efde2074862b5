#include "data/dataset/text_examples.h"

#include <stdlib.h>

#include "data/dataset/text_pieces.h"
#include "data/tokenizer/part.h"

Status need_tokenizer(Intake *intake)
{
    const DatasetOptions *options = intake->options;
    if (intake->tokenizer)
        return STATUS_OK;
    TRY(options->get_tokenizer(options->context, &intake->tokenizer));
    intake->bos = tokenizer_added_bos(intake->tokenizer);
    intake->eos = tokenizer_eos(intake->tokenizer);
    if (intake->eos == NO_TOKEN)
        intake->eos = options->model_eos;
    if (intake->eos == NO_TOKEN)
        report_warning(intake->reporter,
                       "neither the tokenizer nor the model names an EOS token, so the model will "
                       "not learn to stop; set \"eos_token\" in tokenizer_config.json");
    return STATUS_OK;
}

static Status encode(Intake *intake, Span text, TokenIds *ids)
{
    if (tokenizer_encode(intake->tokenizer, text.bytes, text.size, ids) != STATUS_OK)
        return REFUSE(intake, "%s", status_message());
    return STATUS_OK;
}

/* Puts BOS before the draft, unless the text spelt it out already. Returns how many ids it added. */
static int prepend_bos(Intake *intake)
{
    TokenIds *ids = &intake->ids;
    if (tokenizer_disputes_bos(intake->tokenizer))
        intake_warn(
            intake, REMARK_BOS,
            "texts get %s BOS, as tokenizer.json says and transformers 5 does, though "
            "\"add_bos_token\" in tokenizer_config.json says otherwise, and transformers 4 follows that; %s",
            intake->bos == NO_TOKEN ? "no" : "a",
            intake->bos == NO_TOKEN ? "if the model needs one, start each text with it"
                                    : "to have none, remove it from tokenizer.json's post_processor");
    if (intake->bos == NO_TOKEN || ids->count == 0 || ids->items[0] == intake->bos)
        return 0;
    ARRAY_RESERVE(ids, ids->count + 1);
    memmove(ids->items + 1, ids->items, ids->count++ * sizeof *ids->items);
    ids->items[0] = intake->bos;
    return 1;
}

/* Unless the ids from `start` on end with it already. */
static void append_eos(Intake *intake, int64_t start)
{
    TokenIds *ids = &intake->ids;
    if (intake->eos != NO_TOKEN && (ids->count <= start || ids->items[ids->count - 1] != intake->eos))
        ARRAY_PUSH(ids, intake->eos);
}

Status check_vocabulary(const Intake *intake, const int32_t *ids, int64_t count)
{
    int32_t vocab_size = intake->options->vocab_size;
    for (int64_t i = 0; i < count; i++)
        if (ids[i] < 0 || ids[i] >= vocab_size)
            return REFUSE(
                intake,
                "the tokenizer gives id %d, but the model's vocab_size is %d; use the tokenizer that "
                "belongs to this model",
                ids[i], vocab_size);
    return STATUS_OK;
}

/* Stores windows of `size` from the draft's front for as long as `least` ids are left, and keeps the rest. */
static Status store_windows(Intake *intake, int32_t size, int32_t least)
{
    TokenIds *ids = &intake->ids;
    int64_t taken = 0;
    while (ids->count - taken >= least) {
        const int32_t *window = ids->items + taken;
        int32_t tokens = (int32_t)MIN(ids->count - taken, size);
        TRY(check_vocabulary(intake, window, tokens));
        TRY(intake_store(intake, (Example){.ids = window, .labels = window, .tokens = tokens}));
        taken += tokens;
    }
    ids->count -= taken;
    if (taken > 0)
        memmove(ids->items, ids->items + taken, ids->count * sizeof *ids->items);
    return STATUS_OK;
}

/* A single token that is left over predicts nothing. It is no example, so it does not count as dropped. */
static Status end_text(Intake *intake, int32_t window)
{
    append_eos(intake, 0);
    TRY(store_windows(intake, window, 2));
    intake->ids.count = 0;
    return STATUS_OK;
}

static Status add_pieces(Intake *intake, TextPieces *pieces)
{
    const DatasetOptions *o = intake->options;
    int32_t window = o->text_window ? MIN(o->text_window, o->seq_len) : o->seq_len;
    while (intake->ids.count == 0 && !pieces->finished)
        TRY(text_pieces_next(pieces, &intake->ids));
    if (intake->ids.count == 0)
        return STATUS_OK;
    prepend_bos(intake);
    while (!pieces->finished) {
        TRY(store_windows(intake, window, window));
        TRY(text_pieces_next(pieces, &intake->ids));
    }
    return end_text(intake, window);
}

Status add_text_file(Intake *intake, TextStream *stream)
{
    TRY(need_tokenizer(intake));
    TextPieces pieces = {.stream = stream, .tokenizer = intake->tokenizer};
    Status status = add_pieces(intake, &pieces);
    text_pieces_release(&pieces);
    return status;
}

Status add_text(Intake *intake, const json_t *text)
{
    TRY(need_tokenizer(intake));
    TRY(encode(intake, span_of_json(text), &intake->ids));
    if (intake->ids.count == 0)
        return intake_submit_draft(intake); /* which counts it as dropped */
    prepend_bos(intake);
    return end_text(intake, intake->options->seq_len);
}

static Status submit_completion(Intake *intake, int64_t untrained)
{
    untrained += prepend_bos(intake);
    append_eos(intake, untrained);
    TRY(check_vocabulary(intake, intake->ids.items, intake->ids.count));
    for (int64_t i = 0; i < intake->ids.count; i++)
        ARRAY_PUSH(&intake->labels, i < untrained ? IGNORED_LABEL : intake->ids.items[i]);
    return intake_submit_draft(intake);
}

Status add_completion(Intake *intake, const json_t *prompt, const json_t *completion)
{
    TRY(need_tokenizer(intake));
    SpanBuffer joined = {0};
    TokenIds alone = {0};
    span_append(&joined, span_of_json(prompt));
    span_append(&joined, span_of_json(completion));
    Status status = encode(intake, span_of_json(prompt), &alone);
    if (status == STATUS_OK && joined.count > 0)
        status = encode(intake, SPAN_OF_BUFFER(joined), &intake->ids);
    int64_t shared = 0;
    while (shared < MIN(alone.count, intake->ids.count) && alone.items[shared] == intake->ids.items[shared])
        shared++;
    free(joined.items);
    free(alone.items);
    TRY(status);
    if (shared < alone.count)
        intake_warn(
            intake, REMARK_MERGED_PROMPT,
            "a token spans the prompt's end and the completion's start, so the prompt alone ends in "
            "another token than the model is trained on; move a space at its end to the completion, or "
            "end it with a line break");
    return submit_completion(intake, shared);
}

Status add_answer(Intake *intake, const json_t *question, const json_t *answer)
{
    TRY(need_tokenizer(intake));
    TRY(encode(intake, span_of_json(question), &intake->ids));
    int64_t untrained = intake->ids.count;
    TRY(encode(intake, span_of_json(answer), &intake->ids));
    return submit_completion(intake, untrained);
}
