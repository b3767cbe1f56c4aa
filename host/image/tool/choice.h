/* Chooses among the images of an archive, by their tags and by the host's processor. */
#pragma once

#include "base/error.h"

#include <jansson.h>

/* Ranks above these are variants of the processor; a higher one is better. */
#define RANK_FOREIGN    (-1)
#define RANK_BEYOND_CPU 0
#define RANK_BASELINE   1

/* `platform` has "os", "architecture" and "variant". What it does not state is taken to fit. */
int platform_rank(const json_t *platform);

enum tag_match {
    TAG_DIFFERS,
    TAG_ENDS_ALIKE, /* "app:1" for "host/team/app:1". */
    TAG_SAME,
};

struct candidate {
    json_t *configuration; /* NULL if there is no image. */
    /* From the bottom: {"path", and the digest of the file as "stored" or its tar as "expanded"}.
     */
    json_t *layers;
    int rank;
};

void candidate_free(struct candidate *candidate);

#define AUTO_CANDIDATE __attribute__((cleanup(candidate_free)))

struct image_choice {
    const char *tag; /* What was asked for, or NULL. */
    struct candidate best;
    json_t *best_name;
    enum tag_match best_match;
    bool has_rival; /* Another image under another name. */
    bool has_tie;   /* Another under the same name, for the same variant. */
    bool has_seen_tag;
    struct error passed_over; /* Why an image would not do; its message may be empty. */
};

/* How well any of `names`, an array, matches. With no tag asked for, all are the same. */
enum tag_match choice_match(struct image_choice *choice, const json_t *names);

/* `image` may be none. */
void choice_offer(struct image_choice *choice, const struct candidate *image, const json_t *names);

/* Notes that an image is for a platform that the host cannot run. */
void choice_pass_platform(struct image_choice *choice, const json_t *platform);

/* Fails unless `best` is the one image that fits. */
int choice_conclude(const struct image_choice *choice, struct error *err);

void choice_free(struct image_choice *choice);
