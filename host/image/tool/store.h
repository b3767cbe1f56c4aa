/*
 * The images that have names, in a folder of the cache:
 *
 *     tags/NAME          a symbolic link to an image; NAME is a full name with "+" for "/"
 *     images/ID          an image; ID is the digits of its manifest's digest, or "commit-" and more
 *     blobs/sha256/HEX   the manifests, configurations and layers of the pulled images
 *     work/              a folder for each pull or commit that is under way
 *     lock               byte 0 is shared by all who add, or is a sweeper's; each name has one too
 *
 * Nothing has its name until it is whole, and a tag comes last. So readers need no lock, and a
 * writer may be killed at any time.
 */
#pragma once

#include "host/common/image_names.h"
#include "host/image/tool/cache.h"

#include <jansson.h>

#define STORE_BLOBS         "blobs"
#define STORE_DIGESTS       "blobs/sha256"
#define STORE_COMMIT_PREFIX "commit-"
#define STORE_ID_BYTES      (IMAGE_DIGEST_DIGITS + 1)

struct image_store {
    char directory[PATH_MAX];
    int fd, lock_fd;
    char work[sizeof("work/XXXXXX")]; /* Of this process; empty unless it is adding. */
};

#define STORE_CLOSED ((struct image_store){.fd = -1, .lock_fd = -1})
#define AUTO_STORE   __attribute__((cleanup(store_close)))

int store_open(struct image_store *store, struct error *err);
/* If this process was adding, it also sweeps. */
void store_close(struct image_store *store);

/* Waits for any other process that adds `name`, and makes `work`. */
int store_begin_adding(struct image_store *store, const char *name, struct error *err);
/* Converts the unpacker's source into the image `id`. */
int store_add_image(struct image_store *store, struct unpacker *unpacker, const char *id,
                    struct error *err);
int store_set_tag(struct image_store *store, const char *name, const char *id, struct error *err);
/* Returns false if there is no such name. */
bool store_read_tag(const struct image_store *store, const char *name, char id[STORE_ID_BYTES]);
int store_remove_tag(struct image_store *store, const char *name, struct error *err);

/* Adds to the keys of `digests` the manifest `id` and every blob that it names. */
void store_find_blobs(const struct image_store *store, const char *id, json_t *digests);
/* `digits` begins with those of its digest. */
void store_remove_blob(struct image_store *store, const char *digits);

/* An object whose keys are the full names, and whose values are their images' IDs. */
json_t *store_list_tags(const struct image_store *store, struct error *err);

/*
 * Removes the images that have no name, with the blobs that only they need; with `takes_strays`,
 * also the blobs of pulls that failed. If others are adding, the last of them sweeps instead.
 */
void store_sweep(struct image_store *store, bool takes_strays, struct prune_totals *totals);

/* Removes the names of pulled images that were last used at least `age_ms` ago, and sweeps. */
int store_prune(uint64_t age_ms, struct prune_totals *totals, struct error *err);

/* If the failure in `err` is for lack of room, says so with the cure. Returns -1. */
int store_explain_failure(const struct image_store *store, struct error *err);
