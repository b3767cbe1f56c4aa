/* Indexes and manifests, as the OCI Image Format Specification has them. */
#include "host/image/tool/digest.h"
#include "host/image/tool/formats.h"

#include <stdio.h>
#include <string.h>

#define INDEX_DEPTH_MAX 4

struct layout {
    struct bundle *bundle;
    struct image_choice *choice;
    bool is_skopeo;
};

struct blob {
    const char *digest;
    char path[2 * DIGEST_HEX_BYTES];
};

/* Returns 0 if it is not there: an archive may hold only some of the platforms that it names. */
static int locate(struct layout *layout, const json_t *descriptor, bool is_manifest,
                  struct blob *blob)
{
    struct digest unused;

    blob->digest = text_at(descriptor, "digest");
    if (digest_start_for(&unused, blob->digest, layout->bundle->err) < 0)
        return -1;
    const char *hex = strchr(blob->digest, ':') + 1;
    if (layout->is_skopeo)
        snprintf(blob->path, sizeof(blob->path), "%s%s", hex, is_manifest ? ".manifest.json" : "");
    else
        snprintf(blob->path, sizeof(blob->path), "blobs/%s/%s", unused.algorithm->name, hex);
    if (bundle_find(layout->bundle, blob->path))
        return 1;
    layout->choice->passed_over = *layout->bundle->err;
    return 0;
}

/* Returns as locate() does. */
static int load(struct layout *layout, const json_t *descriptor, bool is_manifest, json_t **value)
{
    struct blob blob;
    int found = locate(layout, descriptor, is_manifest, &blob);

    if (found <= 0)
        return found;
    *value = bundle_load(layout->bundle, blob.path, blob.digest);
    return *value ? 1 : -1;
}

/* These three leave `image` empty if the host can run nothing of what they are given. */
static int read_manifest(struct layout *layout, const json_t *manifest, struct candidate *image)
{
    const json_t *descriptors = json_object_get(manifest, "layers");
    json_auto_t *configuration = NULL;
    json_auto_t *layers = json_array();
    int found = load(layout, json_object_get(manifest, "config"), false, &configuration);

    if (found <= 0)
        return found;
    int rank = platform_rank(configuration);
    if (rank == RANK_FOREIGN) {
        choice_pass_platform(layout->choice, configuration);
        return 0;
    }
    for (size_t i = 0; i < json_array_size(descriptors); i++) {
        struct blob blob;

        found = locate(layout, json_array_get(descriptors, i), false, &blob);
        if (found <= 0)
            return found;
        if (json_array_append_new(
                layers, json_pack("{s:s, s:s}", "path", blob.path, "stored", blob.digest)) < 0)
            return error_host(layout->bundle->err, "out of memory");
    }
    *image = (struct candidate){json_incref(configuration), json_incref(layers), rank};
    return 0;
}

static int read_document(struct layout *layout, const json_t *document, unsigned depth,
                         struct candidate *image);

static int read_descriptor(struct layout *layout, const json_t *descriptor, unsigned depth,
                           struct candidate *image)
{
    const json_t *platform = json_object_get(descriptor, "platform");
    int rank = platform_rank(platform);
    json_auto_t *document = NULL;

    if (rank < RANK_BASELINE) {
        choice_pass_platform(layout->choice, platform);
        return 0;
    }
    int found = load(layout, descriptor, true, &document);
    if (found <= 0)
        return found;
    if (read_document(layout, document, depth + 1, image) < 0)
        return -1;
    if (text_at(platform, "variant"))
        image->rank = rank;
    return 0;
}

/* Of an index's images for one variant, the first wins, as for a registry's clients. */
static int read_document(struct layout *layout, const json_t *document, unsigned depth,
                         struct candidate *image)
{
    const json_t *manifests = json_object_get(document, "manifests");

    if (json_object_get(document, "config"))
        return read_manifest(layout, document, image);
    if (depth == INDEX_DEPTH_MAX)
        return error_config(layout->bundle->err, "its indexes nest too deeply");
    for (size_t i = 0; i < json_array_size(manifests); i++) {
        AUTO_CANDIDATE struct candidate other = {0};

        if (read_descriptor(layout, json_array_get(manifests, i), depth, &other) < 0)
            return -1;
        if (other.configuration && (!image->configuration || other.rank > image->rank)) {
            struct candidate worse = *image;

            *image = other;
            other = worse;
        }
    }
    return 0;
}

/* Docker and containerd put the whole name in the first, and only the tag in the second. */
static json_t *names_of(const json_t *descriptor)
{
    const json_t *annotations = json_object_get(descriptor, "annotations");

    return json_pack("[O*, O*]", json_object_get(annotations, "io.containerd.image.name"),
                     json_object_get(annotations, "org.opencontainers.image.ref.name"));
}

int format_read_oci(struct bundle *bundle, struct image_choice *choice)
{
    struct layout layout = {bundle, choice};
    json_auto_t *index = bundle_load(bundle, OCI_INDEX_FILE, NULL);
    const json_t *manifests = json_object_get(index, "manifests");

    for (size_t i = 0; i < json_array_size(manifests) && (choice->tag || !choice->has_rival); i++) {
        const json_t *descriptor = json_array_get(manifests, i);
        json_auto_t *names = names_of(descriptor);
        AUTO_CANDIDATE struct candidate image = {0};

        if (choice_match(choice, names) == TAG_DIFFERS)
            continue;
        if (read_descriptor(&layout, descriptor, 0, &image) < 0)
            return -1;
        choice_offer(choice, &image, names);
    }
    return index ? 0 : -1;
}

int format_read_skopeo(struct bundle *bundle, struct image_choice *choice, const json_t *manifest)
{
    struct layout layout = {bundle, choice, .is_skopeo = true};
    AUTO_CANDIDATE struct candidate image = {0};

    if (json_object_get(manifest, "fsLayers"))
        return error_config(bundle->err, "its manifest has Docker's schema 1: copy it again with "
                                         "`skopeo copy --format v2s2`");
    if (choice_match(choice, NULL) == TAG_DIFFERS)
        return 0;
    if (read_document(&layout, manifest, 0, &image) < 0)
        return -1;
    choice_offer(choice, &image, NULL);
    return 0;
}
