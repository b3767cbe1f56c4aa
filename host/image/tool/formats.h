/* The formats of image archives. Each function offers the images that it finds to `choice`. */
#pragma once

#include "host/image/tool/bundle.h"
#include "host/image/tool/choice.h"

#define LAYERS_MAX 512

#define MANIFEST_FILE     "manifest.json"
#define OCI_INDEX_FILE    "index.json"
#define REPOSITORIES_FILE "repositories"

/* The OCI image layout. */
int format_read_oci(struct bundle *bundle, struct image_choice *choice);

/* Skopeo's dir:, whose MANIFEST_FILE is an OCI manifest or index. */
int format_read_skopeo(struct bundle *bundle, struct image_choice *choice, const json_t *manifest);

/* `docker save` since Docker 1.10, whose MANIFEST_FILE lists the images. */
int format_read_docker(struct bundle *bundle, struct image_choice *choice, const json_t *manifest);

/* `docker save` before that: a directory for each layer, which names its parent. */
int format_read_legacy(struct bundle *bundle, struct image_choice *choice);
bool format_is_legacy_layer(struct bundle *bundle, const char *name);

/* Whether `text` starts with the 64 hexadecimal digits of a SHA-256 digest. */
bool starts_with_digest(const char *text);
