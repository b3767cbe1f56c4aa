#include "host/image/tool/named.h"

#include "host/common/json_values.h"
#include "host/common/public_error.h"
#include "host/image/image.h"
#include "host/image/tool/feeder.h"
#include "host/image/tool/skopeo.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <sys/random.h>

#define ROW "%-*s  %-6s  %7s  %-20s  %s\n"

void named_image_close(struct named_image *image)
{
    close_fd(&image->fd);
    json_decref(image->entry);
}

/* The shortest spelling that still means the same, whatever the user's aliases are. */
static const char *short_name(const char *name)
{
    const char *shorter[] = {skip_prefix(name, IMAGE_DEFAULT_HOST IMAGE_DEFAULT_FOLDER),
                             skip_prefix(name, IMAGE_DEFAULT_HOST)};
    char meant[IMAGE_NAME_BYTES];
    struct error unused;

    for (size_t i = 0; i < ARRAY_SIZE(shorter); i++) {
        if (shorter[i] && image_name_resolve(shorter[i], meant, &unused) == 0 &&
            strcmp(meant, name) == 0)
            return shorter[i];
    }
    return name;
}

/* NULL if the image is gone. */
static json_t *describe_entry(const struct image_store *store, const char *name, const char *id)
{
    bool is_commit = skip_prefix(id, STORE_COMMIT_PREFIX);
    char path[PATH_MAX];
    struct error unused;
    struct stat status;

    if (path_format(path, &unused, "%s/" STORE_IMAGES "/%s", store->directory, id) < 0 ||
        stat(path, &status) < 0)
        return NULL;
    return json_pack("{ss ss ss so? sI so so so?}", "name", short_name(name), "full_name", name,
                     "origin", is_commit ? "commit" : "pull", "digest",
                     is_commit ? NULL : json_sprintf(IMAGE_DIGEST_PREFIX "%s", id), "size_bytes",
                     (json_int_t)status.st_size, "stored", json_time(status.st_mtime), "last_used",
                     json_time(status.st_atime), "path", json_string(path));
}

/* No sweep can come between, since the store is still locked. */
static int publish(struct image_store *store, const char *name, const char *id,
                   struct named_image *image, struct error *err)
{
    if (path_format(image->path, err, "%s/" STORE_IMAGES "/%s", store->directory, id) < 0 ||
        store_set_tag(store, name, id, err) < 0)
        return -1;
    image->fd = open(image->path, O_RDONLY | O_CLOEXEC);
    if (image->fd < 0)
        return error_host(err, "cannot open %s: %m", image->path);
    futimens(image->fd, (struct timespec[]){{.tv_nsec = UTIME_NOW}, {.tv_nsec = UTIME_OMIT}});
    image->entry = describe_entry(store, name, id);
    return 0;
}

static bool has_sound_image(const struct image_store *store, const char *id)
{
    char path[PATH_MAX];
    struct error unused;
    struct image image;

    if (path_format(path, &unused, "%s/" STORE_IMAGES "/%s", store->directory, id) < 0 ||
        image_read(path, &image, &unused) != 1)
        return false;
    image_free(&image);
    return true;
}

static int unpack_pulled(struct image_store *store, const struct named_request *request,
                         const char *id, struct error *err)
{
    static const char mismatch[] = "does not match its digest " IMAGE_DIGEST_PREFIX;
    AUTO_FEEDER struct feeder feeder = FEEDER_NONE;
    AUTO_UNPACKER struct unpacker unpacker = UNPACKER_NONE;

    if (feeder_open(&feeder, store, id, err) == 0 &&
        unpacker_open(&unpacker, feeder.fd, "the download", NULL, request->is_strict,
                      request->progress, err) == 0 &&
        store_add_image(store, &unpacker, id, err) == 0)
        return 0;

    /* Skopeo trusts a blob that is there, so one that has decayed would spoil every later pull. */
    const char *found = strstr(err->message, mismatch);
    if (found && image_has_digits(found + strlen(mismatch)))
        store_remove_blob(store, found + strlen(mismatch));
    return -1;
}

static int pull_name(const struct named_request *request, const char *name, bool if_missing,
                     struct named_image *image, struct error *err)
{
    AUTO_STORE struct image_store store = STORE_CLOSED;
    char old_id[STORE_ID_BYTES] = "", id[STORE_ID_BYTES];

    if (request->progress->is_enabled)
        fprintf(stderr, "thimble: pulling %s\n", name);
    if (store_open(&store, err) < 0 || store_begin_adding(&store, name, err) < 0 ||
        (if_missing && image_name_open(name, &image->fd, image->path, err) < 0))
        return -1;
    if (image->fd >= 0)
        return 0;
    if (store_read_tag(&store, name, old_id) && skip_prefix(old_id, STORE_COMMIT_PREFIX))
        return error_config(err, "that would replace the image that `thimble commit` made under "
                                 "this name; remove it first with `thimble image rm`");
    if (skopeo_fetch(&store, name, request->progress, id, err) < 0 ||
        (!has_sound_image(&store, id) && unpack_pulled(&store, request, id, err) < 0) ||
        publish(&store, name, id, image, err) < 0)
        return -1;
    json_object_set_new(image->entry, "status",
                        json_string(strcmp(id, old_id) == 0 ? "unchanged" : "new"));
    return 0;
}

int named_pull(const struct named_request *request, bool if_missing, struct named_image *image,
               struct error *err)
{
    char name[IMAGE_NAME_BYTES];

    if (image_name_resolve(request->reference, name, err) < 0)
        return -1;
    if (pull_name(request, name, if_missing, image, err) < 0)
        return error_prefix(err, "cannot pull %s", request->reference);
    return 0;
}

static int unpack_root(struct image_store *store, const struct named_request *request, int tar_fd,
                       int base_fd, const char *id, struct error *err)
{
    AUTO_UNPACKER struct unpacker unpacker = UNPACKER_NONE;
    __attribute__((cleanup(image_free))) struct image base = {0};

    int found = image_read_open(base_fd, "of the guest", &base, err);
    if (found <= 0)
        return found < 0 ? -1 : error_host(err, "the guest's own image has been overwritten");
    if (unpacker_open_root(&unpacker, tar_fd, &base, request->is_strict, request->progress, err) <
        0)
        return -1;
    return store_add_image(store, &unpacker, id, err);
}

int named_commit(const struct named_request *request, int tar_fd, int base_fd,
                 struct named_image *image, struct error *err)
{
    AUTO_STORE struct image_store store = STORE_CLOSED;
    char name[IMAGE_NAME_BYTES], id[STORE_ID_BYTES];
    uint64_t number;

    if (getrandom(&number, sizeof(number), 0) != sizeof(number))
        return error_host(err, "cannot get random bytes: %m");
    snprintf(id, sizeof(id), STORE_COMMIT_PREFIX "%016" PRIx64, number);
    if (image_name_resolve(request->reference, name, err) < 0)
        return -1;
    if (store_open(&store, err) < 0 || store_begin_adding(&store, name, err) < 0 ||
        unpack_root(&store, request, tar_fd, base_fd, id, err) < 0 ||
        publish(&store, name, id, image, err) < 0)
        return error_prefix(err, "cannot make the image %s", request->reference);
    return 0;
}

int named_remove(char **references, struct prune_totals *totals, struct error *err)
{
    AUTO_STORE struct image_store store = STORE_CLOSED;
    char name[IMAGE_NAME_BYTES], id[STORE_ID_BYTES];

    *totals = (struct prune_totals){0};
    if (store_open(&store, err) < 0)
        return -1;
    for (char **reference = references; *reference; reference++) {
        if (image_name_resolve(*reference, name, err) < 0)
            return -1;
        if (!store_read_tag(&store, name, id))
            return error_coded(err, THIMBLE_ERROR_NOT_FOUND,
                               "there is no image %s; `thimble image ls` lists them", *reference);
    }
    for (char **reference = references; *reference; reference++) {
        if (image_name_resolve(*reference, name, err) < 0 ||
            store_remove_tag(&store, name, err) < 0)
            return -1;
    }
    store_sweep(&store, false, totals);
    return 0;
}

static const char *text_of(const json_t *entry, const char *key)
{
    return json_string_value(json_object_get(entry, key)) ?: "-";
}

json_t *named_list(struct error *err)
{
    AUTO_STORE struct image_store store = STORE_CLOSED;
    json_auto_t *tags = store_open(&store, err) < 0 ? NULL : store_list_tags(&store, err);
    json_t *entries = tags ? json_array() : NULL, *id;
    const char *name;

    json_object_foreach(tags, name, id)
    {
        json_t *entry = describe_entry(&store, name, json_string_value(id));
        size_t low = 0, high = json_array_size(entries);

        while (low < high) {
            size_t middle = (low + high) / 2;

            if (strcmp(text_of(json_array_get(entries, middle), "name"), text_of(entry, "name")) <
                0)
                low = middle + 1;
            else
                high = middle;
        }
        json_array_insert_new(entries, low, entry);
    }
    if (tags && !entries)
        error_memory(err);
    return entries;
}

void named_print_table(const json_t *entries, bool only_names)
{
    size_t width = strlen("NAME"), index;
    const json_t *entry;
    char size[24];

    json_array_foreach(entries, index, entry)
    {
        width = max_u64(width, strlen(text_of(entry, "name")));
        if (only_names)
            puts(text_of(entry, "name"));
    }
    if (only_names)
        return;
    printf(ROW, (int)width, "NAME", "ORIGIN", "SIZE", "LAST USED", "DIGEST");
    json_array_foreach(entries, index, entry)
    {
        uint64_t size_bytes = (uint64_t)json_integer_value(json_object_get(entry, "size_bytes"));

        snprintf(size, sizeof(size), "%" PRIu64 "M", align_up(size_bytes, MIB) / MIB);
        printf(ROW, (int)width, text_of(entry, "name"), text_of(entry, "origin"), size,
               text_of(entry, "last_used"), text_of(entry, "digest"));
    }
}
