/* Files of records, into a dataset: for a language model or a classifier, as the intake's options say. */
#pragma once

#include "data/dataset/intake.h"
#include "data/formats/text_stream.h"

Status add_json_file(Intake *intake, TextStream *stream);
Status add_table_file(Intake *intake, TextStream *stream);

/* Each line that is not blank is a text to classify. */
Status add_lines_file(Intake *intake, TextStream *stream);
