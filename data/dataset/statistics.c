#include "data/dataset/statistics.h"

#include "data/dataset/store.h"

#define UNKNOWN_PERCENT 1 /* fewer unknown tokens are stray symbols */

void statistics_add(ReadStatistics *statistics, const Encoder *encoder, Encoded encoded)
{
    OutcomeCount *count = &statistics->outcomes[encoded.outcome];
    if (count->examples++ == 0)
        count->first = *encoder->at;
    count->lost_targets += encoded.lost_targets;
    if (encoded.lost_targets > 0)
        count->needed_seq_len = MAX(count->needed_seq_len, encoded.needed_seq_len);
    int32_t unknown = encoder->tokenizer ? tokenizer_unknown(encoder->tokenizer) : NO_TOKEN;
    for (int32_t i = 0; unknown != NO_TOKEN && encoded.outcome <= OUTCOME_CUT && i < encoded.example.tokens;
         i++)
        statistics->unknown_tokens += encoded.example.ids[i] == unknown;
}

static Status refuse_empty(const ReadStatistics *statistics, const DatasetOptions *options,
                           const Location *at, const Dataset *dataset)
{
    const OutcomeCount *late = &statistics->outcomes[OUTCOME_CUT_TO_NOTHING];
    const OutcomeCount *empty = &statistics->outcomes[OUTCOME_EMPTY];
    const OutcomeCount *unanswered = &statistics->outcomes[OUTCOME_UNANSWERED];
    if (late->examples)
        return FAIL_AT(&late->first,
                       "no example has a trained token within --seq-len %d; --seq-len %d would keep all %lld",
                       options->seq_len, late->needed_seq_len, (long long)late->lost_targets);
    if (statistics->other_splits && options->files.purpose == FILES_TO_TRAIN)
        return FAIL_AT(
            at, "the \"split\" of its records marks them as held out, so none is left to train on; give "
                "the training data, or remove that key or column");
    if (store_is_labelled(dataset))
        return FAIL_AT(at, "there is no example in this file; give one with texts in it");
    if (empty->examples)
        return FAIL_AT(&empty->first,
                       "no record has anything to train on; each needs a token after its first whose label "
                       "is not %d, or an answer whose weight is not 0",
                       IGNORED_LABEL);
    if (unanswered->examples)
        return FAIL_AT(&unanswered->first,
                       "no conversation has an assistant turn (%lld read), so there is nothing to train on; "
                       "add the answers that the model should learn",
                       (long long)unanswered->examples);
    return FAIL_AT(at, "there is nothing to train on in this file; give one with text or records in it");
}

/* As in "d.jsonl: dropped 2 examples with nothing to train on (first on line 3)". */
static void warn_of_outcome(const ReadStatistics *statistics, Outcome outcome, const Location *at,
                            const Dataset *dataset, const char *reason)
{
    const OutcomeCount *count = &statistics->outcomes[outcome];
    if (count->examples == 0)
        return;
    Path first = text_equal(count->first.path, at->path)
                     ? path_format("on line %lld", (long long)count->first.line)
                     : path_format("at %s", location_text(&count->first).text);
    Path loss = path_format("%s", outcome == OUTCOME_CUT ? ", losing no trained token" : "");
    if (count->lost_targets)
        loss = path_format(", losing %lld %stoken%s; --seq-len %d would keep them",
                           (long long)count->lost_targets, store_is_labelled(dataset) ? "" : "trained ",
                           PLURAL(count->lost_targets), count->needed_seq_len);
    report_warning(at->reporter, "%s: %s %lld example%s %s (first %s)%s", at->path,
                   outcome == OUTCOME_CUT ? "cut" : "dropped", (long long)count->examples,
                   PLURAL(count->examples), reason, first.text, loss.text);
}

Status statistics_finish(const ReadStatistics *statistics, const DatasetOptions *options, const Location *at,
                         Dataset *dataset)
{
    if (dataset_counts(dataset).examples == 0)
        return refuse_empty(statistics, options, at, dataset);
    if (statistics->other_splits)
        report_at(at, false,
                  options->files.purpose == FILES_TO_TRAIN
                      ? "keeping %lld record%s out of training, as held out by \"split\"; give the "
                        "same file as --eval-data to evaluate on them"
                      : "reading the held-out records, and leaving out %lld other%s by \"split\"",
                  (long long)statistics->other_splits, PLURAL(statistics->other_splits));

    const OutcomeCount *all = statistics->outcomes, *cut = &all[OUTCOME_CUT],
                       *late = &all[OUTCOME_CUT_TO_NOTHING];
    DatasetCounts losses = {.cut = cut->examples,
                            .dropped = late->examples + all[OUTCOME_EMPTY].examples +
                                       all[OUTCOME_UNANSWERED].examples,
                            .lost_targets = cut->lost_targets + late->lost_targets,
                            .needed_seq_len = MAX(cut->needed_seq_len, late->needed_seq_len)};
    warn_of_outcome(statistics, OUTCOME_CUT, at, dataset,
                    path_format("at --seq-len %d", options->seq_len).text);
    warn_of_outcome(statistics, OUTCOME_CUT_TO_NOTHING, at, dataset,
                    path_format("with no trained token within --seq-len %d", options->seq_len).text);
    if (cut->lost_targets && late->lost_targets)
        warn_at(at, "in all, --seq-len %d cuts off %lld trained tokens; --seq-len %d would keep them",
                options->seq_len, (long long)losses.lost_targets, losses.needed_seq_len);
    warn_of_outcome(statistics, OUTCOME_EMPTY, at, dataset, "with nothing to train on");
    warn_of_outcome(statistics, OUTCOME_UNANSWERED, at, dataset, "with no assistant turn");

    long long unknown = statistics->unknown_tokens, tokens = dataset_counts(dataset).tokens;
    if (100 * unknown >= UNKNOWN_PERCENT * tokens)
        warn_at(at,
                "%.0f%% of the tokens (%lld of %lld) are unknown to the tokenizer, so the model "
                "cannot read that text; use a model made for its language, or check --encoding",
                100.0 * (double)unknown / (double)tokens, unknown, tokens);
    return store_finish(dataset, losses);
}
