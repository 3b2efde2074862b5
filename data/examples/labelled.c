/* Examples for a classifier: a text, a pair or token ids, and a label. */
#include "data/examples/kinds.h"

/* The encoder's ids and types were cut from `whole` tokens already. */
static Status emit_labelled(Encoder *encoder, int64_t whole, const char *class_name, const char *text,
                            const char *pair)
{
    const DatasetOptions *options = encoder->options;
    Example example = {encoder->ids.items, NULL, (int32_t)encoder->ids.count, encoder->types.items};
    encoder->ids.count = encoder->types.count = 0;
    if (example.tokens == 0)
        return FAIL_AT(encoder->at, "this example has no token; fill it in or remove it");
    for (int32_t i = 0; i < example.tokens; i++)
        if (example.types[i] >= MAX(options->type_count, 1))
            return FAIL_AT(encoder->at,
                           "this example has the token type %d, but the model's \"type_vocab_size\" is %d; "
                           "give single texts, or use a model that takes pairs",
                           example.types[i], MAX(options->type_count, 1));
    if (options->on_text)
        options->on_text(options->context, text, pair);
    int32_t lost = (int32_t)whole - example.tokens;
    return encoder->emit(encoder->context, (Encoded){lost ? OUTCOME_CUT : OUTCOME_KEPT, example, class_name,
                                                     lost, (int32_t)whole});
}

Status encode_texts(Encoder *encoder, Span text, Span pair, const char *class_name)
{
    AUTO_FREE TokenIds first = {0}, second = {0};
    TRY(load_tokenizer(encoder));
    TRY(tokenize(encoder, text, &first));
    if (pair.bytes)
        TRY(tokenize(encoder, pair, &second));
    int32_t seq_len = encoder->options->seq_len;
    int64_t whole = tokenizer_frame(encoder->tokenizer, &first, pair.bytes ? &second : NULL, seq_len,
                                    &encoder->ids, &encoder->types);
    int64_t added = whole - first.count - second.count;
    if (added >= seq_len)
        return FAIL_USAGE(
            "--seq-len %d leaves no room for a text beside the tokenizer's own %lld tokens; raise it",
            seq_len, (long long)added);
    if (whole == added)
        warn_once(encoder->at, "this text is empty, and is an example all the same");
    TRY(check_vocabulary(encoder, encoder->ids.items, encoder->ids.count));
    return emit_labelled(encoder, whole, class_name, text.bytes, pair.bytes);
}

/* The last token survives the cut, as a tokenizer would keep its [SEP]. */
static Status encode_ids(Encoder *encoder, json_t *record, const char *class_name)
{
    TRY(read_typed_ids(encoder, record_value(record, "input_ids"), record_value(record, "token_type_ids"),
                       record_value(record, "attention_mask")));
    int64_t whole = encoder->ids.count, limit = encoder->options->seq_len;
    if (whole > limit) {
        encoder->ids.items[limit - 1] = encoder->ids.items[whole - 1];
        encoder->types.items[limit - 1] = encoder->types.items[whole - 1];
        encoder->ids.count = limit;
    }
    return emit_labelled(encoder, whole, class_name, NULL, NULL);
}

static Status read_label(json_t *record, const char *key, Cell *label)
{
    json_t *value = record_value(record, key);
    if (json_array_size(value) == 1)
        value = json_array_get(value, 0);
    if (cell_is_blank(value))
        return FAIL("this example has no label under %s; fill it in or remove the example", quoted(key).text);
    if (json_is_array(value) || json_is_object(value))
        return FAIL("%s holds a list or an object, but an example has one class; give a name or a number",
                    quoted(key).text);
    *label = cell_of(value);
    if (!label->is_whole)
        return FAIL("the label %s looks like free text, not a class; " REMEDY_COLUMN,
                    quoted(label->text).text);
    return check_numbers(value);
}

Status encode_labelled_record(Encoder *encoder, json_t *record)
{
    const Columns *columns = &encoder->columns;
    Cell label;
    if (columns->label)
        TRY_AT(encoder->at, read_label(record, columns->label, &label));
    const char *class_name = columns->label ? label.text : NULL;
    if (columns->reads_ids && (!columns->text || !cell_is_blank(record_value(record, "input_ids"))))
        return encode_ids(encoder, record, class_name);
    const json_t *text = record_value(record, columns->text);
    const json_t *pair = columns->pair ? record_value(record, columns->pair) : NULL;
    if (!json_is_string(text) || (pair && !json_is_string(pair)))
        return FAIL_AT(encoder->at,
                       "%s is missing or not a string; give one text in double quotes, or remove the example",
                       quoted(json_is_string(text) ? columns->pair : columns->text).text);
    return encode_texts(encoder, span_of_json(text), span_of_json(pair), class_name);
}
