/* `heft data`: examples as the model gets them. */
#include <stdlib.h>
#include <string.h>

#include "data/dataset/store.h"
#include "tools/cli/commands.h"
#include "tools/train/result/summary.h"
#include "tools/train/token_text.h"

#define CLASSES_SHOWN 20
#define LINE_END "↵"

typedef struct {
    const char *trained, *trained_end, *special, *special_end;
} Marks;

static const Marks COLOURS = {"\033[32;4m", "\033[39;24m", "\033[1m", "\033[22m"};
static const Marks BRACKETS = {"⟦", "⟧", "", ""};

typedef struct {
    TokenIds ids;    /* none for an image */
    TokenIds labels; /* beside the ids; for a classifier, the tokens' types */
    int32_t targets, class_number, split;
    Path image; /* its file */
} ShownExample;

typedef struct {
    const Settings *settings;
    const Data *data;
    const Classes *classes;     /* null for a language model */
    const Tokenizer *tokenizer; /* null for images, and for ids of a model that has none */
    const Marks *marks;
    ShownExample example; /* that was read last */

    DatasetCounts counts;
    int64_t *of_length; /* [longest + 1]: how many examples have each */
    int64_t *of_class;  /* [classes] */
} Viewer;

static Status count_examples(Viewer *v)
{
    v->of_length = host_zeroed(v->counts.longest + 1, sizeof *v->of_length);
    v->of_class = v->classes ? host_zeroed(classes_count(v->classes), sizeof *v->of_class) : NULL;
    for (int32_t number = 0; number < v->counts.examples; number++) {
        IndexEntry entry;
        TRY(store_find(v->data->main.dataset, number, &entry));
        v->of_length[longest_sequence(&entry)]++;
        if (v->of_class)
            v->of_class[entry.label]++;
    }
    return STATUS_OK;
}

/* The shortest length that `percent` of the examples do not pass. */
static int32_t percentile(const Viewer *v, int percent)
{
    int64_t wanted = MAX(divide_up(v->counts.examples * percent, 100), 1);
    int32_t length = 0;
    while ((wanted -= v->of_length[length]) > 0)
        length++;
    return length;
}

static Status read_example(const Examples *examples, int32_t number, ShownExample *e)
{
    IndexEntry entry;
    TRY(store_find(examples->dataset, number, &entry));
    ARRAY_RESERVE(&e->ids, entry.tokens);
    ARRAY_RESERVE(&e->labels, entry.tokens);
    TRY(store_read(examples->dataset, &entry, e->ids.items, e->labels.items));
    e->ids.count = e->labels.count = examples->images ? 0 : entry.tokens;
    e->targets = entry.targets;
    e->class_number = entry.label;
    e->split = entry.split;
    if (!store_is_labelled(examples->dataset))
        e->labels.items[0] = IGNORED_LABEL; /* nothing comes before it to predict it */
    return examples->images ? image_set_name(examples->images, e->ids.items[0], &e->image) : STATUS_OK;
}

/* A viewer of one of a pair's two sequences, which borrows the example's tokens. */
static Viewer side_of(const Viewer *v, bool rejected)
{
    Viewer side = *v;
    int64_t first = rejected ? v->example.split : 0;
    int64_t count = rejected ? v->example.ids.count - first : v->example.split;
    side.example.ids = (TokenIds){.items = v->example.ids.items + first, .count = count};
    side.example.labels = (TokenIds){.items = v->example.labels.items + first, .count = count};
    side.example.targets = count_targets(side.example.labels.items, (int32_t)count);
    side.example.split = 0;
    return side;
}

static bool is_trained(const Viewer *v, int64_t i)
{
    return !v->classes && v->example.labels.items[i] != IGNORED_LABEL;
}

/* Whether it is a special token, or an id with no token at all. */
static bool stands_alone(const Viewer *v, int64_t i)
{
    int32_t id = v->example.ids.items[i];
    return id >= tokenizer_size(v->tokenizer) || tokenizer_is_special(v->tokenizer, id);
}

static void print_lines(const char *text, bool ends_example)
{
    char *copy = text_copy(text);
    for (char *rest = copy; rest;) {
        print_plain(stdout, strsep(&rest, "\n"));
        if (rest)
            fputs(*rest || !ends_example ? LINE_END "\n" : LINE_END, stdout);
    }
    free(copy);
}

static void print_as_text(const Viewer *v, int64_t start, int64_t end)
{
    const TokenIds *ids = &v->example.ids;
    for (int64_t next; start < end; start = next) {
        bool alone = stands_alone(v, start);
        for (next = start + 1; !alone && next < end && !stands_alone(v, next);)
            next++;
        char *text = token_text(v->tokenizer, ids->items, start, next, false);
        fputs(alone ? v->marks->special : "", stdout);
        print_lines(*text ? text : path_format("<%d>", ids->items[start]).text, next == ids->count);
        fputs(alone ? v->marks->special_end : "", stdout);
        free(text);
    }
}

static bool has_other_label(const Viewer *v, int64_t i)
{
    return is_trained(v, i) && v->example.labels.items[i] != v->example.ids.items[i];
}

static void print_as_ids(const Viewer *v, int64_t start, int64_t end)
{
    for (int64_t i = start; i < end; i++) {
        printf("%s%d", i > start ? " " : "", v->example.ids.items[i]);
        if (has_other_label(v, i))
            printf("(label %d)", v->example.labels.items[i]);
    }
}

static void print_tokens(const Viewer *v)
{
    int64_t count = v->example.ids.count;
    bool as_text = v->tokenizer != NULL;
    for (int64_t i = 0; i < count; i++)
        as_text &= !has_other_label(v, i);
    for (int64_t start = 0, end; start < count; start = end) {
        bool trained = is_trained(v, start);
        for (end = start + 1; end < count && is_trained(v, end) == trained;)
            end++;
        printf("%s%s", start > 0 && !as_text ? " " : "", trained ? v->marks->trained : "");
        (as_text ? print_as_text : print_as_ids)(v, start, end);
        fputs(trained ? v->marks->trained_end : "", stdout);
    }
}

static void print_example(const Viewer *v, const char *title)
{
    const ShownExample *e = &v->example;
    printf("%s: ", title);
    if (e->ids.count > 0)
        printf("%lld tokens, ", (long long)e->ids.count);
    if (v->classes) {
        fputs("label ", stdout);
        print_plain(stdout, classes_name(v->classes, e->class_number));
    } else {
        printf("%d trained", e->targets);
    }
    putchar('\n');
    print_plain(stdout, e->image.text);
    print_tokens(v);
    fputs("\n\n", stdout);
}

static void print_item(const Viewer *v, long long number)
{
    if (!v->example.split)
        print_example(v, path_format("Example %lld", number).text);
    for (int rejected = 0; v->example.split && rejected < 2; rejected++) {
        Viewer side = side_of(v, rejected);
        print_example(&side, path_format("Pair %lld, %s", number, rejected ? "rejected" : "chosen").text);
    }
}

static void print_totals(const Viewer *v)
{
    const DatasetCounts *c = &v->counts;
    puts(data_size_text(*c, v->classes).text);
    int32_t classes = v->classes ? classes_count(v->classes) : 0;
    for (int32_t i = 0; i < MIN(classes, CLASSES_SHOWN); i++)
        print_line(stdout, "  %9s  %s", figure((double)v->of_class[i], 0).text, classes_name(v->classes, i));
    if (classes > CLASSES_SHOWN)
        printf("  and %d more, which --json lists\n", classes - CLASSES_SHOWN);
    if (v->data->main.images) {
        ImageShape shape = v->settings->source.preprocess.shape;
        printf("The model sees each at %d x %d pixels\n", shape.width, shape.height);
        return;
    }
    printf("Tokens %s: shortest %d, median %d, 95%% within %d, longest %d\n",
           c->pairs ? "in a pair's longer sequence" : "per example", percentile(v, 0), percentile(v, 50),
           percentile(v, 95), c->longest);
    printf("At --seq-len %lld: %lld cut, %lld dropped\n", (long long)v->settings->options.seq_len,
           (long long)c->cut, (long long)c->dropped);
    print_lost_targets(stdout, v->settings, v->data);
}

static json_t *example_json(const Viewer *v)
{
    const ShownExample *e = &v->example;
    if (e->split) {
        Viewer chosen = side_of(v, false), rejected = side_of(v, true);
        return json_pack("{s:o, s:o}", "chosen", example_json(&chosen), "rejected", example_json(&rejected));
    }
    json_t *item = json_object();
    if (e->ids.count > 0) {
        json_object_set_new(item, "input_ids", ids_json(e->ids.items, e->ids.count));
        json_object_set_new(item, v->classes ? "token_type_ids" : "labels",
                            ids_json(e->labels.items, e->labels.count));
    } else {
        json_object_set_new(item, "image", json_text(e->image.text));
    }
    if (v->classes)
        json_object_set_new(item, "label", json_text(classes_name(v->classes, e->class_number)));
    if (v->tokenizer) {
        char *text = tokenizer_decode(v->tokenizer, e->ids.items, e->ids.count, false);
        json_object_set_new(item, "text", json_text(text));
        free(text);
    }
    return item;
}

static json_t *totals_json(const Viewer *v)
{
    json_t *totals = json_pack("{s:I}", "examples", (json_int_t)v->counts.examples);
    summary_add_cuts(totals, v->counts);
    if (!v->data->main.images)
        json_object_update_new(totals, json_pack("{s:I, s:I, s:I, s:{s:i, s:i, s:i, s:i}}", "seq_len",
                                                 (json_int_t)v->settings->options.seq_len, "tokens",
                                                 (json_int_t)v->counts.tokens, "targets",
                                                 (json_int_t)v->counts.targets, "lengths", "shortest",
                                                 percentile(v, 0), "median", percentile(v, 50), "p95",
                                                 percentile(v, 95), "longest", v->counts.longest));
    if (!v->classes) {
        json_object_set_new(totals, "objective",
                            option_json(&v->settings->options, option_named("objective")));
        return totals;
    }
    json_t *classes = json_array();
    for (int32_t i = 0; i < classes_count(v->classes); i++)
        json_array_append_new(classes,
                              json_pack("{s:o, s:I}", "label", json_text(classes_name(v->classes, i)),
                                        "examples", (json_int_t)v->of_class[i]));
    json_object_set_new(totals, "classes", classes);
    return totals;
}

/* Prints the first examples, or adds them to `items` if that is not null. */
static Status show(Viewer *v, json_t *items)
{
    TRY(count_examples(v));
    clear_status();
    int64_t count = MIN(v->settings->options.show, v->counts.examples);
    if (count > 0 && !items && !v->classes)
        printf("The model learns to %s %swhat is marked like this%s%s, and only reads the rest.\n\n",
               v->counts.pairs ? "prefer" : "write", v->marks->trained, v->marks->trained_end,
               v->counts.pairs ? " in the chosen answer" : "");
    for (int32_t number = 0; number < count; number++) {
        TRY(read_example(&v->data->main, number, &v->example));
        if (items)
            json_array_append_new(items, example_json(v));
        else
            print_item(v, number + 1);
    }
    if (!items) {
        print_totals(v);
        return STATUS_OK;
    }
    json_t *result = totals_json(v);
    json_object_set(result, "items", items);
    print_json(result);
    json_decref(result);
    return STATUS_OK;
}

/* Data of `input_ids` has opened none, but is easier to read as text. */
static Status find_tokenizer(Setup *setup)
{
    const char *folder = NULL;
    if (!setup->text.tokenizer && !setup->data.main.images)
        TRY(source_tokenizer_folder(&setup->source, &folder));
    if (folder && tokenizer_open(folder, &setup->text.tokenizer) != STATUS_OK)
        report_note(&CONSOLE, "%s\nSo the examples are shown as ids", status_message());
    return STATUS_OK;
}

Status command_data(const Options *options, Setup **opened)
{
    TRY(open_run(options, (Goal){MODE_INSPECT}, opened));
    Setup *setup = *opened;
    TRY(setup_read_data(setup));
    TRY(find_tokenizer(setup));
    const Dataset *dataset = setup->data.main.dataset;
    Viewer viewer = {&setup->settings,
                     &setup->data,
                     dataset_classes(dataset),
                     setup->text.tokenizer,
                     takes_colour(stdout) ? &COLOURS : &BRACKETS,
                     .counts = dataset_counts(dataset)};
    json_t *items = options->json ? json_array() : NULL;
    Status status = show(&viewer, items);
    json_decref(items);
    free(viewer.example.ids.items);
    free(viewer.example.labels.items);
    free(viewer.of_length);
    free(viewer.of_class);
    return status;
}
