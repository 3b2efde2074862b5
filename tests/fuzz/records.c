/* Data files: JSON, tables, text, encodings, gzip and chat records. An input's first byte chooses the file's
 * name and how it is read, and the rest is the file. */
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "data/dataset/store.h"
#include "tests/fuzz/frame/fuzz.h"
#include "tests/support/datasets.h"

#define SEQ_LEN 96

const int FUZZ_MUTATIONS = 500;

static const char TEMPLATE[] =
    "{% if tools %}{{ tools | tojson }}{% endif %}"
    "{% for m in messages %}<{{ m.role }}>{{ m.content }}"
    "{% for call in m.tool_calls or [] %}{{ call.function | tojson }}{% endfor %}.{% endfor %}"
    "{% if add_generation_prompt %}<assistant>{% endif %}";

static Tokenizer *tokenizer;
static ChatTemplate *template;

static Status give_tokenizer(void *context, Tokenizer **given)
{
    (void)context;
    *given = tokenizer;
    return STATUS_OK;
}

static Status give_template(void *context, const ChatTemplate **given)
{
    (void)context;
    *given = template;
    return STATUS_OK;
}

static void set_up(void)
{
    tokenizer = tokenizer_for_bytes();
    Path file = fuzz_file("template.jinja", (FuzzBytes){(const uint8_t *)TEMPLATE, strlen(TEMPLATE)});
    REQUIRE(ACCEPTS(chat_template_open(&(ChatSettings){.file = file.text, .date = "2025-01-01"}, &template)));
}

static DatasetOptions choose_options(int way)
{
    DatasetOptions options = {.seq_len = SEQ_LEN,
                              .vocab_size = BYTE_TOKENIZER_SIZE,
                              .model_eos = NO_TOKEN,
                              .get_tokenizer = give_tokenizer,
                              .get_chat_template = way == 1 ? NULL : give_template,
                              .type_count = 2};
    options.labelling.mode = way == 2 || way == 3 ? LABELS_FOR_TRAINING
                             : way == 4           ? LABELS_IGNORED
                                                  : LABELS_NONE;
    options.layout.text_column = way == 3 || way == 5 ? "1,2" : way == 6 ? "1" : NULL;
    options.pairs = way == 7 ? PAIRS_AS_CHOSEN : PAIRS_IF_FOUND;
    options.layout.separator = way == 7 ? ";" : NULL;
    return options;
}

/* The counts are those of the stored examples, which the model could take. */
static void check_dataset(const Dataset *dataset)
{
    DatasetCounts counts = dataset_counts(dataset);
    REQUIRE(counts.examples > 0 && counts.longest <= SEQ_LEN);
    REQUIRE(counts.lost_targets > 0 ? counts.needed_seq_len > SEQ_LEN : counts.needed_seq_len == 0);
    int64_t tokens = 0, targets = 0;
    for (int32_t number = 0; number < counts.examples; number++) {
        IndexEntry entry;
        int32_t ids[2 * SEQ_LEN], second[2 * SEQ_LEN];
        REQUIRE(ACCEPTS(store_find(dataset, number, &entry)) && longest_sequence(&entry) <= counts.longest);
        REQUIRE(ACCEPTS(store_read(dataset, &entry, ids, second)));
        for (int32_t i = 0; i < entry.tokens; i++) {
            REQUIRE(ids[i] >= 0 && ids[i] < BYTE_TOKENIZER_SIZE);
            REQUIRE(second[i] == IGNORED_LABEL || (second[i] >= 0 && second[i] < BYTE_TOKENIZER_SIZE));
        }
        const Classes *classes = dataset_classes(dataset);
        REQUIRE(!classes || (entry.label >= 0 && entry.label < classes_count(classes)));
        tokens += entry.tokens;
        targets += store_is_labelled(dataset) ? 1 : count_targets(second, entry.tokens);
    }
    REQUIRE(tokens == counts.tokens && targets == counts.targets);
}

/* The dataset's checksum, or -1 if the file is refused. */
static int64_t read_file(const char *name, FuzzBytes contents, const DatasetOptions *options)
{
    Path path = fuzz_file(name, contents);
    Dataset *dataset;
    int64_t checksum = -1;
    if (ACCEPTS(dataset_open(path.text, options, NULL, &dataset))) {
        check_dataset(dataset);
        checksum = dataset_checksum(dataset);
        dataset_close(dataset);
    } else {
        REQUIRE(text_starts_with(status_message(), path.text));
    }
    unlink(path.text);
    return checksum;
}

/* ASCII gives the same examples when it is saved as Windows does: in UTF-16, with a mark and CRLF. */
static void check_windows_twin(const char *name, FuzzBytes file, const DatasetOptions *options,
                               int64_t checksum)
{
    for (size_t i = 0; i < file.size; i++)
        if (file.data[i] == 0 || file.data[i] == '\r' || file.data[i] >= 0x80)
            return;
    uint8_t *wide = host_zeroed(file.size + 1, 4);
    size_t units = 1;
    wide[0] = 0xff;
    wide[1] = 0xfe;
    for (size_t i = 0; i < file.size; i++) {
        if (file.data[i] == '\n')
            wide[2 * units++] = '\r';
        wide[2 * units++] = file.data[i];
    }
    REQUIRE(read_file(name, (FuzzBytes){wide, 2 * units}, options) == checksum);
    free(wide);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static const char *const names[] = {"d.jsonl", "d.csv", "d.txt", "d"};
    if (size == 0)
        return 0;
    if (!tokenizer)
        set_up();
    const char *name = names[data[0] % COUNT_OF(names)];
    DatasetOptions options = choose_options(data[0] / COUNT_OF(names) % 8);
    FuzzBytes file = {data + 1, size - 1};
    int64_t checksum = read_file(name, file, &options);
    if (checksum >= 0)
        check_windows_twin(name, file, &options, checksum);
    return 0;
}
