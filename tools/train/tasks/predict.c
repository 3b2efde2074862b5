#include "tools/train/tasks/predict.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "data/dataset/dataset.h"
#include "data/formats/table_rows.h"
#include "tools/train/stages/hub_data.h"
#include "tools/train/tasks/class_metrics.h"
#include "tools/train/tasks/classifier.h"

static void keep_text(void *context, const char *text, const char *pair)
{
    Predictor *p = context;
    ARRAY_PUSH(&p->texts, (InputText){text ? text_copy(text) : NULL, pair ? text_copy(pair) : NULL});
}

static void keep_line(Predictor *p, const char *name, long long number, const char *line)
{
    const Settings *s = p->reader.settings;
    char *text = text_copy(line), *pair = s->options.pair ? text : NULL;
    if (pair && strsep(&pair, "\t") && !pair) {
        report_warning(s->reporter, "%s:%lld: --pair needs a tab between its two texts, so it is skipped",
                       name, number);
        p->failures++;
    } else {
        keep_text(p, text, pair);
    }
    free(text);
}

/* Of a file, or with a null `path`, of standard input. Blank lines are passed over. */
static Status keep_lines(Predictor *p, const char *path)
{
    const Settings *s = p->reader.settings;
    TableRows rows = {.never_quoted = true, .forgets = true};
    TRY(text_stream_open(path, s->options.encoding, NULL, &rows.stream));
    json_t *row;
    Status status;
    while ((status = table_rows_next(&rows, &row)) == STATUS_OK && row) {
        keep_line(p, text_stream_path(rows.stream), rows.line, json_string_value(json_array_get(row, 0)));
        json_decref(row);
    }
    free(rows.text.items);
    text_stream_close(rows.stream);
    return status;
}

static Status keep_arguments(Predictor *p)
{
    const Settings *s = p->reader.settings;
    const Options *o = &s->options;
    int each = o->pair ? 2 : 1;
    if (o->input_count % each != 0)
        return FAIL_USAGE("--pair takes texts two at a time, and there are %d; put each in quotes",
                          o->input_count);
    for (int i = 0; i < o->input_count; i += each)
        keep_text(p, o->inputs[i], each == 2 ? o->inputs[i + 1] : NULL);
    if (is_file(o->inputs[0]))
        report_warning(s->reporter,
                       "%s is taken as a text; to classify what is in that file, give it as --data",
                       o->inputs[0]);
    return STATUS_OK;
}

static Status encode_texts(Predictor *p)
{
    const Settings *s = p->reader.settings;
    int64_t count = p->texts.count;
    if (count == 0)
        return FAIL("there is no text to classify; give texts as arguments, on standard input or in --data");
    const char **texts = host_zeroed(2 * count, sizeof *texts), **pairs = texts + count;
    for (int64_t i = 0; i < count; i++) {
        texts[i] = p->texts.items[i].text;
        pairs[i] = p->texts.items[i].pair;
    }
    DatasetOptions options = reader_dataset_options(&p->reader, (Labelling){LABELS_IGNORED});
    Status status =
        dataset_of_texts(texts, pairs[0] ? pairs : NULL, count, &options, s->reporter, &p->examples->dataset);
    free(texts);
    return status;
}

static Status read_records(Predictor *p, const StringList *paths)
{
    const Settings *s = p->reader.settings;
    if (s->options.pair && s->options.origin.text_column == UNSET)
        return FAIL_USAGE(
            "--pair is for arguments and lines; name the two columns of %s with --text-column A,B",
            s->options.data.name);
    DatasetOptions options = reader_dataset_options(&p->reader, (Labelling){LABELS_IGNORED});
    options.on_text = keep_text;
    return dataset_open_all(paths, &options, s->reporter, &p->examples->dataset);
}

static Status read_texts(Predictor *p, bool reads_input)
{
    const Options *o = &p->reader.settings->options;
    const char *path = o->data.name;
    if (o->input_count > 0)
        TRY(keep_arguments(p));
    else if (path && !text_ends_with(path, ".txt"))
        return read_records(p, &o->data.list);
    else if (path || reads_input)
        TRY(keep_lines(p, path));
    return encode_texts(p);
}

Status predictor_open(Reader reader, bool reads_input, Examples *examples, Predictor *p)
{
    const Settings *s = reader.settings;
    *p = (Predictor){reader, examples};
    if (s->options.input_count > 0 && s->options.origin.data == GIVEN)
        return FAIL_USAGE("--data and the arguments both say what to classify; give one");
    LocalData local = {s->options.data};
    if (s->options.input_count == 0)
        TRY(hub_data_fetch(s, &local));
    Settings fetched = *s;
    fetched.options.data = local.data;
    p->reader.settings = &fetched;
    Status status = s->source.config.takes_images ? images_read_unlabelled(&p->reader, examples)
                                                  : read_texts(p, reads_input);
    p->reader.settings = s;
    TRY(status);
    if (examples->images)
        p->failures = image_set_skipped(examples->images);
    return STATUS_OK;
}

void predictor_close(Predictor *p)
{
    for (int64_t i = 0; i < p->texts.count; i++) {
        free(p->texts.items[i].text);
        free(p->texts.items[i].pair);
    }
    free(p->texts.items);
}

typedef struct {
    Predictor *predictor;
    const LoadedRun *loaded;
    float *logits; /* [batch size, classes] */
    void (*on_prediction)(void *context, const Prediction *prediction);
    void *context;
} Delivery;

static Status deliver_one(const Delivery *to, int64_t example, const float *logits)
{
    const Predictor *p = to->predictor;
    const Settings *s = p->reader.settings;
    const ImageSet *images = p->examples->images;
    Path name = path_format("%s#%lld", s->options.data.name ? s->options.data.name : "", (long long)example);
    if (images)
        TRY(image_set_name(images, (int32_t)example, &name));
    InputText text = images ? (InputText){0} : p->texts.items[example];
    if (likeliest_class(logits, s->source.config.classes) == NO_CLASS)
        return FAIL("%s: the model's output is not finite; its weights may be damaged", s->source.name.text);
    to->on_prediction(to->context, &(Prediction){text.text ? text.text : name.text, text.pair, logits});
    return STATUS_OK;
}

static Status deliver(void *context, const BatchResult *result)
{
    const Delivery *to = context;
    const LoadedRun *loaded = to->loaded;
    TRY(classifier_read_logits(loaded, result, to->logits));
    for (int32_t i = 0; i < result->targets; i++) {
        if (loaded->data->main.images && image_was_undecoded(loaded, i))
            to->predictor->failures++;
        else
            TRY(deliver_one(to, result->first + i,
                            to->logits + (int64_t)i * loaded->compiled->config.classes));
    }
    return STATUS_OK;
}

Status predictor_run(Predictor *p, const LoadedRun *loaded,
                     void (*on_prediction)(void *context, const Prediction *prediction), void *context)
{
    float *logits = host_zeroed((size_t)loaded->compiled->capacity.targets * loaded->compiled->config.classes,
                                sizeof *logits);
    Status status = each_batch_result(loaded, &loaded->data->main, deliver,
                                      &(Delivery){p, loaded, logits, on_prediction, context});
    free(logits);
    return status;
}

static int by_probability(const void *left, const void *right)
{
    const RankedClass *a = left, *b = right;
    return a->probability != b->probability ? (a->probability < b->probability ? 1 : -1)
                                            : a->number - b->number;
}

void rank_classes(const float *logits, int32_t count, RankedClass *ranked)
{
    double largest = logits[likeliest_class(logits, count)], sum = 0;
    for (int32_t i = 0; i < count; i++)
        sum += exp(logits[i] - largest);
    for (int32_t i = 0; i < count; i++)
        ranked[i] = (RankedClass){i, exp(logits[i] - largest) / sum};
    qsort(ranked, count, sizeof *ranked, by_probability);
}
