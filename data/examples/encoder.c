#include "data/examples/chat.h"
#include "data/examples/question.h"

static const ExampleType EXAMPLE_TYPES[] = {
    [LABELS_NONE] = {false, &TEXT_FORMAT, is_message, encode_record},
    [LABELS_FOR_TRAINING] = {true, &CSV_FORMAT, NULL, encode_labelled_record},
    [LABELS_AMONG_KNOWN] = {true, &CSV_FORMAT, NULL, encode_labelled_record},
    [LABELS_IGNORED] = {true, &LINES_FORMAT, NULL, encode_labelled_record},
};

const ExampleType *example_type(Labelling labelling)
{
    return &EXAMPLE_TYPES[labelling.mode];
}

ReadOptions read_options(const DatasetOptions *options)
{
    const ExampleType *type = example_type(options->labelling);
    const RecordFormat *fallback = options->on_question ? &PROMPT_LINES_FORMAT : type->fallback;
    return (ReadOptions){options->encoding, options->layout, fallback, key_role, type->is_message};
}

void encoder_release(Encoder *encoder)
{
    free(encoder->ids.items);
    free(encoder->labels.items);
    free(encoder->types.items);
    json_decref(encoder->ignored_keys);
}

Status load_tokenizer(Encoder *encoder)
{
    const DatasetOptions *options = encoder->options;
    return encoder->tokenizer ? STATUS_OK : options->get_tokenizer(options->context, &encoder->tokenizer);
}

Status tokenize(Encoder *encoder, Span text, TokenIds *ids)
{
    TRY_AT(encoder->at, tokenizer_encode(encoder->tokenizer, text.bytes, text.size, ids));
    return STATUS_OK;
}

Status check_vocabulary(const Encoder *encoder, const int32_t *ids, int64_t count)
{
    int32_t vocab_size = encoder->options->vocab_size;
    for (int64_t i = 0; i < count; i++)
        if (ids[i] < 0 || ids[i] >= vocab_size)
            return FAIL_AT(
                encoder->at,
                "the tokenizer gives id %d, but the model's vocab_size is %d; use the tokenizer that "
                "belongs to this model",
                ids[i], vocab_size);
    return STATUS_OK;
}

int32_t count_targets(const int32_t *labels, int32_t tokens)
{
    int32_t targets = 0;
    for (int32_t i = 1; i < tokens; i++)
        targets += labels[i] != IGNORED_LABEL;
    return targets;
}

Encoded cut_tokens(const int32_t *ids, const int32_t *labels, int32_t tokens, int32_t seq_len)
{
    int32_t kept = MIN(tokens, seq_len);
    int32_t targets = count_targets(labels, kept), lost = count_targets(labels, tokens) - targets;
    int32_t needed = tokens;
    while (needed > 0 && labels[needed - 1] == IGNORED_LABEL)
        needed--;
    Outcome outcome = kept < tokens ? OUTCOME_CUT : OUTCOME_KEPT;
    if (targets == 0)
        outcome = lost > 0 ? OUTCOME_CUT_TO_NOTHING : OUTCOME_EMPTY;
    return (Encoded){outcome, {ids, labels, kept}, NULL, lost, needed};
}

Status emit_tokens(Encoder *encoder)
{
    if (encoder->holds_tokens)
        return STATUS_OK;
    Encoded encoded = cut_tokens(encoder->ids.items, encoder->labels.items, (int32_t)encoder->ids.count,
                                 encoder->options->seq_len);
    encoder->ids.count = encoder->labels.count = 0;
    return encoder->emit(encoder->context, encoded);
}
