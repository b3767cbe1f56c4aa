#include "client/image/tool/container.h"

#include "base/json_text.h"
#include "client/image/tool/layer.h"

#include <jansson.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <sys/utsname.h>

#define JSON_MAX_BYTES  (8 * MIB)
#define LAYERS_MAX      512
#define INDEX_DEPTH_MAX 4
#define DOCKER_MANIFEST "manifest.json"
#define OCI_INDEX       "index.json"

struct container {
    struct rootfs *files;
    struct spool *spool;
    const char *tag;
    struct rootfs *rootfs;
    struct wire_buffer *settings;
    struct error *err;
};

static const char *text_at(const json_t *object, const char *key)
{
    return json_string_value(json_object_get(object, key));
}

static bool same_text(const char *a, const char *b)
{
    return a && b && strcmp(a, b) == 0;
}

/* Some tools write "app:1" in full, as "docker.io/library/app:1". */
static bool tag_matches(const char *written, const char *wanted)
{
    for (; written; written = strchr(written, '/')) {
        written += *written == '/';
        if (same_text(written, wanted))
            return true;
    }
    return false;
}

static const char *host_architecture(void)
{
    static struct utsname host;

    uname(&host);
    if (same_text(host.machine, "x86_64"))
        return "amd64";
    return same_text(host.machine, "aarch64") ? "arm64" : host.machine;
}

/* What does not state its platform is taken to fit. */
static bool fits_host(const json_t *platform)
{
    const char *system = text_at(platform, "os");
    const char *architecture = text_at(platform, "architecture");

    return (!system || !*system || same_text(system, "linux")) &&
           (!architecture || !*architecture || same_text(architecture, host_architecture()));
}

static const struct content *find_file(struct container *container, const char *path)
{
    const struct content *content = path ? rootfs_find_file(container->files, path) : NULL;

    if (!content)
        error_set(container->err, ERROR_CONFIG, "it lacks %.300s", path ? path : "a file's name");
    return content;
}

/* Checks `content` against `expected` unless that is NULL, and copies it unless `copy` is. */
static int read_checked(struct container *container, const struct content *content,
                        const char *expected, char *copy)
{
    AUTO_READER struct reader reader = {.fd = -1};
    struct digest digest;
    ssize_t got;

    digest_start(&digest);
    if ((expected && digest_start_for(&digest, expected, container->err) < 0) ||
        reader_open(&reader, container->spool, content, container->err) < 0)
        return -1;
    while ((got = reader_next(&reader, container->err)) > 0) {
        digest_add(&digest, reader.chunk, (size_t)got);
        if (copy)
            copy = mempcpy(copy, reader.chunk, (size_t)got);
    }
    if (got < 0)
        return -1;
    return expected ? digest_check(&digest, expected, container->err) : 0;
}

static json_t *parse_json(struct container *container, const struct content *content,
                          const char *expected)
{
    json_error_t problem;

    if (content->size_bytes > JSON_MAX_BYTES) {
        error_set(container->err, ERROR_CONFIG, "it is over the limit of %u MiB",
                  (unsigned)(JSON_MAX_BYTES / MIB));
        return NULL;
    }
    AUTO_FREE char *text = calloc(1, content->size_bytes + 1);
    if (!text) {
        error_set(container->err, ERROR_HOST, "%m");
        return NULL;
    }
    const char *start = text;
    size_t length = content->size_bytes;
    if (read_checked(container, content, expected, text) < 0 ||
        json_text_prepare(&start, &length, container->err) < 0)
        return NULL;
    json_t *value = json_loadb(start, length, 0, &problem);
    if (!value)
        error_set(container->err, ERROR_CONFIG, "line %d: %s", problem.line, problem.text);
    return value;
}

static json_t *load_json(struct container *container, const char *path, const char *expected)
{
    const struct content *content = find_file(container, path);
    json_t *value = content ? parse_json(container, content, expected) : NULL;

    if (content && !value)
        error_prefix(container->err, "%.300s", path);
    return value;
}

static void add_list(struct wire_buffer *settings, const char *key, const json_t *list)
{
    wire_add_text(settings, key, json_string_value(list));
    for (size_t i = 0; i < json_array_size(list); i++)
        wire_add_text(settings, key, json_string_value(json_array_get(list, i)));
}

static int take_settings(struct container *container, const json_t *configuration)
{
    const json_t *run = json_object_get(configuration, "config");
    const char *user = text_at(run, "User");
    const char *workdir = text_at(run, "WorkingDir");

    if (!fits_host(configuration))
        return error_config(container->err, "it is for %.40s/%.40s, and this host needs linux/%s",
                            text_at(configuration, "os") ?: "linux",
                            text_at(configuration, "architecture") ?: "any", host_architecture());
    add_list(container->settings, "env", json_object_get(run, "Env"));
    add_list(container->settings, "entrypoint", json_object_get(run, "Entrypoint"));
    add_list(container->settings, "cmd", json_object_get(run, "Cmd"));
    wire_add_text(container->settings, "user", user && *user ? user : NULL);
    wire_add_text(container->settings, "workdir", workdir && *workdir ? workdir : NULL);
    return 0;
}

/* `stored` is the digest of the file, and `expanded` that of the tar in it. One is not NULL. */
static int add_layer(struct container *container, const char *path, const char *stored,
                     const char *expanded, size_t count)
{
    const struct content *content = find_file(container, path);
    struct progress *progress = container->spool->progress;
    unsigned number = container->rootfs->layer + 1;
    struct error *err = container->err;
    struct digest digest;

    if (!content)
        return -1;
    if (count > LAYERS_MAX)
        return error_config(err, "it has more than the limit of %d layers", LAYERS_MAX);
    progress_begin(progress, content->size_bytes, "checking layer %u of %zu", number, count);
    if ((stored ? read_checked(container, content, stored, NULL)
                : digest_start_for(&digest, expanded, err)) < 0)
        return error_prefix(err, "layer %u", number);
    progress_begin(progress, content->size_bytes, "reading layer %u of %zu", number, count);
    if (layer_add_tar(container->rootfs, container->spool, content, stored ? NULL : &digest, err) <
            0 ||
        (!stored && digest_check(&digest, expanded, err) < 0))
        return error_prefix(err, "layer %u", number);
    return 0;
}

static int refuse_choice(struct container *container, bool is_ambiguous)
{
    if (is_ambiguous)
        return error_config(container->err, "it holds several images: choose one with "
                                            "`thimble image import --tag TAG`");
    if (container->tag)
        return error_config(container->err, "it has no image tagged %s for linux/%s",
                            container->tag, host_architecture());
    return error_config(container->err, "it has no image for linux/%s", host_architecture());
}

/* Where a layout keeps what `descriptor` names. Returns its digest, or NULL. */
static const char *blob_path(struct container *container, const json_t *descriptor,
                             char path[PATH_MAX])
{
    const char *expected = text_at(descriptor, "digest");
    struct digest unused;

    if (digest_start_for(&unused, expected, container->err) < 0)
        return NULL;
    snprintf(path, PATH_MAX, "blobs/%s", expected);
    *strchr(path, ':') = '/';
    return expected;
}

static json_t *load_blob(struct container *container, const json_t *descriptor)
{
    char path[PATH_MAX];
    const char *expected = blob_path(container, descriptor, path);

    return expected ? load_json(container, path, expected) : NULL;
}

/* Tags are on the top index. Below it, the first that fits wins, as for a registry's clients. */
static json_t *follow_index(struct container *container, const json_t *index, bool is_top)
{
    const json_t *manifests = json_object_get(index, "manifests");
    const json_t *chosen = NULL;

    for (size_t i = 0; i < json_array_size(manifests); i++) {
        const json_t *candidate = json_array_get(manifests, i);
        const char *tag =
            text_at(json_object_get(candidate, "annotations"), "org.opencontainers.image.ref.name");

        if (!fits_host(json_object_get(candidate, "platform")) ||
            (is_top && container->tag && !tag_matches(tag, container->tag)))
            continue;
        if (is_top && chosen &&
            !same_text(text_at(chosen, "digest"), text_at(candidate, "digest"))) {
            refuse_choice(container, true);
            return NULL;
        }
        chosen = chosen ? chosen : candidate;
    }
    if (!chosen)
        refuse_choice(container, false);
    return chosen ? load_blob(container, chosen) : NULL;
}

static int load_oci(struct container *container)
{
    json_auto_t *manifest = load_json(container, OCI_INDEX, NULL);
    char path[PATH_MAX];

    for (unsigned depth = 0; manifest && !json_object_get(manifest, "config"); depth++) {
        json_auto_t *index = manifest;

        manifest = NULL;
        if (depth == INDEX_DEPTH_MAX)
            return error_config(container->err, "its indexes nest too deeply");
        manifest = follow_index(container, index, depth == 0);
    }
    if (!manifest)
        return -1;
    json_auto_t *configuration = load_blob(container, json_object_get(manifest, "config"));
    if (!configuration || take_settings(container, configuration) < 0)
        return -1;

    const json_t *layers = json_object_get(manifest, "layers");
    for (size_t i = 0; i < json_array_size(layers); i++) {
        const char *expected = blob_path(container, json_array_get(layers, i), path);

        if (!expected || add_layer(container, path, expected, NULL, json_array_size(layers)) < 0)
            return -1;
    }
    return 0;
}

static const json_t *choose_docker_image(struct container *container, const json_t *images)
{
    const json_t *chosen = NULL;

    for (size_t i = 0; i < json_array_size(images); i++) {
        const json_t *candidate = json_array_get(images, i);
        const json_t *tags = json_object_get(candidate, "RepoTags");
        bool is_wanted = !container->tag;

        for (size_t j = 0; j < json_array_size(tags); j++)
            is_wanted |= tag_matches(json_string_value(json_array_get(tags, j)), container->tag);
        if (is_wanted && chosen) {
            refuse_choice(container, true);
            return NULL;
        }
        chosen = is_wanted ? candidate : chosen;
    }
    if (!chosen)
        refuse_choice(container, false);
    return chosen;
}

/* Its name is its digest: "HEX.json", "sha256:HEX" or "blobs/sha256/HEX". */
static json_t *load_docker_configuration(struct container *container, const char *path)
{
    char expected[sizeof("sha256:") + DIGEST_HEX_BYTES] = "";
    const int hex_length = 2 * SHA256_DIGEST_SIZE;

    for (const char *name = path; name; name = strpbrk(name, "/:")) {
        name += strspn(name, "/:");
        if (strspn(name, "0123456789abcdef") == (size_t)hex_length)
            snprintf(expected, sizeof(expected), "sha256:%.*s", hex_length, name);
    }
    return load_json(container, path, *expected ? expected : NULL);
}

static int load_docker(struct container *container)
{
    json_auto_t *images = load_json(container, DOCKER_MANIFEST, NULL);
    const json_t *image = images ? choose_docker_image(container, images) : NULL;

    if (!image)
        return -1;
    json_auto_t *configuration = load_docker_configuration(container, text_at(image, "Config"));
    if (!configuration || take_settings(container, configuration) < 0)
        return -1;

    const json_t *layers = json_object_get(image, "Layers");
    const json_t *digests = json_object_get(json_object_get(configuration, "rootfs"), "diff_ids");
    size_t count = json_array_size(layers);
    if (json_array_size(digests) != count)
        return error_config(container->err, "it has %zu layers and digests for %zu", count,
                            json_array_size(digests));
    for (size_t i = 0; i < count; i++) {
        if (add_layer(container, json_string_value(json_array_get(layers, i)), NULL,
                      json_string_value(json_array_get(digests, i)), count) < 0)
            return -1;
    }
    return 0;
}

/* A root may have a manifest.json of its own, of another shape. */
static bool is_docker_archive(struct container *container)
{
    json_auto_t *images = load_json(container, DOCKER_MANIFEST, NULL);

    return json_object_get(json_array_get(images, 0), "Config") != NULL;
}

int container_load(struct rootfs *files, struct spool *spool, const char *tag,
                   struct rootfs *rootfs, struct wire_buffer *settings, struct error *err)
{
    struct container container = {files, spool, tag, rootfs, settings, err};

    rootfs->has_whiteouts = true;
    /* Docker writes both kinds of manifest, and only its own is sure to name what it saved. */
    if (is_docker_archive(&container))
        return load_docker(&container) < 0 ? -1 : 1;
    if (rootfs_find_file(files, "oci-layout"))
        return load_oci(&container) < 0 ? -1 : 1;
    return 0;
}
