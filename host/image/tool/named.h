/* What can be done to the images that have names. A `reference` is as the user wrote it. */
#pragma once

#include "host/image/tool/store.h"

struct named_request {
    const char *reference;
    bool is_strict;
    struct progress *progress;
};

/* An image that was found or made. */
struct named_image {
    int fd;
    char path[PATH_MAX];
    json_t *entry; /* As in named_list(); NULL if it was there already and `if_missing`. */
};

void named_image_close(struct named_image *image);

#define NAMED_IMAGE_NONE ((struct named_image){.fd = -1})
#define AUTO_NAMED_IMAGE __attribute__((cleanup(named_image_close)))

int named_pull(const struct named_request *request, bool if_missing, struct named_image *image,
               struct error *err);

/* Keeps the tar stream of a guest's root, with the settings of the image `base_fd`. */
int named_commit(const struct named_request *request, int tar_fd, int base_fd,
                 struct named_image *image, struct error *err);

/* Removes all of them or, if one does not exist, none. `references` ends with NULL. */
int named_remove(char **references, struct prune_totals *totals, struct error *err);

/* An array, sorted by name, of the objects that docs/images.md describes. */
json_t *named_list(struct error *err);
void named_print_table(const json_t *entries, bool only_names);
