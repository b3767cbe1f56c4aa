#include "host/image/tool/digest.h"

#include <nettle/base16.h>
#include <string.h>

void digest_start(struct digest *digest)
{
    digest->algorithm = &nettle_sha256;
    digest->algorithm->init(&digest->state);
}

void digest_add(struct digest *digest, const void *bytes, size_t length)
{
    if (length > 0)
        digest->algorithm->update(&digest->state, length, bytes);
}

void digest_finish(struct digest *digest, char hex[DIGEST_HEX_BYTES])
{
    size_t size_bytes = digest->algorithm->digest_size;
    uint8_t sum[SHA512_DIGEST_SIZE];

    digest->algorithm->digest(&digest->state, size_bytes, sum);
    base16_encode_update(hex, size_bytes, sum);
    hex[2 * size_bytes] = '\0';
}

int digest_start_for(struct digest *digest, const char *expected, struct error *err)
{
    const struct nettle_hash *algorithms[] = {&nettle_sha256, &nettle_sha512};

    for (size_t i = 0; expected && i < ARRAY_SIZE(algorithms); i++) {
        size_t name_length = strlen(algorithms[i]->name);
        size_t hex_length = 2 * (size_t)algorithms[i]->digest_size;

        if (strlen(expected) != name_length + 1 + hex_length ||
            strncmp(expected, algorithms[i]->name, name_length) != 0 ||
            expected[name_length] != ':' ||
            strspn(expected + name_length + 1, "0123456789abcdef") != hex_length)
            continue;
        digest->algorithm = algorithms[i];
        digest->algorithm->init(&digest->state);
        return 0;
    }
    return error_config(err, "\"%.200s\" is no SHA-256 or SHA-512 digest",
                        expected ? expected : "");
}

int digest_check(struct digest *digest, const char *expected, struct error *err)
{
    char hex[DIGEST_HEX_BYTES];

    digest_finish(digest, hex);
    if (strcmp(hex, strchr(expected, ':') + 1) != 0)
        return error_config(err, "it does not match its digest %s: fetch or save it again",
                            expected);
    return 0;
}
