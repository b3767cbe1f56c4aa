/* What `docker save` writes, as version 1.3 of the Docker Image Specification has it. */
#include "host/image/tool/digest.h"
#include "host/image/tool/formats.h"

#include <stdio.h>
#include <string.h>

#define HEX_LENGTH (2 * SHA256_DIGEST_SIZE)

bool starts_with_digest(const char *text)
{
    return strspn(text, "0123456789abcdef") == (size_t)HEX_LENGTH;
}

/* Its name is its digest: "HEX.json", "sha256:HEX" or "blobs/sha256/HEX". */
static json_t *load_configuration(struct bundle *bundle, const char *path)
{
    char expected[sizeof("sha256:") + DIGEST_HEX_BYTES] = "";

    for (const char *name = path; name; name = strpbrk(name, "/:")) {
        name += strspn(name, "/:");
        if (starts_with_digest(name))
            snprintf(expected, sizeof(expected), "sha256:%.*s", HEX_LENGTH, name);
    }
    return bundle_load(bundle, path, *expected ? expected : NULL);
}

/* Returns false for an image that is for another platform. */
static bool take_rank(struct image_choice *choice, struct candidate *image)
{
    image->rank = platform_rank(image->configuration);
    if (image->rank == RANK_FOREIGN)
        choice_pass_platform(choice, image->configuration);
    return image->rank != RANK_FOREIGN;
}

static int offer_image(struct bundle *bundle, struct image_choice *choice, const json_t *entry)
{
    const json_t *names = json_object_get(entry, "RepoTags");
    const json_t *paths = json_object_get(entry, "Layers");
    AUTO_CANDIDATE struct candidate image = {.layers = json_array()};

    if (choice_match(choice, names) == TAG_DIFFERS)
        return 0;
    image.configuration = load_configuration(bundle, text_at(entry, "Config"));
    if (!image.configuration)
        return -1;
    if (!take_rank(choice, &image))
        return 0;
    const json_t *digests =
        json_object_get(json_object_get(image.configuration, "rootfs"), "diff_ids");
    if (json_array_size(digests) != json_array_size(paths))
        return error_config(bundle->err, "it has %zu layers and digests for %zu",
                            json_array_size(paths), json_array_size(digests));
    for (size_t i = 0; i < json_array_size(paths); i++) {
        json_t *layer = json_pack("{s:O, s:s}", "path", json_array_get(paths, i), "expanded",
                                  json_string_value(json_array_get(digests, i)) ?: "");

        if (json_array_append_new(image.layers, layer) < 0)
            return error_host(bundle->err, "out of memory");
    }
    choice_offer(choice, &image, names);
    return 0;
}

int format_read_docker(struct bundle *bundle, struct image_choice *choice, const json_t *manifest)
{
    for (size_t i = 0; i < json_array_size(manifest); i++) {
        if (offer_image(bundle, choice, json_array_get(manifest, i)) < 0)
            return -1;
    }
    return 0;
}

struct layer_path {
    char text[HEX_LENGTH + sizeof("/layer.tar")];
};

static struct layer_path layer_path(const char *id, const char *file)
{
    struct layer_path path;

    snprintf(path.text, sizeof(path.text), "%.*s/%s", HEX_LENGTH, id, file);
    return path;
}

bool format_is_legacy_layer(struct bundle *bundle, const char *name)
{
    return starts_with_digest(name) && bundle_has(bundle, layer_path(name, "json").text);
}

/* The top layer's document is the image's configuration. Nothing has a digest. */
static int offer_chain(struct bundle *bundle, struct image_choice *choice, const char *id,
                       const json_t *names)
{
    AUTO_CANDIDATE struct candidate image = {.layers = json_array()};
    json_auto_t *document = NULL;

    if (choice_match(choice, names) == TAG_DIFFERS)
        return 0;
    for (; id && *id; id = text_at(document, "parent")) {
        json_t *next = bundle_load(bundle, layer_path(id, "json").text, NULL);
        json_t *layer = json_pack("{s:s}", "path", layer_path(id, "layer.tar").text);

        json_decref(document);
        document = next;
        if (json_array_insert_new(image.layers, 0, layer) < 0 || !document)
            return document ? error_host(bundle->err, "out of memory") : -1;
        if (json_array_size(image.layers) > LAYERS_MAX)
            return error_config(bundle->err, "its layers form a loop, or are more than %d",
                                LAYERS_MAX);
        image.configuration = image.configuration ?: json_incref(document);
    }
    if (take_rank(choice, &image))
        choice_offer(choice, &image, names);
    return 0;
}

/* {"NAME": {"TAG": "ID of the top layer"}} */
static int offer_tagged(struct bundle *bundle, struct image_choice *choice)
{
    json_auto_t *repositories = bundle_load(bundle, REPOSITORIES_FILE, NULL);
    const char *name, *tag;
    json_t *tags, *id;

    json_object_foreach(repositories, name, tags)
    {
        json_object_foreach(tags, tag, id)
        {
            json_auto_t *names = json_pack("[s++]", name, ":", tag);

            if (offer_chain(bundle, choice, json_string_value(id), names) < 0)
                return -1;
        }
    }
    return repositories ? 0 : -1;
}

struct family {
    struct bundle *bundle;
    struct image_choice *choice;
    json_t *parents; /* Its keys are their IDs. */
};

static int note_parent(struct node *node, void *context)
{
    struct family *family = context;

    if (!format_is_legacy_layer(family->bundle, node->name))
        return 0;
    json_auto_t *document = bundle_load(family->bundle, layer_path(node->name, "json").text, NULL);
    if (!document)
        return -1;
    if (json_object_set(family->parents, text_at(document, "parent") ?: "", json_true()) < 0)
        return error_host(family->bundle->err, "out of memory");
    return 0;
}

static int offer_childless(struct node *node, void *context)
{
    struct family *family = context;

    if (!format_is_legacy_layer(family->bundle, node->name) ||
        json_object_get(family->parents, node->name))
        return 0;
    return offer_chain(family->bundle, family->choice, node->name, NULL);
}

int format_read_legacy(struct bundle *bundle, struct image_choice *choice)
{
    if (bundle_has(bundle, REPOSITORIES_FILE))
        return offer_tagged(bundle, choice);

    /* An image that was saved by its ID has no tag. */
    json_auto_t *parents = json_object();
    struct family family = {bundle, choice, parents};
    if (node_list(bundle->base, note_parent, &family) < 0)
        return -1;
    return node_list(bundle->base, offer_childless, &family);
}
