/* A dataset on the Hub: its subsets, their splits, and each split's files, as `datasets` finds them. */
#pragma once

#include "data/formats/splits.h"
#include "data/hub/hub.h"

typedef struct HubDataset HubDataset;

/* Whether a path stands for a Hub dataset: it is ORG/NAME, is not named as a data file is, and does not
 * exist. */
bool names_hub_dataset(const char *path);
bool any_names_hub_dataset(const StringList *paths);

/* Reads the card of `revision` (null for main), and downloads no data. Close it whatever this returns. */
Status hub_dataset_open(const char *id, const char *revision, const Reporter *reporter, HubDataset **dataset);
void hub_dataset_close(HubDataset *dataset);
const HubRepo *hub_dataset_repo(const HubDataset *dataset);

bool hub_dataset_has_subset(const HubDataset *dataset, const char *subset);

/* Null chooses the default one. The functions below are about the subset that was chosen. */
Status hub_dataset_choose_subset(HubDataset *dataset, const char *subset);

/* These two give a split's name, or null where there is none or no clear choice. Held out is a validation
 * split, else a test split; those named after `training` (which may be null) come first. */
const char *hub_dataset_training_split(const HubDataset *dataset);
const char *hub_dataset_held_out_split(const HubDataset *dataset, const char *training);

bool hub_dataset_has_split(const HubDataset *dataset, const char *split);
NameList hub_dataset_splits(const HubDataset *dataset);

/* Downloads what the cache lacks of a split, and adds the paths of its files, or of its folder of images. */
Status hub_dataset_fetch(HubDataset *dataset, const char *split, StringList *paths);
