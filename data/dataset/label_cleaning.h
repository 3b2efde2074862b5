/* Keeps placeholders, footers and second spellings among a file's labels from becoming classes. */
#pragma once

#include "data/dataset/intake.h"

/* For a finished intake: drops the examples that are marked as having no label, merges the spellings of a
 * label, and refuses or warns of what else is unlikely to be a class. It may replace the intake's dataset. */
Status clean_labels(Intake *intake);
