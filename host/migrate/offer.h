/*
 * What a sender says of its guest before the first page. To the receiver all of it is untrusted: it
 * names no file of the host, and grants nothing. The fields of MESSAGE_OFFER are:
 *
 *     release       the sender's
 *     used...       how many bytes are to come for each target, at a guess
 *     digest...     for each disk: SHA-256 in hexadecimal if it is read-only, or else empty
 *     kept          bit N is set if disk N outlasts the guest
 *     [time_left]   of its lifetime, in milliseconds
 *     [seed]        CONTROL_SEED_KEY, since the guest's programs have loaded that CA
 *     [had...]      names of options that the receiver should be reminded of
 */
#pragma once

#include "host/keeper/manifest.h"
#include "host/migrate/migration_stream.h"

#define TARGETS_MAX (1 + DISKS_MAX)
/* Of a digest, and of a seed. */
#define OFFER_HEX_DIGITS 64

struct offer_part {
    char *bytes;
    size_t length;
};

struct offer {
    struct offer_part fields, manifest_text, defaults, state;

    /* What offer_receive() has checked. The texts point into `fields`. */
    struct manifest manifest;
    uint64_t used_bytes[TARGETS_MAX];
    const char *digests[DISKS_MAX];
    uint64_t kept, time_left_ms;
    const char *seed;
};

#define AUTO_OFFER __attribute__((cleanup(offer_free)))
void offer_free(struct offer *offer);

/* The opening, and the four parts. */
int offer_send(struct migration_stream *stream, const struct offer *offer, struct error *err);
/* `offer` starts zeroed. Free it also after a failure. */
int offer_receive(struct migration_stream *stream, struct offer *offer, struct error *err);

struct frame offer_fields(const struct offer *offer);
uint64_t offer_target_bytes(const struct offer *offer, unsigned target);
