/* What an adapter records of its base model, and how that leads back to it. A base in a folder is recorded by
 * a relative path, since adapters get published. */
#pragma once

#include "models/source/source.h"

/* For the adapter_config.json that goes into `out`: the Hub's id and commit, or a path and no commit. */
HubName adapter_base_name(const Source *source, const char *out);

/* A new object for the metadata of the weights that go into `out`, or into a checkpoint there. */
json_t *adapter_base_metadata(const Source *source, uint32_t fingerprint, const char *out);

/* The base that the source's adapter names, as --model would; empty if it names none. */
Path adapter_base_find(const Source *source);

bool adapter_has_fingerprint(const Source *source);

/* Compares the base's weights and settings with the adapter's record, if it has one. A difference is refused;
 * where the user has named the base, it gets a warning. */
Status adapter_base_check(const Source *source, uint32_t fingerprint);

/* The rest keeps an adapter off a model that has it merged in already. */

/* Makes the source's config.json that of the merged model: with the adapter's vocabulary, and its checksum.
 */
Status record_merge(Source *source);

/* Fails if the base's config.json has that checksum. */
Status check_not_merged(const Source *source);

/* For a --model that holds both a model and an adapter. Fails if the adapter names another base, since the
 * model is then often the merged one. */
Status check_shared_folder(const Source *source);
