#include "data/hub/digest.h"

#include <errno.h>
#include <nettle/base16.h>
#include <nettle/nettle-meta.h>
#include <nettle/sha1.h>
#include <nettle/sha2.h>
#include <stdio.h>
#include <string.h>

#include "engine/base/util.h"

static const struct nettle_hash *hash_of(const char *etag)
{
    size_t digits = strspn(etag, "0123456789abcdef");
    if (etag[digits] != '\0')
        return NULL;
    return digits == BASE16_ENCODE_LENGTH((size_t)SHA256_DIGEST_SIZE) ? &nettle_sha256
           : digits == BASE16_ENCODE_LENGTH((size_t)SHA1_DIGEST_SIZE) ? &nettle_sha1
                                                                      : NULL;
}

static Status add_file(const struct nettle_hash *hash, void *state, const char *path)
{
    FILE *file = fopen(path, "rbe");
    if (!file)
        return FAIL("%s: cannot open it: %s", path, strerror(errno));
    uint8_t piece[64 * KIB];
    while (!feof(file) && !ferror(file))
        hash->update(state, fread(piece, 1, sizeof piece, file), piece);
    Status status = ferror(file) ? FAIL("%s: cannot read it: %s", path, strerror(errno)) : STATUS_OK;
    fclose(file);
    return status;
}

Status digest_matches(const char *path, const char *etag, bool *matches)
{
    const struct nettle_hash *hash = hash_of(etag);
    *matches = true;
    if (!hash)
        return STATUS_OK;
    union {
        struct sha256_ctx sha256;
        struct sha1_ctx sha1;
    } state;
    hash->init(&state);
    if (hash == &nettle_sha1) { /* git hashes this header too, with its zero byte */
        Path header = path_format("blob %lld", (long long)file_bytes(path));
        hash->update(&state, strlen(header.text) + 1, (const uint8_t *)header.text);
    }
    TRY(add_file(hash, &state, path));
    uint8_t digest[SHA256_DIGEST_SIZE];
    char digits[BASE16_ENCODE_LENGTH(SHA256_DIGEST_SIZE) + 1] = "";
    hash->digest(&state, hash->digest_size, digest);
    base16_encode_update(digits, hash->digest_size, digest);
    *matches = text_equal(digits, etag);
    return STATUS_OK;
}
