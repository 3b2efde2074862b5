#include "data/tokenizer/added_tokens.h"

#include <utf8proc.h>

#include "data/tokenizer/unicode.h"

static Status read_settings(AddedToken *token, const json_t *description)
{
    TRY(part_flag(description, "special", &token->special));
    token->normalized = !token->special;
    TRY(part_flag(description, "normalized", &token->normalized));
    TRY(part_flag(description, "lstrip", &token->lstrip));
    TRY(part_flag(description, "rstrip", &token->rstrip));
    return part_flag(description, "single_word", &token->single_word);
}

static void append(AddedTokens *tokens, AddedToken token)
{
    int32_t place = (int32_t)tokens->list.count;
    ARRAY_PUSH(&tokens->list, token);
    if (!tokens->by_content)
        tokens->by_content = json_object();
    json_object_set_new(tokens->by_content, token.content, json_integer(place));
    while (tokens->by_id.count <= token.id)
        ARRAY_PUSH(&tokens->by_id, NO_TOKEN);
    tokens->by_id.items[token.id] = place;
}

Status added_tokens_add(AddedTokens *tokens, const json_t *description, const Vocabulary *vocabulary)
{
    Span content;
    AddedToken token = {0};
    TRY(part_text(description, "content", &content));
    TRY(read_settings(&token, description));
    if (content.size == 0)
        return STATUS_OK;
    if (memchr(content.bytes, '\0', content.size))
        return FAIL("an added token with \\u0000 in it is not supported; " REMEDY_UNSUPPORTED);
    if (content.size > MAX_ADDED_TOKEN_BYTES)
        return FAIL("an added token has more than %d bytes; " REMEDY_DAMAGED, MAX_ADDED_TOKEN_BYTES);

    const AddedToken *known = added_token_with_content(tokens, content.bytes);
    if (known) {
        token.content = known->content;
        token.id = known->id;
        token.special |= known->special;
        tokens->list.items[known - tokens->list.items] = token;
        return STATUS_OK;
    }
    tokens->total_bytes += content.size;
    if (tokens->list.count == MAX_ADDED_TOKENS || tokens->total_bytes > MAX_ADDED_TOTAL_BYTES)
        return FAIL("the added tokens are more than %d, or than %d MiB; " REMEDY_DAMAGED, MAX_ADDED_TOKENS,
                    MAX_ADDED_TOTAL_BYTES >> 20);
    token.content = text_copy(content.bytes);
    token.id = vocabulary_find(vocabulary, content);
    if (token.id == NO_TOKEN)
        token.id = vocabulary->count + tokens->appended++;
    append(tokens, token);
    return STATUS_OK;
}

void added_tokens_free(AddedTokens *tokens)
{
    for (int64_t i = 0; i < tokens->list.count; i++)
        free(tokens->list.items[i].content);
    free(tokens->list.items);
    free(tokens->by_id.items);
    json_decref(tokens->by_content);
}

const AddedToken *added_token_with_content(const AddedTokens *tokens, const char *content)
{
    const json_t *place = json_object_get(tokens->by_content, content);
    return place ? &tokens->list.items[json_integer_value(place)] : NULL;
}

const AddedToken *added_token_with_id(const AddedTokens *tokens, int32_t id)
{
    if (id < 0 || id >= tokens->by_id.count || tokens->by_id.items[id] == NO_TOKEN)
        return NULL;
    return &tokens->list.items[tokens->by_id.items[id]];
}

/* ---- Finding them in text ---- */

/* The first 256 nodes are the first bytes. No link leads to those, so a link of 0 leads nowhere. */
#define FIRST_BYTES 256

struct TrieNode {
    const AddedToken *token; /* the one that ends here, or null */
    int32_t child, sibling;
    char byte;
};

static int32_t find_child(const TokenFinder *finder, int32_t node, char byte)
{
    int32_t child = finder->items[node].child;
    while (child && finder->items[child].byte != byte)
        child = finder->items[child].sibling;
    return child;
}

void token_finder_add(TokenFinder *finder, Span text, const AddedToken *token)
{
    if (text.size == 0)
        return;
    while (finder->count < FIRST_BYTES)
        ARRAY_PUSH(finder, (TrieNode){0});
    int32_t node = (uint8_t)text.bytes[0];
    for (int64_t i = 1; i < text.size; i++) {
        int32_t child = find_child(finder, node, text.bytes[i]);
        if (!child) {
            TrieNode added = {.sibling = finder->items[node].child, .byte = text.bytes[i]};
            child = finder->items[node].child = (int32_t)finder->count;
            ARRAY_PUSH(finder, added);
        }
        node = child;
    }
    if (!finder->items[node].token)
        finder->items[node].token = token;
}

/* The longest token at `start`, or null. `*end` is where it ends, or the next byte. */
static const AddedToken *longest_at(const TokenFinder *finder, Span text, int64_t start, int64_t *end)
{
    int32_t node = (uint8_t)text.bytes[start];
    const AddedToken *longest = finder->items[node].token;
    *end = start + 1;
    for (int64_t at = start + 1; at < text.size && (node = find_child(finder, node, text.bytes[at])); at++) {
        if (finder->items[node].token) {
            longest = finder->items[node].token;
            *end = at + 1;
        }
    }
    return longest;
}

static bool is_white_space(int32_t character)
{
    utf8proc_category_t category = utf8proc_category(character);
    return (character >= '\t' && character <= '\r') || character == 0x85 ||
           (category >= UTF8PROC_CATEGORY_ZS && category <= UTF8PROC_CATEGORY_ZP);
}

/* Unicode's \w: letters, marks, digits, letter numbers and connectors; then joiners and enclosed letters. */
static bool is_word_character(int32_t character)
{
    static const int32_t others[][2] = {
        {0x200c, 0x200d}, {0x24b6, 0x24e9}, {0x1f130, 0x1f149}, {0x1f150, 0x1f169}, {0x1f170, 0x1f189}};
    for (int i = 0; i < COUNT_OF(others); i++)
        if (character >= others[i][0] && character <= others[i][1])
            return true;
    return strstr("Lu Ll Lt Lm Lo Mn Mc Me Nd Nl Pc", unicode_category(character));
}

static bool touches_word(Span text, int64_t start, int64_t end)
{
    return (start > 0 && is_word_character(span_previous_character(text, &start))) ||
           (end < text.size && is_word_character(span_next_character(text, &end)));
}

static Span without_trailing_space(Span text)
{
    for (int64_t at = text.size; at > 0 && is_white_space(span_previous_character(text, &at));)
        text.size = at;
    return text;
}

static int64_t skip_space(Span text, int64_t start)
{
    for (int64_t at = start; at < text.size && is_white_space(span_next_character(text, &at));)
        start = at;
    return start;
}

/* The first token from `*end` on, which then lies at [*start, *end); or null. */
static const AddedToken *find(const TokenFinder *finder, Span text, int64_t *start, int64_t *end)
{
    for (int64_t at = *end; finder->count > 0 && at < text.size;) {
        const TrieNode *first = &finder->items[(uint8_t)text.bytes[at]];
        if (!first->child && !first->token) {
            at++;
            continue;
        }
        const AddedToken *token = longest_at(finder, text, at, end);
        *start = at;
        at = *end;
        if (token && !(token->single_word && touches_word(text, *start, *end)))
            return token;
    }
    return NULL;
}

const AddedToken *token_finder_first(const TokenFinder *finder, Span text, Span *found)
{
    int64_t start = 0, end = 0;
    const AddedToken *token = find(finder, text, &start, &end);
    if (token)
        *found = span_slice(text, start, end);
    return token;
}

const AddedToken *token_finder_next(const TokenFinder *finder, TokenSearch *search, Span *before)
{
    Span text = search->text;
    int64_t start = 0;
    const AddedToken *token = find(finder, text, &start, &search->searched);
    *before = span_slice(text, search->taken, token ? MAX(start, search->taken) : text.size);
    if (!token)
        return NULL;
    if (token->lstrip)
        *before = without_trailing_space(*before);
    int64_t end = search->searched;
    search->taken = token->rstrip ? skip_space(text, MAX(end, search->taken)) : end;
    return token;
}
