/* `heft data`: examples as the model gets them. */
#include <stdlib.h>
#include <string.h>

#include "tools/cli/cli.h"
#include "tools/train/result/summary.h"
#include "tools/cli/data_statistics.h"
#include "tools/train/token_text.h"

#define CLASSES_SHOWN 20
#define LINE_END "↵"

typedef struct {
    const char *trained, *trained_end, *special, *special_end;
} Marks;

static const Marks COLOURS = {"\033[32;4m", "\033[39;24m", "\033[1m", "\033[22m"};
static const Marks BRACKETS = {"⟦", "⟧", "", ""};

typedef struct {
    const Job *job;
    const Survey *survey;
    const Marks *marks;
    Specimen example;
} Viewer;

static bool is_trained(const Viewer *v, int64_t i)
{
    return !v->survey->classes && v->example.labels.items[i] != IGNORED_LABEL;
}

/* Whether it is a special token, or an id with no token at all. */
static bool stands_alone(const Viewer *v, int64_t i)
{
    int32_t id = v->example.ids.items[i];
    return id >= tokenizer_size(v->survey->tokenizer) || tokenizer_is_special(v->survey->tokenizer, id);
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
        char *text = token_text(v->survey->tokenizer, ids->items, start, next, false);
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
    bool as_text = v->survey->tokenizer != NULL;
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

static void print_example(const Viewer *v, int64_t number)
{
    const Specimen *e = &v->example;
    printf("Example %lld: ", (long long)number + 1);
    if (e->ids.count > 0)
        printf("%lld tokens, ", (long long)e->ids.count);
    if (v->survey->classes) {
        fputs("label ", stdout);
        print_plain(stdout, classes_name(v->survey->classes, e->class_number));
    } else {
        printf("%d trained", e->targets);
    }
    putchar('\n');
    print_plain(stdout, e->image.text);
    print_tokens(v);
    fputs("\n\n", stdout);
}

static void print_classes(const Survey *s)
{
    int32_t count = classes_count(s->classes);
    for (int32_t i = 0; i < MIN(count, CLASSES_SHOWN); i++) {
        printf("  %9s  ", grouped((double)s->class_sizes[i], 0).text);
        print_plain(stdout, classes_name(s->classes, i));
        putchar('\n');
    }
    if (count > CLASSES_SHOWN)
        printf("  and %d more, which --json lists\n", count - CLASSES_SHOWN);
}

static void print_totals(const Job *job, const Survey *s)
{
    const DatasetCounts *c = &s->counts;
    print_data_size(stdout, *c, s->classes);
    putchar('\n');
    if (s->classes)
        print_classes(s);
    if (job->data.main.images) {
        ImageShape shape = job->source.preprocess.shape;
        printf("The model sees each at %d x %d pixels\n", shape.width, shape.height);
        return;
    }
    printf("Tokens an example: shortest %d, median %d, 95%% within %d, longest %d\n", s->shortest, s->median,
           s->most, c->longest);
    printf("At --seq-len %lld: %lld cut, %lld dropped\n", (long long)job->options.seq_len,
           (long long)c->cut, (long long)c->dropped);
    print_lost_targets(stdout, job);
}

static json_t *example_json(const Viewer *v)
{
    const Specimen *e = &v->example;
    const Survey *s = v->survey;
    json_t *item = json_object();
    if (e->ids.count > 0) {
        json_object_set_new(item, "input_ids", ids_json(e->ids.items, e->ids.count));
        json_object_set_new(item, s->classes ? "token_type_ids" : "labels",
                            ids_json(e->labels.items, e->labels.count));
    } else {
        json_object_set_new(item, "image", json_text(e->image.text));
    }
    if (s->classes)
        json_object_set_new(item, "label", json_text(classes_name(s->classes, e->class_number)));
    if (s->tokenizer) {
        char *text = tokenizer_decode(s->tokenizer, e->ids.items, e->ids.count, false);
        json_object_set_new(item, "text", json_text(text));
        free(text);
    }
    return item;
}

static json_t *totals_json(const Job *job, const Survey *s)
{
    json_t *totals = json_pack("{s:I}", "examples", (json_int_t)s->counts.examples);
    summary_add_losses(totals, s->counts);
    if (!job->data.main.images)
        json_object_update_new(totals,
                               json_pack("{s:I, s:I, s:I, s:{s:i, s:i, s:i, s:i}}", "seq_len",
                                         (json_int_t)job->options.seq_len, "tokens",
                                         (json_int_t)s->counts.tokens, "targets",
                                         (json_int_t)s->counts.targets, "lengths", "shortest", s->shortest,
                                         "median", s->median, "p95", s->most, "longest", s->counts.longest));
    if (!s->classes)
        return totals;
    json_t *classes = json_array();
    for (int32_t i = 0; i < classes_count(s->classes); i++)
        json_array_append_new(classes,
                              json_pack("{s:o, s:I}", "label", json_text(classes_name(s->classes, i)),
                                        "examples", (json_int_t)s->class_sizes[i]));
    json_object_set_new(totals, "classes", classes);
    return totals;
}

/* Prints the first examples, or adds them to `items` if that is not null. */
static Status show_examples(Viewer *v, json_t *items)
{
    int64_t count = MIN(v->job->options.show, v->survey->counts.examples);
    if (count > 0 && !items && !v->survey->classes)
        printf("The model learns to write %swhat is marked like this%s, and only reads the rest.\n\n",
               v->marks->trained, v->marks->trained_end);
    for (int32_t number = 0; number < count; number++) {
        TRY(specimen_read(v->job, number, &v->example));
        if (items)
            json_array_append_new(items, example_json(v));
        else
            print_example(v, number);
    }
    return STATUS_OK;
}

static Status show(const Job *job, const Survey *survey)
{
    Viewer viewer = {job, survey, takes_colour(stdout) ? &COLOURS : &BRACKETS};
    json_t *items = job->options.json ? json_array() : NULL;
    clear_status();
    Status status = show_examples(&viewer, items);
    specimen_free(&viewer.example);
    if (status == STATUS_OK && items) {
        json_t *result = totals_json(job, survey);
        json_object_set(result, "items", items);
        print_json(result);
        json_decref(result);
    } else if (status == STATUS_OK) {
        print_totals(job, survey);
    }
    json_decref(items);
    return status;
}

Status command_data(Job *job)
{
    Survey survey = {0};
    Status status = survey_data(job, &survey);
    if (status == STATUS_OK)
        status = show(job, &survey);
    survey_free(&survey);
    return status;
}

void print_data_size(FILE *to, DatasetCounts counts, const Classes *classes)
{
    fprintf(to, "%lld example%s of ", (long long)counts.examples, counts.examples == 1 ? "" : "s");
    if (classes)
        fprintf(to, "%d classes", classes_count(classes));
    else
        fprintf(to, "%lld tokens, of which %lld are trained", (long long)counts.tokens,
                (long long)counts.targets);
}

void print_lost_targets(FILE *to, const Job *job)
{
    const DatasetCounts *c = &job->data.as_read;
    const Config *config = &job->source.config;
    if (c->lost_targets == 0)
        return;
    bool classifies = config_classifies(config);
    int64_t whole = c->lost_targets + (classifies ? c->tokens : c->targets);
    fprintf(to, "--seq-len %lld cuts off %lld of %lld %stokens; --seq-len %d would keep them all",
            (long long)job->options.seq_len, (long long)c->lost_targets, (long long)whole,
            classifies ? "" : "trained ", c->needed_seq_len);
    if (c->needed_seq_len > config->max_positions)
        fprintf(to, ", but the model has %d positions", config->max_positions);
    fputc('\n', to);
}
