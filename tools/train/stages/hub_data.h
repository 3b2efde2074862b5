/* Turns the Hub datasets among --data and --eval-data into files in the cache. */
#pragma once

#include "data/formats/splits.h"
#include "tools/train/stages/settings.h"

/* Its strings live in the options' pool. */
typedef struct {
    Paths data, eval_data; /* the options, with files in place of each dataset */
    Paths held_out;        /* the own held-out parts of --data, if a dataset has one and the run wants it */
    DataSplit held_out_split; /* SPLIT_VALIDATION if any dataset's part is that */
    const char *revisions; /* a --data-revision that gives these files again; null if there is no dataset */
} LocalData;

/* Shows any mistake in a name, a subset or a split before it downloads data. */
Status hub_data_fetch(const Settings *settings, LocalData *local);

/* Whether the run evaluates on the held-out part that --data may have. */
bool wants_own_held_out(const Settings *settings);

#define WITHOUT_HELD_OUT "To train without this held-out part, give --eval-split 0"
