/* A tokenizer's folder and a text. The parts are tokenizer.json (or vocab.txt, if it does not start with
 * "{"), the text, tokenizer_config.json, special_tokens_map.json and added_tokens.json. */
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "data/span.h"
#include "data/tokenizer/tokenizer.h"
#include "tests/fuzz/frame/fuzz.h"

#define FRAME_LIMIT 80 /* above the most tokens that a post-processor adds */

const int FUZZ_MUTATIONS = 1000;

static bool same_ids(const TokenIds *a, const TokenIds *b)
{
    return a->count == b->count &&
           (a->count == 0 || memcmp(a->items, b->items, a->count * sizeof *a->items) == 0);
}

static void check_in_range(const Tokenizer *tokenizer, const TokenIds *ids)
{
    for (int64_t i = 0; i < ids->count; i++)
        REQUIRE(ids->items[i] >= 0 && ids->items[i] < tokenizer_size(tokenizer));
}

/* Places every `stride`th offset. Release the places with free(). */
static int64_t *place_offsets(Tokenizer *tokenizer, Span text, int64_t stride, const TokenIds *expected)
{
    int64_t count = text.size / stride + 1;
    int64_t *offsets = host_zeroed(count, sizeof *offsets), *places = host_zeroed(count, sizeof *places);
    for (int64_t i = 0; i < count; i++)
        offsets[i] = i * stride;
    TokenIds ids = {0};
    REQUIRE(
        ACCEPTS(tokenizer_encode_placing(tokenizer, text.bytes, text.size, offsets, count, &ids, places)));
    REQUIRE(same_ids(&ids, expected));
    free(ids.items);
    free(offsets);
    return places;
}

/* A word with an offset in it is never taken from the cache, so this checks the cache too. */
static void check_placing(Tokenizer *tokenizer, Span text, const TokenIds *ids)
{
    int64_t stride = 2 + text.size % 23;
    int64_t *all = place_offsets(tokenizer, text, 1, ids),
            *some = place_offsets(tokenizer, text, stride, ids);
    REQUIRE(all[0] == 0 && all[text.size] == ids->count);
    for (int64_t at = 1; at <= text.size; at++) {
        REQUIRE(all[at - 1] <= all[at]);
        REQUIRE(at % stride != 0 || some[at / stride] == all[at]);
    }
    free(all);
    free(some);
}

static void check_decoding(const Tokenizer *tokenizer, const TokenIds *ids, bool skip_special)
{
    char *text = tokenizer_decode(tokenizer, ids->items, ids->count, skip_special);
    REQUIRE(span_valid_size(span_of(text)) == span_of(text).size);
    free(text);
}

static void check_framing(const Tokenizer *tokenizer, const TokenIds *first, const TokenIds *second)
{
    TokenIds ids = {0}, types = {0};
    int64_t whole = tokenizer_frame(tokenizer, first, second, FRAME_LIMIT, &ids, &types);
    REQUIRE(ids.count == MIN(whole, FRAME_LIMIT) && types.count == ids.count);
    check_in_range(tokenizer, &ids);
    free(ids.items);
    free(types.items);
}

/* A token that is found is found again in its own spelling. */
static void check_finding(const Tokenizer *tokenizer, Span text)
{
    size_t start, end, again_start, again_end;
    int32_t id = tokenizer_find_added(tokenizer, text.bytes, text.size, &start, &end);
    if (id == NO_TOKEN)
        return;
    REQUIRE(start < end && end <= (size_t)text.size && id < tokenizer_size(tokenizer));
    REQUIRE(tokenizer_find_added(tokenizer, text.bytes + start, end - start, &again_start, &again_end) == id);
    REQUIRE(again_start == 0 && again_end == end - start);
}

static void check_text(Tokenizer *tokenizer, Span text)
{
    TokenIds ids = {0};
    if (ACCEPTS(tokenizer_encode(tokenizer, text.bytes, text.size, &ids))) {
        check_in_range(tokenizer, &ids);
        check_placing(tokenizer, text, &ids);
        check_framing(tokenizer, &ids, NULL);
        check_framing(tokenizer, &ids, &ids);
        check_finding(tokenizer, text);
        check_decoding(tokenizer, &ids, true);
    } else {
        REQUIRE(ids.count == 0);
    }
    ids.count = 0;
    for (int64_t i = 0; i < text.size; i++) /* any ids, with some that no token has */
        ARRAY_PUSH(&ids, (uint8_t)text.bytes[i] % (tokenizer_size(tokenizer) + 2) - 1);
    check_decoding(tokenizer, &ids, false);
    free(ids.items);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    FuzzBytes rest = {data, size}, first = fuzz_next_part(&rest), text = fuzz_next_part(&rest);
    const char *names[] = {first.size > 0 && first.data[0] == '{' ? "tokenizer.json" : "vocab.txt",
                           "tokenizer_config.json", "special_tokens_map.json", "added_tokens.json"};
    int files = 0;
    for (; files < COUNT_OF(names) && (files == 0 || rest.size > 0); files++)
        fuzz_file(names[files], files == 0 ? first : fuzz_next_part(&rest));

    Tokenizer *tokenizer;
    if (ACCEPTS(tokenizer_open(fuzz_folder(), &tokenizer))) {
        REQUIRE(tokenizer_eos(tokenizer) < tokenizer_size(tokenizer));
        REQUIRE(tokenizer_added_bos(tokenizer) < tokenizer_size(tokenizer));
        check_text(tokenizer, (Span){(const char *)text.data, (int64_t)text.size});
        tokenizer_close(tokenizer);
    } else {
        REQUIRE(strstr(status_message(), fuzz_folder()));
    }
    for (int i = 0; i < files; i++)
        unlink(path_join(fuzz_folder(), names[i]).text);
    return 0;
}
