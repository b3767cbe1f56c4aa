/* Digests as images write them: "sha256:" or "sha512:", and hexadecimal. */
#pragma once

#include "base/error.h"

#include <nettle/nettle-meta.h>
#include <nettle/sha2.h>

#define DIGEST_HEX_BYTES (2 * SHA512_DIGEST_SIZE + 1)

struct digest {
    const struct nettle_hash *algorithm;
    union {
        struct sha256_ctx sha256;
        struct sha512_ctx sha512;
    } state;
};

/* With SHA-256. */
void digest_start(struct digest *digest);
void digest_add(struct digest *digest, const void *bytes, size_t length);
void digest_finish(struct digest *digest, char hex[DIGEST_HEX_BYTES]);

/* Starts with the algorithm of `expected`, which must be well formed; then compares with it. */
int digest_start_for(struct digest *digest, const char *expected, struct error *err);
int digest_check(struct digest *digest, const char *expected, struct error *err);
