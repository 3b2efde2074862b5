/* The "post_processor": the tokens that go around a text or a pair. */
#include "data/tokenizer/pipeline.h"

/* ---- Reading ---- */

static void add_item(Template *template, int32_t id, int32_t type)
{
    ARRAY_PUSH(template, (TemplateItem){id, type});
}

static Status read_id(const json_t *value, const char *name, int32_t *id)
{
    if (!json_is_integer(value) || json_integer_value(value) < 0 ||
        json_integer_value(value) >= TOKEN_ID_LIMIT)
        return FAIL("the post_processor has no id for \"%s\"; " REMEDY_DAMAGED, name);
    *id = (int32_t)json_integer_value(value);
    return STATUS_OK;
}

static Status read_item(Template *template, const json_t *part, const json_t *item)
{
    const json_t *text = json_member(item, "Sequence"), *token = json_member(item, "SpecialToken");
    const json_t *given_type = json_member(text ? text : token, "type_id");
    int32_t id, type = 0;
    if (given_type)
        TRY(read_id(given_type, "type_id", &type));
    if (text) {
        bool is_second = text_equal(json_string_value(json_member(text, "id")), "B");
        add_item(template, is_second ? SECOND_TEXT : FIRST_TEXT, type);
        return STATUS_OK;
    }
    Span name;
    TRY(part_text(token, "id", &name));
    const json_t *ids = json_member(json_member(json_member(part, "special_tokens"), name.bytes), "ids");
    for (size_t i = 0; i < MAX(json_array_size(ids), 1); i++) {
        if (template->count >= MAX_TEMPLATE_ITEMS)
            return FAIL("a template of the post_processor has more than %d items; " REMEDY_DAMAGED,
                        MAX_TEMPLATE_ITEMS);
        TRY(read_id(json_array_get(ids, i), name.bytes, &id));
        add_item(template, id, type);
    }
    return STATUS_OK;
}

static int64_t count_places(const Template *template, int32_t text)
{
    int64_t count = 0;
    for (int64_t i = 0; i < template->count; i++)
        count += template->items[i].id == text;
    return count;
}

static Status read_template(Template *template, const json_t *part, const char *key, int second_texts)
{
    const json_t *items = json_member(part, key);
    template->count = 0;
    for (size_t i = 0; i < json_array_size(items); i++)
        TRY(read_item(template, part, json_array_get(items, i)));
    if (count_places(template, FIRST_TEXT) != 1 || count_places(template, SECOND_TEXT) != second_texts)
        return FAIL(
            "the post_processor's \"%s\" template has no place for the text, or several; " REMEDY_DAMAGED,
            key);
    return STATUS_OK;
}

/* [CLS] A [SEP], and then B [SEP]. Either token may be NO_TOKEN, which leaves it out. */
static void set_bert_templates(PostProcessor *processor, int32_t cls, int32_t sep)
{
    const TemplateItem items[] = {{cls, 0}, {FIRST_TEXT, 0}, {sep, 0}, {SECOND_TEXT, 1}, {sep, 1}};
    processor->single.count = processor->pair.count = 0;
    for (int i = 0; i < COUNT_OF(items); i++) {
        if (items[i].id != NO_TOKEN && items[i].type == 0)
            ARRAY_PUSH(&processor->single, items[i]);
        if (items[i].id != NO_TOKEN)
            ARRAY_PUSH(&processor->pair, items[i]);
    }
}

/* <s> A </s>, and then </s> B </s>, all of one type. */
static void set_roberta_templates(PostProcessor *processor, int32_t cls, int32_t sep)
{
    const int32_t ids[] = {cls, FIRST_TEXT, sep, sep, SECOND_TEXT, sep};
    set_bert_templates(processor, cls, sep);
    processor->pair.count = 0;
    for (int i = 0; i < COUNT_OF(ids); i++)
        add_item(&processor->pair, ids[i], 0);
}

static Status read_part(void *target, const json_t *part)
{
    PostProcessor *processor = target;
    if (part_is(part, "ByteLevel")) /* it changes only offsets */
        return STATUS_OK;
    bool is_bert = part_is(part, "BertProcessing");
    if (is_bert || part_is(part, "RobertaProcessing")) {
        int32_t cls, sep;
        TRY(read_id(json_array_get(json_member(part, "cls"), 1), "cls", &cls));
        TRY(read_id(json_array_get(json_member(part, "sep"), 1), "sep", &sep));
        (is_bert ? set_bert_templates : set_roberta_templates)(processor, cls, sep);
    } else if (part_is(part, "TemplateProcessing")) {
        TRY(read_template(&processor->single, part, "single", 0));
        if (json_array_size(json_member(part, "pair")) > 0)
            TRY(read_template(&processor->pair, part, "pair", 1));
    } else {
        return part_refuse(part, "post_processor");
    }
    for (const TemplateItem *item = processor->single.items; item->id != FIRST_TEXT; item++) {
        if (processor->bos != NO_TOKEN)
            return FAIL(
                "a post_processor that puts several tokens before a text is not supported; leave it one");
        processor->bos = item->id;
    }
    return STATUS_OK;
}

static Status check_ids(const Template *template, int32_t size)
{
    for (int64_t i = 0; i < template->count; i++)
        if (template->items[i].id >= size)
            return FAIL("the post_processor adds the id %d, which no token has; " REMEDY_DAMAGED,
                        template->items[i].id);
    return STATUS_OK;
}

Status post_processor_read(PostProcessor *processor, const json_t *part, int32_t size)
{
    processor->bos = NO_TOKEN;
    set_bert_templates(processor, NO_TOKEN, NO_TOKEN);
    TRY(part_read_each(part, "processors", read_part, processor));
    TRY(check_ids(&processor->single, size));
    return check_ids(&processor->pair, size);
}

void post_processor_free(PostProcessor *processor)
{
    free(processor->single.items);
    free(processor->pair.items);
}

/* ---- Running ---- */

/* The longer text gives way first. Where both must, they share, and the longer keeps the odd token. */
static void cut_longest_first(int64_t *first, int64_t *second, int64_t budget)
{
    int64_t *shorter = *first > *second ? second : first, *longer = *first > *second ? first : second;
    *shorter = MIN(*shorter, budget / 2);
    *longer = MIN(*longer, budget - *shorter);
}

int64_t tokenizer_frame(const Tokenizer *tokenizer, const TokenIds *first, const TokenIds *second,
                        int32_t limit, TokenIds *ids, TokenIds *types)
{
    const PostProcessor *processor = &tokenizer->post_processor;
    const Template *template = second ? &processor->pair : &processor->single;
    int64_t added = template->count - (second ? 2 : 1);
    int64_t first_count = first->count, second_count = second ? second->count : 0;
    int64_t whole = added + first_count + second_count;
    cut_longest_first(&first_count, &second_count, MAX(limit - added, 0));
    for (int64_t i = 0; i < template->count; i++) {
        TemplateItem item = template->items[i];
        int64_t count = item.id == FIRST_TEXT ? first_count : item.id == SECOND_TEXT ? second_count : 1;
        const TokenIds *text = item.id == FIRST_TEXT ? first : item.id == SECOND_TEXT ? second : NULL;
        for (int64_t j = 0; j < count; j++) {
            ARRAY_PUSH(ids, text ? text->items[j] : item.id);
            ARRAY_PUSH(types, item.type);
        }
    }
    return whole;
}
