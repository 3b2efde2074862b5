/* Decides what each data file is, and reads them into a dataset. */
#include "data/dataset/dataset.h"

#include "data/dataset/json_records.h"
#include "data/dataset/labelled_examples.h"
#include "data/dataset/record_files.h"
#include "data/dataset/record_marks.h"
#include "data/dataset/text_examples.h"
#include "data/files.h"
#include "data/formats/data_files.h"
#include "data/formats/file_names.h"

static Status add_plain_text(Intake *intake, TextStream *stream, Format format, bool looks_like_json)
{
    if (format != FORMAT_TEXT)
        report_note(intake->reporter, "%s: reading it as one plain text", intake->path);
    else if (looks_like_json)
        report_warning(
            intake->reporter,
            "%s: reading it as one plain text, though it starts like JSON; name it .jsonl if it holds "
            "records",
            intake->path);
    return add_text_file(intake, stream);
}

/* The name decides, and where it says nothing, the first characters and the options do. Labels can only come
 * in records. */
static Status add_file(Intake *intake, TextStream *stream)
{
    const char *head;
    size_t size;
    TRY(text_stream_peek(stream, &head, &size));
    if (size == 0)
        return STATUS_OK;
    Format format = format_by_name(intake->path);
    const FileLayout *layout = &intake->options->layout;
    LabelMode mode = intake->options->labelling.mode;
    bool looks_like_json = json_records_start(head);
    bool may_be_records = format != FORMAT_TEXT || mode != LABELS_NONE;
    if (format == FORMAT_JSON || (format != FORMAT_TABLE && may_be_records && looks_like_json))
        return add_json_file(intake, stream);
    if (format == FORMAT_TABLE || mode == LABELS_FOR_TRAINING || mode == LABELS_AMONG_KNOWN ||
        layout->separator || (may_be_records && (layout->text_column || layout->header != HEADER_GUESSED)))
        return add_table_file(intake, stream);
    if (intake->seeks_part)
        return STATUS_OK;
    return mode == LABELS_IGNORED ? add_lines_file(intake, stream)
                                  : add_plain_text(intake, stream, format, looks_like_json);
}

/* Ends an intake whose reading gave `status`. */
static Status conclude(Intake *intake, Status status, Dataset **dataset)
{
    if (status == STATUS_OK)
        status = intake_finish(intake);
    if (status == STATUS_OK && store_is_labelled(intake->dataset))
        status = settle_classes(intake);
    if (status == STATUS_OK)
        *dataset = intake->dataset;
    else
        dataset_close(intake->dataset);
    intake_release(intake);
    return status;
}

static Status read_file(Intake *intake)
{
    TextStream *stream;
    TRY(text_stream_open(intake->path, intake->options->encoding, intake->reporter, &stream));
    Status status = add_file(intake, stream);
    text_stream_close(stream);
    return status;
}

/* It takes a reading of its own, which a pipe cannot give. A fault is left for the real one to report. */
static Part find_judged_part(const char *path, const DatasetOptions *options)
{
    Intake search = {.path = path, .options = options, .seeks_part = true};
    if (options->files.purpose >= FILES_TO_EVALUATE && !is_part_key(options->layout.label_column) &&
        is_file(path))
        read_file(&search);
    return search.judged_part;
}

static Status add_files(Intake *intake, const StringList *files)
{
    const char *name = intake->path;
    for (int64_t i = 0; i < files->count; i++) {
        intake->path = files->items[i];
        intake->line = 0;
        intake->judged_part = find_judged_part(intake->path, intake->options);
        TRY(read_file(intake));
    }
    intake->path = name;
    return STATUS_OK;
}

Status dataset_open_all(const StringList *paths, const DatasetOptions *options, const Reporter *reporter,
                        Dataset **dataset)
{
    if (options->labelling.mode == LABELS_NONE && options->seq_len < 2)
        return FAIL_USAGE("--seq-len %d leaves no token to predict; it must be at least 2", options->seq_len);
    if (options->labelling.mode == LABELS_NONE && options->layout.label_column)
        return FAIL_USAGE(
            "--label-column is for classifiers; a language model learns to answer one column with "
            "another by --text-column PROMPT,COMPLETION");
    Path name = string_list_name(paths);
    StringList files = {0};
    Intake intake = {.path = name.text, .options = options, .reporter = reporter};
    Status status = choose_data_files(paths, options->files, reporter, &files);
    if (status == STATUS_OK)
        status = intake_start(&intake);
    if (status == STATUS_OK)
        status = add_files(&intake, &files);
    status = conclude(&intake, status, dataset);
    string_list_free(&files);
    return status;
}

Status dataset_of_texts(const char *const *texts, const char *const *pairs, int64_t count,
                        const DatasetOptions *options, const Reporter *reporter, Dataset **dataset)
{
    DatasetOptions unlabelled = *options;
    unlabelled.labelling = (Labelling){LABELS_IGNORED};
    Intake intake = {.path = "the texts", .options = &unlabelled, .reporter = reporter};
    Status status = intake_start(&intake);
    for (int64_t i = 0; i < count && status == STATUS_OK; i++) {
        intake.line = i + 1;
        status = add_unlabelled_text(&intake, span_of(texts[i]),
                                     pairs && pairs[i] ? span_of(pairs[i]) : (Span){0});
    }
    return conclude(&intake, status, dataset);
}
