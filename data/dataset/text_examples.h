/* Examples from text, which the tokenizer's BOS and EOS go round. */
#pragma once

#include <jansson.h>

#include "data/dataset/intake.h"
#include "data/formats/text_stream.h"

/* Sets the intake's tokenizer, BOS and EOS, unless that has been done. */
Status need_tokenizer(Intake *intake);

/* One text, trained on every token, as windows of seq_len: all of a stream, or a JSON string. */
Status add_text_file(Intake *intake, TextStream *stream);
Status add_text(Intake *intake, const json_t *text);

/* Two JSON strings that make one text. It is trained, with EOS, from where its ids part from the prompt's. */
Status add_completion(Intake *intake, const json_t *prompt, const json_t *completion);

/* Two that do not, and so are tokenised apart: the answer's first word must not join the question's last. */
Status add_answer(Intake *intake, const json_t *question, const json_t *answer);

/* Refuses ids from the tokenizer that the model has no row for. */
Status check_vocabulary(const Intake *intake, const int32_t *ids, int64_t count);
