#include "host/image/tool/layered_image.h"

#include "host/image/tool/configuration.h"
#include "host/image/tool/expander.h"
#include "host/image/tool/formats.h"
#include "host/image/tool/layer.h"

#include <string.h>

/* What a directory's own names suggest. */
struct survey {
    struct bundle *bundle;
    bool has_system; /* Such as only a root has. */
    bool has_blobs;
    bool has_legacy_layer;
    size_t name_count;
    struct node *last;
};

static int survey_name(struct node *node, void *context)
{
    static const char *const system_names[] = {"bin", "etc", "lib", "sbin", "usr"};
    struct survey *survey = context;
    const char *name = node->name;
    const char *colon = strchr(name, ':');

    for (size_t i = 0; i < ARRAY_SIZE(system_names); i++)
        survey->has_system |= strcmp(name, system_names[i]) == 0;
    survey->has_blobs |= starts_with_digest(colon ? colon + 1 : name);
    survey->has_legacy_layer |= format_is_legacy_layer(survey->bundle, name);
    /* Hidden files, such as those that macOS adds to a tar, do not count. */
    if (name[0] != '.') {
        survey->name_count++;
        survey->last = node;
    }
    return 0;
}

static bool is_skopeo_manifest(const json_t *manifest)
{
    return json_object_get(manifest, "schemaVersion") &&
           (text_at(json_object_get(manifest, "config"), "digest") ||
            json_object_get(manifest, "manifests") || json_object_get(manifest, "fsLayers"));
}

/* Returns 1 if bundle->base holds an image archive, whose images are then offered, and else 0. */
static int read_archive(struct bundle *bundle, const struct survey *survey,
                        struct image_choice *choice)
{
    bool has_blobs =
        !survey->has_system && (survey->has_blobs || bundle_has(bundle, "blobs/sha256"));
    bool is_oci =
        bundle_has(bundle, "oci-layout") || (has_blobs && bundle_has(bundle, OCI_INDEX_FILE));
    json_auto_t *manifest = bundle_load(bundle, MANIFEST_FILE, NULL);

    /* A root may have a manifest.json of its own, of any shape. */
    if (!manifest && bundle_has(bundle, MANIFEST_FILE) &&
        (has_blobs || (!survey->has_system && bundle->base == &bundle->files->top)))
        return -1;
    /* Docker writes both kinds of manifest, and its own is the surer to name what it saved. */
    if (json_object_get(json_array_get(manifest, 0), "Config")) {
        if (format_read_docker(bundle, choice, manifest) < 0)
            return -1;
        if (choice->best.configuration || !is_oci)
            return 1;
    }
    if (is_oci)
        return format_read_oci(bundle, choice) < 0 ? -1 : 1;
    if (is_skopeo_manifest(manifest))
        return format_read_skopeo(bundle, choice, manifest) < 0 ? -1 : 1;
    if (has_blobs && survey->has_legacy_layer)
        return format_read_legacy(bundle, choice) < 0 ? -1 : 1;
    if (has_blobs)
        return error_config(bundle->err, "it has an image's blobs, but no manifest: " DAMAGE_CURE);
    return 0;
}

/* Likewise, but it also looks in a folder that is all there is, as `tar -c layout` gives. */
static int find_archive(struct bundle *bundle, struct image_choice *choice)
{
    for (;;) {
        struct survey survey = {bundle};

        node_list(bundle->base, survey_name, &survey);
        int found = read_archive(bundle, &survey, choice);
        if (found != 0 || survey.has_system || survey.name_count != 1 ||
            !S_ISDIR(survey.last->inode->mode))
            return found;
        bundle->base = survey.last;
    }
}

static int add_layer(struct bundle *bundle, const json_t *layer, size_t count,
                     struct rootfs *rootfs)
{
    const struct content *content = bundle_find(bundle, text_at(layer, "path"));
    const char *stored = text_at(layer, "stored"), *expanded = text_at(layer, "expanded");
    struct progress *progress = bundle->spool->progress;
    AUTO_READER struct reader reader = {.fd = -1};
    unsigned number = rootfs->layer + 1;
    struct digest digest;
    struct layer_checks checks = {stored || expanded, expanded ? &digest : NULL};

    if (!content)
        return -1;
    progress_begin(progress, content->size_bytes, "checking layer %u of %zu", number, count);
    if ((stored && bundle_check(bundle, content, stored) < 0) ||
        (expanded && digest_start_for(&digest, expanded, bundle->err) < 0))
        return -1;
    progress_begin(progress, content->size_bytes, "reading layer %u of %zu", number, count);
    if (reader_open(&reader, bundle->spool, content, bundle->err) < 0 ||
        layer_add_tar(rootfs, bundle->spool, &reader, checks, bundle->err) < 0)
        return -1;
    return expanded ? digest_check(&digest, expanded, bundle->err) : 0;
}

static int merge(struct bundle *bundle, const struct candidate *image, struct rootfs *rootfs)
{
    size_t count = json_array_size(image->layers);

    if (count > LAYERS_MAX)
        return error_config(bundle->err, "it has more than the limit of %d layers", LAYERS_MAX);
    rootfs->has_whiteouts = true;
    for (size_t i = 0; i < count; i++) {
        if (add_layer(bundle, json_array_get(image->layers, i), count, rootfs) < 0)
            return error_prefix(bundle->err, "layer %zu", i + 1);
    }
    return configuration_add_volumes(image->configuration, rootfs, bundle->err);
}

int container_load(struct rootfs *files, struct spool *spool, const char *tag,
                   struct rootfs *rootfs, struct wire_buffer *settings, struct error *err)
{
    struct bundle bundle = {files, &files->top, spool, .err = err};
    __attribute__((cleanup(choice_free))) struct image_choice choice = {tag};
    int found = find_archive(&bundle, &choice);

    if (found <= 0)
        return found;
    if (choice_conclude(&choice, err) < 0 ||
        configuration_add_settings(choice.best.configuration, settings, err) < 0 ||
        merge(&bundle, &choice.best, rootfs) < 0)
        return -1;
    return 1;
}
