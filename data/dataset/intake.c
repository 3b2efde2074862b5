#include "data/dataset/intake.h"

#include <assert.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#include "data/files.h"
#include "data/string_list.h"

#define UNKNOWN_PERCENT 1 /* fewer unknown tokens are stray symbols */

Status intake_start(Intake *intake)
{
    const DatasetOptions *options = intake->options;
    if (options->labelling.mode == LABELS_NONE)
        return store_create(options->vocab_size, &intake->dataset);
    intake->classes = labels_start(options->labelling);
    return store_create_labelled(&intake->dataset);
}

static Place place_in_hand(const Intake *intake)
{
    return (Place){intake->path, intake->line};
}

static Path location(Place place)
{
    return place.line ? path_format("%s:%lld", place.path, (long long)place.line)
                      : path_format("%s", place.path);
}

void intake_locate_failure(const Intake *intake)
{
    status_describe("%s: %s", location(place_in_hand(intake)).text, status_message());
}

static void say(const Intake *intake, bool warns, const char *format, va_list arguments)
{
    char text[1024];
    vsnprintf(text, sizeof text, format, arguments);
    (warns ? report_warning : report_note)(intake->reporter, "%s: %s", location(place_in_hand(intake)).text,
                                           text);
}

static void remark_once(Intake *intake, Remark remark, bool warns, const char *format, va_list arguments)
{
    if (!intake->remarked[remark])
        say(intake, warns, format, arguments);
    intake->remarked[remark] = true;
}

void intake_remark(Intake *intake, Remark remark, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    remark_once(intake, remark, false, format, arguments);
    va_end(arguments);
}

void intake_warn(Intake *intake, Remark remark, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    remark_once(intake, remark, true, format, arguments);
    va_end(arguments);
}

void intake_warn_always(const Intake *intake, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    say(intake, true, format, arguments);
    va_end(arguments);
}

Status intake_count_label(Intake *intake, const char *label, Place place, int32_t *number)
{
    TRY(labels_add(&intake->classes, label, number));
    if (*number == intake->label_uses.count)
        ARRAY_PUSH(&intake->label_uses, (LabelUse){place});
    intake->label_uses.items[*number].examples++;
    return STATUS_OK;
}

Status intake_store(Intake *intake, Example example)
{
    if (dataset_counts(intake->dataset).examples == EXAMPLE_LIMIT)
        return REFUSE(intake, "more than the limit of %d examples; split the file", EXAMPLE_LIMIT);
    int32_t unknown = intake->tokenizer ? tokenizer_unknown(intake->tokenizer) : NO_TOKEN;
    for (int32_t i = 0; unknown != NO_TOKEN && i < example.tokens; i++)
        intake->unknown_tokens += example.ids[i] == unknown;
    return store_add(intake->dataset, example);
}

static void tally_add(const Intake *intake, Tally *tally, int32_t lost_targets, int32_t needed_seq_len)
{
    if (tally->examples++ == 0)
        tally->first = place_in_hand(intake);
    tally->lost_targets += lost_targets;
    if (lost_targets > 0)
        tally->needed_seq_len = MAX(tally->needed_seq_len, needed_seq_len);
}

void intake_drop_unanswered(Intake *intake)
{
    tally_add(intake, &intake->unanswered, 0, 0);
}

Status intake_submit_draft(Intake *intake)
{
    assert(intake->labels.count == intake->ids.count);
    int32_t tokens = (int32_t)intake->ids.count;
    Example kept = {intake->ids.items, intake->labels.items, MIN(tokens, intake->options->seq_len)};
    int32_t targets = count_targets(kept.labels, kept.tokens);
    int32_t lost = count_targets(kept.labels, tokens) - targets;
    int32_t needed = tokens;
    while (needed > 0 && kept.labels[needed - 1] == IGNORED_LABEL)
        needed--;
    intake->ids.count = intake->labels.count = 0;

    if (targets == 0) {
        tally_add(intake, lost > 0 ? &intake->cut_to_nothing : &intake->empty, lost, needed);
        return STATUS_OK;
    }
    if (kept.tokens < tokens)
        tally_add(intake, &intake->cut, lost, needed);
    return intake_store(intake, kept);
}

Status intake_submit_labelled(Intake *intake, int64_t whole, int32_t label)
{
    assert(intake->types.count == intake->ids.count && intake->ids.count <= intake->options->seq_len);
    Example example = {intake->ids.items, NULL, (int32_t)intake->ids.count, intake->types.items, label};
    intake->ids.count = intake->types.count = 0;
    if (example.tokens < whole)
        tally_add(intake, &intake->cut, (int32_t)whole - example.tokens, (int32_t)whole);
    return intake_store(intake, example);
}

static DatasetCounts sum_losses(const Intake *intake)
{
    const Tally *cut = &intake->cut, *late = &intake->cut_to_nothing;
    return (DatasetCounts){.cut = cut->examples,
                           .dropped = late->examples + intake->empty.examples + intake->unanswered.examples,
                           .lost_targets = cut->lost_targets + late->lost_targets,
                           .needed_seq_len = MAX(cut->needed_seq_len, late->needed_seq_len)};
}

/* As in "d.jsonl: dropped 2 examples with nothing to train on (first on line 3)". */
static void warn_of_tally(const Intake *intake, const Tally *tally, const char *verb, const char *reason)
{
    if (tally->examples == 0)
        return;
    Path first = text_equal(tally->first.path, intake->path)
                     ? path_format("on line %lld", (long long)tally->first.line)
                     : path_format("at %s", location(tally->first).text);
    char loss[128] = "";
    if (tally->lost_targets)
        text_append(loss, sizeof loss, ", losing %lld %stoken%s; --seq-len %d would keep them",
                    (long long)tally->lost_targets, store_is_labelled(intake->dataset) ? "" : "trained ",
                    PLURAL(tally->lost_targets), tally->needed_seq_len);
    else if (tally == &intake->cut)
        text_append(loss, sizeof loss, ", losing no trained token");
    report_warning(intake->reporter, "%s: %s %lld example%s %s (first %s)%s", intake->path, verb,
                   (long long)tally->examples, PLURAL(tally->examples), reason, first.text, loss);
}

static void warn_of_losses(const Intake *intake)
{
    int32_t seq_len = intake->options->seq_len;
    warn_of_tally(intake, &intake->cut, "cut", path_format("at --seq-len %d", seq_len).text);
    warn_of_tally(intake, &intake->cut_to_nothing, "dropped",
                  path_format("with no trained token within --seq-len %d", seq_len).text);
    DatasetCounts all = sum_losses(intake);
    if (intake->cut.lost_targets && intake->cut_to_nothing.lost_targets)
        report_warning(intake->reporter,
                       "%s: in all, --seq-len %d cuts off %lld trained tokens; --seq-len %d would keep them",
                       intake->path, seq_len, (long long)all.lost_targets, all.needed_seq_len);
    warn_of_tally(intake, &intake->empty, "dropped", "with nothing to train on");
    warn_of_tally(intake, &intake->unanswered, "dropped", "with no assistant turn");
}

static void warn_of_unknown_tokens(const Intake *intake)
{
    int64_t unknown = intake->unknown_tokens, tokens = dataset_counts(intake->dataset).tokens;
    if (100 * unknown >= UNKNOWN_PERCENT * tokens)
        report_warning(intake->reporter,
                       "%s: %.0f%% of the tokens (%lld of %lld) are unknown to the tokenizer, so the model "
                       "cannot read that text; use a model made for its language, or check --encoding",
                       intake->path, 100.0 * (double)unknown / (double)tokens, (long long)unknown,
                       (long long)tokens);
}

static Status refuse_empty_dataset(const Intake *intake)
{
    const Tally *late = &intake->cut_to_nothing, *unanswered = &intake->unanswered;
    if (late->examples)
        return FAIL(
            "%s: no example has a trained token within --seq-len %d; --seq-len %d would keep all %lld",
            location(late->first).text, intake->options->seq_len, late->needed_seq_len,
            (long long)late->lost_targets);
    if (intake->other_parts && intake->options->files.purpose == FILES_TO_TRAIN)
        return FAIL(
            "%s: the \"split\" of its records marks them as held out, so none is left to train on; give "
            "the training data, or remove that key or column",
            intake->path);
    if (store_is_labelled(intake->dataset))
        return FAIL("%s: there is no example in this file; give one with texts in it", intake->path);
    if (intake->empty.examples)
        return FAIL("%s: no record has anything to train on; each needs a token after its first whose label "
                    "is not %d, or an answer whose weight is not 0",
                    location(intake->empty.first).text, IGNORED_LABEL);
    if (unanswered->examples)
        return FAIL("%s: no conversation has an assistant turn (%lld read), so there is nothing to train on; "
                    "add the answers that the model should learn",
                    location(unanswered->first).text, (long long)unanswered->examples);
    return FAIL("%s: there is nothing to train on in this file; give one with text or records in it",
                intake->path);
}

Status intake_finish(Intake *intake)
{
    if (dataset_counts(intake->dataset).examples == 0)
        return refuse_empty_dataset(intake);
    if (intake->other_parts)
        report_note(intake->reporter,
                    intake->options->files.purpose == FILES_TO_TRAIN
                        ? "%s: keeping %lld record%s out of training, as held out by \"split\"; give the "
                          "same file as --eval-data to evaluate on them"
                        : "%s: reading the held-out records, and leaving out %lld other%s by \"split\"",
                    intake->path, (long long)intake->other_parts, PLURAL(intake->other_parts));
    warn_of_losses(intake);
    warn_of_unknown_tokens(intake);
    return store_finish(intake->dataset, sum_losses(intake));
}

void intake_release(Intake *intake)
{
    free(intake->ids.items);
    free(intake->labels.items);
    free(intake->types.items);
    free(intake->label_uses.items);
    json_decref(intake->ignored_keys);
    labels_release(&intake->classes);
}
