/* The names of images, as Docker writes them: [HOST[:PORT]/]PATH[:TAG][@DIGEST]. Any thread. */
#pragma once

#include "host/common/values.h"

/* A full name is also the name of a file. */
#define IMAGE_NAME_BYTES     (NAME_MAX + 1)
#define IMAGE_DIGEST_PREFIX  "sha256:"
#define IMAGE_DIGEST_DIGITS  64
#define IMAGE_DEFAULT_HOST   "docker.io/"
#define IMAGE_DEFAULT_FOLDER "library/"

struct image_reference {
    char repository[IMAGE_NAME_BYTES]; /* As it was written. */
    char version[IMAGE_NAME_BYTES];    /* ":TAG" or "@DIGEST"; empty if there is neither. */
    bool has_host;
};

/* As in Docker, a digest overrides a tag. */
int image_reference_parse(const char *text, struct image_reference *reference, struct error *err);

/* Spells out all that Docker lets one leave out. */
int image_reference_spell(const struct image_reference *reference, char name[IMAGE_NAME_BYTES],
                          struct error *err);

/* Whether `text` begins with the digits of a digest. */
bool image_has_digits(const char *text);

int value_image(struct value *value, struct error *err);
int value_pull(struct value *value, struct error *err);
