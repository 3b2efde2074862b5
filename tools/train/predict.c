#include "tools/train/predict.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "data/dataset/labelled.h"
#include "data/dataset/table_rows.h"
#include "tools/train/tasks/classifier.h"
#include "tools/job/classify/image_examples.h"
#include "tools/train/stages/evaluate.h"

static void keep_text(void *context, const char *text, const char *pair)
{
    Predictor *p = context;
    ARRAY_PUSH(&p->texts, (InputText){text ? text_copy(text) : NULL, pair ? text_copy(pair) : NULL});
}

static void keep_line(Predictor *p, const char *name, long long number, const char *line)
{
    char *text = text_copy(line), *pair = p->job->options.pair ? text : NULL;
    if (pair && strsep(&pair, "\t") && !pair) {
        report_warning(p->job->reporter,
                       "%s:%lld: --pair needs a tab between its two texts, so it is skipped", name, number);
        p->failures++;
    } else {
        keep_text(p, text, pair);
    }
    free(text);
}

/* Of a file, or with a null `path`, of standard input. Blank lines are passed over. */
static Status keep_lines(Predictor *p, const char *path)
{
    TableRows rows = {.never_quoted = true, .forgets = true};
    TRY(text_stream_open(path, p->job->options.encoding, NULL, &rows.stream));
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
    const Options *o = &p->job->options;
    int each = o->pair ? 2 : 1;
    if (o->input_count % each != 0)
        return FAIL_USAGE("--pair takes texts two at a time, and there are %d; put each in quotes",
                          o->input_count);
    for (int i = 0; i < o->input_count; i += each)
        keep_text(p, o->inputs[i], each == 2 ? o->inputs[i + 1] : NULL);
    if (is_file(o->inputs[0]))
        report_warning(p->job->reporter,
                       "%s is taken as a text; to classify what is in that file, give it as --data",
                       o->inputs[0]);
    return STATUS_OK;
}

static Status encode_texts(const Predictor *p)
{
    Job *job = p->job;
    int64_t count = p->texts.count;
    if (count == 0)
        return FAIL("there is no text to classify; give texts as arguments, on standard input or in --data");
    const char **texts = host_zeroed(2 * count, sizeof *texts), **pairs = texts + count;
    for (int64_t i = 0; i < count; i++) {
        texts[i] = p->texts.items[i].text;
        pairs[i] = p->texts.items[i].pair;
    }
    DatasetOptions options = job_dataset_options(job, (Labelling){LABELS_IGNORED});
    Status status = dataset_of_texts(texts, pairs[0] ? pairs : NULL, count, &options, job->reporter,
                                     &job->data.main.dataset);
    free(texts);
    return status;
}

static Status lend_tokenizer(void *predictor, Tokenizer **tokenizer)
{
    return job_tokenizer(((Predictor *)predictor)->job, tokenizer);
}

static Status read_records(Predictor *p, const PathList *paths)
{
    Job *job = p->job;
    if (job->options.pair && job->options.origin.text_column == UNSET)
        return FAIL_USAGE(
            "--pair is for arguments and lines; name the two columns of %s with --text-column A,B",
            p->job->options.data.name);
    DatasetOptions options = job_dataset_options(job, (Labelling){LABELS_IGNORED});
    options.get_tokenizer = lend_tokenizer;
    options.on_text = keep_text;
    options.context = p;
    return dataset_open_all(paths, &options, job->reporter, &job->data.main.dataset);
}

static Status read_texts(Predictor *p, bool reads_input)
{
    const Options *o = &p->job->options;
    const char *path = o->data.name;
    if (o->input_count > 0)
        TRY(keep_arguments(p));
    else if (path && !text_ends_with(path, ".txt"))
        return read_records(p, &o->data.list);
    else if (path || reads_input)
        TRY(keep_lines(p, path));
    return encode_texts(p);
}

static Status read_images(Predictor *p)
{
    Job *job = p->job;
    const Options *o = &job->options;
    Examples *examples = &job->data.main;
    if (o->input_count > 0)
        TRY(image_examples_list((const char *const *)o->inputs, o->input_count, job->reporter, examples));
    else if (o->data.list.count > 1 || (o->data.name && is_folder(o->data.name) &&
                                         !image_set_find_part(o->data.name, IMAGES_MAIN, &(Path){""})))
        TRY(image_examples_list((const char *const *)o->data.list.items, (int)o->data.list.count,
                                job->reporter, examples));
    else if (o->data.name)
        TRY(image_examples_open(job, o->data.name, image_part_to_judge(o->data.name),
                                (Labelling){LABELS_IGNORED}, examples));
    else
        return FAIL_USAGE("this command needs images: files or folders, after the options");
    p->failures = image_set_skipped(examples->images);
    return STATUS_OK;
}

Status predictor_open(Job *job, bool reads_input, Predictor *p)
{
    p->job = job;
    if (job->options.input_count > 0 && job->options.origin.data == GIVEN)
        return FAIL_USAGE("--data and the arguments both say what to classify; give one");
    TRY(config_task(&job->source.config) == TASK_IMAGE_CLASSES ? read_images(p) : read_texts(p, reads_input));
    TRY(classifier_follow_data(job));
    return job_plan(job, (GenerationSize){0});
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
    void (*on_prediction)(void *context, const Prediction *prediction);
    void *context;
} Delivery;

static Status deliver_one(const Delivery *to, int64_t example, const float *logits)
{
    const Predictor *p = to->predictor;
    const Job *job = p->job;
    const ImageSet *images = job->data.main.images;
    Path name =
        path_format("%s#%lld", job->options.data.name ? job->options.data.name : "", (long long)example);
    if (images)
        TRY(image_set_name(images, (int32_t)example, &name));
    InputText text = images ? (InputText){0} : p->texts.items[example];
    if (likeliest_class(logits, job->source.config.classes) == NO_CLASS)
        return FAIL("%s: the model's output is not finite; its weights may be damaged",
                    job->source.name.text);
    to->on_prediction(to->context, &(Prediction){text.text ? text.text : name.text, text.pair, logits});
    return STATUS_OK;
}

static Status deliver(void *context, const Outcome *outcome)
{
    const Delivery *to = context;
    const Job *job = to->predictor->job;
    for (int32_t i = 0; i < outcome->targets; i++) {
        if (job->image_feed && image_feed_undecoded(job->image_feed, i))
            to->predictor->failures++;
        else
            TRY(deliver_one(to, outcome->first + i,
                            outcome->logits + (int64_t)i * job->source.config.classes));
    }
    return STATUS_OK;
}

Status predictor_run(Predictor *p, void (*on_prediction)(void *context, const Prediction *prediction),
                     void *context)
{
    return job_each_outcome(p->job, p->job->data.main.dataset, deliver,
                            &(Delivery){p, on_prediction, context});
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
