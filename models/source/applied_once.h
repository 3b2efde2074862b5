/* Keeps an adapter off a model that has it merged in already. */
#pragma once

#include "tools/job/source.h"

/* Makes the source's config.json that of the merged model: with the adapter's vocabulary, and its checksum.
 */
Status record_merge(Source *source);

/* Fails if the base's config.json has that checksum. */
Status check_not_merged(const Source *source);

/* For a --model that holds both a model and an adapter. Fails if the adapter names another base, since the
 * model is then often the merged one. */
Status check_shared_folder(const Source *source);
