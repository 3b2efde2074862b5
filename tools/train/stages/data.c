#include "tools/train/stages/data.h"

#include <math.h>

#include "data/dataset/labelled.h"
#include "tools/job/classify/image_examples.h"
#include "tools/train/setup.h"
#include "tools/job/options/tasks.h"

static Status lend_tokenizer(void *job, Tokenizer **tokenizer)
{
    return job_tokenizer(job, tokenizer);
}

/* The date joins the options only where the tokens may depend on it, so other runs' files never do. */
static Status lend_chat_template(void *context, const ChatTemplate **chat)
{
    Job *job = context;
    Options *o = &job->options;
    TRY(job_chat_template(job, chat));
    if (*chat && o->origin.chat_date == UNSET && chat_template_reads_date(*chat))
        option_default_text(o, &o->chat_date, job->chat_date.text);
    return STATUS_OK;
}

DatasetOptions job_dataset_options(Job *job, Labelling labelling)
{
    const Options *o = &job->options;
    const Config *config = &job->source.config;
    Header header = o->header ? HEADER_PRESENT : HEADER_ABSENT;
    return (DatasetOptions){
        .seq_len = example_tokens(o, config),
        .text_window = (int32_t)o->text_window,
        .vocab_size = config->vocabulary,
        .model_eos = config->eos.count ? config->eos.ids[0] : NO_TOKEN,
        .get_tokenizer = lend_tokenizer,
        .get_chat_template = lend_chat_template,
        .context = job,
        .encoding = o->encoding,
        .layout = {o->text_column, o->label_column, o->separator,
                   o->origin.header == UNSET ? HEADER_GUESSED : header},
        .labelling = labelling,
        .type_count = config->token_types,
    };
}

static bool reads_images(const Job *job)
{
    return config_task(&job->source.config) == TASK_IMAGE_CLASSES;
}

/* Examples to be judged on must be of the `known` classes; those to train on may bring their own. */
static Status open_examples(Job *job, const Option *data, FileChoice files, const Classes *known,
                            Examples *examples)
{
    bool judged = files.purpose != FILES_TO_TRAIN;
    Labelling labelling = {judged ? LABELS_AMONG_KNOWN : LABELS_FOR_TRAINING, known};
    if (reads_images(job) && data->paths.count > 1)
        return FAIL_USAGE("%s: images come from one folder or file; give the folder that holds the classes",
                          data->text);
    if (reads_images(job)) {
        ImagePart part = files.purpose == FILES_HELD_OUT ? IMAGES_HELD_OUT
                         : judged                        ? image_part_to_judge(data->text)
                                                         : IMAGES_MAIN;
        return image_examples_open(job, data->text, part, labelling, examples);
    }
    DatasetOptions options = job_dataset_options(
        job, config_classifies(&job->source.config) ? labelling : (Labelling){LABELS_NONE});
    options.files = files;
    return dataset_open_all(&data->paths, &options, job->reporter, &examples->dataset);
}

/* A fault in --eval-data is left for its reader to report. */
static Status open_training_examples(Job *job, const Classes *known)
{
    const Options *o = &job->options;
    PathList held_out = {0};
    if (!reads_images(job))
        choose_data_files(&o->eval_data.list, (FileChoice){FILES_TO_JUDGE}, NULL, &held_out);
    Status status =
        open_examples(job, &o->data, (FileChoice){FILES_TO_TRAIN, &held_out}, known, &job->data.main);
    path_list_free(&held_out);
    return status;
}

static Status make_up_examples(const Job *job, Examples *examples)
{
    const Options *o = &job->options;
    const Source *source = &job->source;
    int64_t count = MADE_UP_STEPS * o->batch_size * o->grad_accum * o->ranks.count;
    if (reads_images(job))
        return image_examples_make_up(count, source->preprocess.shape, source->classes, o->seed,
                                      examples);
    return dataset_made_up(count, (int32_t)o->seq_len, source->config.vocabulary, source->classes,
                           o->seed, &examples->dataset);
}

static Status split_examples(const Options *o, JobData *data)
{
    Dataset *whole = data->main.dataset;
    int64_t count = dataset_counts(whole).examples;
    int64_t held = MIN(MAX(llround((double)count * o->eval_split), 1), count - 1);
    data->main.dataset = NULL;
    Status status = dataset_split(whole, held, (SplitRows)o->eval_rows, &data->main.dataset,
                                  &data->held_out.dataset);
    dataset_close(whole);
    return status == STATUS_OK
               ? status
               : FAIL("%s: %s; add more examples, or leave out --eval-split", o->data.name, status_message());
}

/* Whether the run evaluates on a part that --data itself sets aside. */
static bool uses_own_held_out(const Job *job)
{
    const Options *o = &job->options;
    if (!(job->command & (COMMAND_TRAIN | COMMAND_PLAN)) || o->origin.data == UNSET ||
        o->origin.eval_split > DEFAULTED)
        return false;
    return reads_images(job) ? image_set_has_held_out(o->data.name)
                             : data_files_have_held_out(&o->data.list);
}

static Status read_held_out(Job *job)
{
    const Options *o = &job->options;
    JobData *data = &job->data;
    if (o->eval_split > 0)
        return split_examples(o, data);
    const Classes *classes = dataset_classes(data->main.dataset);
    if (o->origin.eval_data != UNSET)
        return open_examples(job, &o->eval_data, (FileChoice){FILES_TO_JUDGE}, classes, &data->held_out);
    if (!uses_own_held_out(job))
        return STATUS_OK;
    Status status = open_examples(job, &o->data, (FileChoice){FILES_HELD_OUT}, classes, &data->held_out);
    return status == STATUS_OK
               ? status
               : FAIL("%s\nTo train without this held-out part, give --eval-split 0", status_message());
}

/* An image's token is only its number, so whole sets of them are compared. */
static Status warn_of_duplicates(const Job *job)
{
    const Examples *training = &job->data.main, *held = &job->data.held_out;
    int64_t count = dataset_counts(held->dataset).examples, duplicates = 0;
    int64_t checked = training->images ? count : MIN(count, DUPLICATES_CHECKED);
    if (!training->images)
        TRY(dataset_count_duplicates(training->dataset, held->dataset, &duplicates));
    else if (held->images && image_set_fingerprint(held->images) == image_set_fingerprint(training->images))
        duplicates = count;
    if (duplicates > 0)
        report_warning(job->reporter,
                       "%lld of the %s%lld held-out examples %s also in the training data, so the evaluation "
                       "will look better than it is; remove the duplicates",
                       (long long)duplicates, checked < count ? "first " : "", (long long)checked,
                       duplicates == 1 ? "is" : "are");
    return STATUS_OK;
}

Status job_read_data(Job *job)
{
    const Options *o = &job->options;
    const Source *source = &job->source;
    Examples *examples = &job->data.main;
    if (examples->dataset)
        return STATUS_OK;
    const ChatTemplate *chat;
    if (o->origin.chat_template != UNSET) /* the result gets it, even if no record needs it */
        TRY(job_chat_template(job, &chat));
    bool keeps_none = source->config.new_head || source_is_preset(source); /* of its classes, in training */
    if (o->origin.data == UNSET)
        TRY(make_up_examples(job, examples));
    else if (job->command == COMMAND_EVAL)
        TRY(open_examples(job, &o->data, (FileChoice){FILES_TO_JUDGE}, source->classes, examples));
    else
        TRY(open_training_examples(job, keeps_none ? NULL : source->classes));
    job->data.as_read = dataset_counts(examples->dataset);
    if (job->command & (COMMAND_EVAL | COMMAND_DATA))
        return STATUS_OK;
    TRY(read_held_out(job));
    return job->data.held_out.dataset ? warn_of_duplicates(job) : STATUS_OK;
}

static int32_t longest_of(const Dataset *dataset)
{
    return dataset ? dataset_counts(dataset).longest : 0;
}

/* The options then give the same examples again, to a resumed run or as a --config. */
static void settle_seq_len(Job *job, int32_t usual)
{
    Options *o = &job->options;
    int32_t longest = MAX(longest_of(job->data.main.dataset), longest_of(job->data.held_out.dataset));
    option_replace_integer(&o->seq_len, MAX(usual, longest));
    option_replace_integer(&job->asked.seq_len, o->seq_len);
    if (o->origin.text_window == DEFAULTED && longest <= usual)
        option_unset(&o->text_window);
}

Status job_open_data(Job *job)
{
    Options *o = &job->options;
    const Config *config = &job->source.config;
    if (o->origin.data == UNSET || o->inference)
        return STATUS_OK;
    bool follows = o->origin.seq_len <= DEFAULTED && !reads_images(job);
    int32_t usual = example_tokens(o, config);
    if (follows)
        option_replace_integer(&o->seq_len, MIN(config->max_positions, MAX_TOKENS));
    if (follows && !config_classifies(config))
        option_default_integer(&o->text_window, usual);
    Status status = job_read_data(job);
    if (status != STATUS_OK && job->command == COMMAND_PLAN) {
        report_warning(job->reporter, "%s\nSo this plan takes nothing from --data", status_message());
        job_data_close(&job->data);
        status = STATUS_OK;
    }
    if (follows)
        settle_seq_len(job, usual);
    job->workload.examples = job->data.main.dataset;
    job->workload.held_out = job->data.held_out.dataset;
    job->workload.walks = &job->walks;
    return status;
}

static void examples_close(Examples *examples)
{
    dataset_close(examples->dataset);
    image_set_close(examples->images);
    if (examples->made_up)
        fclose(examples->made_up);
    *examples = (Examples){0};
}

void job_data_close(JobData *data)
{
    examples_close(&data->main);
    examples_close(&data->held_out);
}

const ImageSet *job_data_images(const JobData *data, const Dataset *dataset)
{
    return dataset == data->held_out.dataset && data->held_out.images ? data->held_out.images
                                                                      : data->main.images;
}
