#include "data/dataset/labelled_examples.h"

#include <stdlib.h>

#include "data/dataset/id_examples.h"
#include "data/dataset/label_cleaning.h"
#include "data/dataset/record_json.h"
#include "data/dataset/text_examples.h"
#include "data/formats/records.h"
#include "data/string_list.h"
#include "data/tokenizer/part.h"

/* ---- Texts ---- */

static Status frame_texts(Intake *intake, Span text, Span pair, TokenIds encoded[2], int64_t *whole)
{
    if (!intake->tokenizer)
        TRY(intake->options->get_tokenizer(intake->options->context, &intake->tokenizer));
    if (tokenizer_encode(intake->tokenizer, text.bytes, text.size, &encoded[0]) != STATUS_OK ||
        (pair.bytes && tokenizer_encode(intake->tokenizer, pair.bytes, pair.size, &encoded[1]) != STATUS_OK))
        return REFUSE(intake, "%s", status_message());
    int32_t seq_len = intake->options->seq_len;
    *whole = tokenizer_frame(intake->tokenizer, &encoded[0], pair.bytes ? &encoded[1] : NULL, seq_len,
                             &intake->ids, &intake->types);
    int64_t added = *whole - encoded[0].count - encoded[1].count;
    if (added >= seq_len)
        return FAIL_USAGE(
            "--seq-len %d leaves no room for a text beside the tokenizer's own %lld tokens; raise it",
            seq_len, (long long)added);
    if (*whole == added)
        intake_warn(intake, REMARK_EMPTY_TEXT, "this text is empty, and is an example all the same");
    return check_vocabulary(intake, intake->ids.items, intake->ids.count);
}

static Status submit(Intake *intake, int64_t whole, int32_t label, const char *text, const char *pair)
{
    const DatasetOptions *options = intake->options;
    if (intake->ids.count == 0)
        return REFUSE(intake, "this example has no token; fill it in or remove it");
    for (int64_t i = 0; i < intake->types.count; i++)
        if (intake->types.items[i] >= MAX(options->type_count, 1))
            return REFUSE(intake,
                          "this example has the token type %d, but the model's \"type_vocab_size\" is %d; "
                          "give single texts, or use a model that takes pairs",
                          intake->types.items[i], MAX(options->type_count, 1));
    if (options->on_text)
        options->on_text(options->context, text, pair);
    return intake_submit_labelled(intake, whole, label);
}

static Status add_texts(Intake *intake, Span text, Span pair, int32_t label)
{
    TokenIds encoded[2] = {0};
    int64_t whole;
    Status status = frame_texts(intake, text, pair, encoded, &whole);
    free(encoded[0].items);
    free(encoded[1].items);
    TRY(status);
    return submit(intake, whole, label, text.bytes, pair.bytes);
}

Status add_unlabelled_text(Intake *intake, Span text, Span pair)
{
    return add_texts(intake, text, pair, 0);
}

/* The last token stays, as a tokenizer would keep its [SEP]. */
static void cut_before_last(TokenIds *list, int32_t limit)
{
    if (list->count <= limit)
        return;
    list->items[limit - 1] = list->items[list->count - 1];
    list->count = limit;
}

static Status add_labelled_ids(Intake *intake, json_t *record, int32_t label)
{
    TRY(draft_typed_ids(intake, record_value(record, "input_ids"), record_value(record, "token_type_ids"),
                        record_value(record, "attention_mask")));
    int64_t whole = intake->ids.count;
    cut_before_last(&intake->ids, intake->options->seq_len);
    cut_before_last(&intake->types, intake->options->seq_len);
    return submit(intake, whole, label, NULL, NULL);
}

/* ---- Labels ---- */

static Status read_label(Intake *intake, json_t *record, const char *key, int32_t *label)
{
    json_t *value = record_value(record, key);
    if (json_array_size(value) == 1)
        value = json_array_get(value, 0);
    if (cell_is_blank(value))
        return REFUSE(intake, "this example has no label under %s; fill it in or remove the example",
                      quoted(key).text);
    if (json_is_array(value) || json_is_object(value))
        return REFUSE(intake,
                      "%s holds a list or an object, but an example has one class; give a name or a number",
                      quoted(key).text);
    Cell cell = cell_of(value);
    if (!cell.is_whole)
        return REFUSE(intake, "the label %s looks like free text, not a class; " REMEDY_COLUMN,
                      quoted(cell.text).text);
    if (check_numbers(value) != STATUS_OK ||
        intake_count_label(intake, cell.text, (Place){intake->path, intake->line}, label) != STATUS_OK)
        return REFUSE(intake, "%s", status_message());
    return STATUS_OK;
}

Status add_labelled_record(Intake *intake, json_t *record, const Columns *columns)
{
    int32_t label = 0;
    if (columns->label)
        TRY(read_label(intake, record, columns->label, &label));
    if (columns->reads_ids && (!columns->text || !cell_is_blank(record_value(record, "input_ids"))))
        return add_labelled_ids(intake, record, label);
    const json_t *text = record_value(record, columns->text);
    const json_t *pair = columns->pair ? record_value(record, columns->pair) : NULL;
    if (!json_is_string(text) || (pair && !json_is_string(pair)))
        return REFUSE(intake,
                      "%s is missing or not a string; give one text in double quotes, or remove the example",
                      quoted(json_is_string(text) ? columns->pair : columns->text).text);
    return add_texts(intake, span_of_json(text), span_of_json(pair), label);
}

Status settle_classes(Intake *intake)
{
    if (intake->options->labelling.mode != LABELS_IGNORED)
        TRY(clean_labels(intake));
    if (labels_settle(&intake->classes, intake->path, intake->reporter, intake->dataset) != STATUS_OK)
        return REFUSE(intake, "%s", status_message());
    return STATUS_OK;
}
