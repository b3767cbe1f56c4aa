#include "host/keeper/manifest.h"

#include <jansson.h>
#include <string.h>

#define MANIFEST_FORMAT 1

static const char *const link_names[] = {
    [LINK_NONE] = "none", [LINK_USER] = "user", [LINK_TAP] = "tap", NULL};
static const char *const role_names[] = {
    [DISK_ROOT] = "root", [DISK_DATA] = "data", [DISK_SCRATCH] = "scratch", NULL};

char *manifest_format(const struct manifest *manifest)
{
    json_t *disks = json_array();

    for (size_t i = 0; i < manifest->disks.count; i++) {
        const struct guest_disk *disk = &manifest->disks.items[i];

        json_array_append_new(disks, json_pack("{ss sb sI}", "role", role_names[disk->role],
                                               "read_only", disk->read_only, "size_bytes",
                                               (json_int_t)disk->size_bytes));
    }

    bool whole = json_array_size(disks) == manifest->disks.count;
    json_t *root = json_pack(
        "{si ss sb sI sI ss so}", "format", MANIFEST_FORMAT, "release", THIMBLE_VERSION, "diff",
        manifest->diff, "cpus", (json_int_t)manifest->cpus, "memory_bytes",
        (json_int_t)manifest->memory_bytes, "link", link_names[manifest->link], "disks", disks);
    char *text = whole ? json_dumps(root, JSON_INDENT(2)) : NULL;
    json_decref(root);
    return text;
}

static int index_of(const char *name, const char *const *names)
{
    for (int i = 0; names[i]; i++) {
        if (strcmp(name, names[i]) == 0)
            return i;
    }
    return -1;
}

static int damaged(struct error *err, const char *detail)
{
    return error_config(err, MANIFEST_NAME " is damaged (%s); take the snapshot again", detail);
}

static int parse_disks(json_t *array, struct disks *disks, struct error *err)
{
    size_t count = json_array_size(array);
    size_t data_count = 0;

    if (count == 0 || count > DISKS_MAX)
        return damaged(err, "the number of disks");
    for (size_t i = 0; i < count; i++) {
        json_error_t problem;
        const char *name;
        json_int_t size_bytes;
        int read_only;

        if (json_unpack_ex(json_array_get(array, i), &problem, 0, "{ss sb sI}", "role", &name,
                           "read_only", &read_only, "size_bytes", &size_bytes) < 0)
            return damaged(err, problem.text);

        int role = index_of(name, role_names);
        data_count += role == DISK_DATA;
        if (role < 0 || size_bytes < 0 || (role == DISK_ROOT) != (i == 0) ||
            (role == DISK_SCRATCH && i + 1 < count) || data_count > SETTINGS_DISKS_MAX)
            return damaged(err, "a disk's role or size");
        disks->items[i] = (struct guest_disk){.fd = -1,
                                              .role = (enum disk_role)role,
                                              .read_only = read_only,
                                              .size_bytes = (uint64_t)size_bytes};
    }
    disks->count = count;
    return 0;
}

static int parse_root(json_t *root, struct manifest *manifest, struct error *err)
{
    json_int_t format = json_integer_value(json_object_get(root, "format"));
    json_int_t cpus, memory_bytes;
    json_error_t problem;
    const char *link;
    json_t *disks;
    int diff;

    if (format > MANIFEST_FORMAT)
        return error_config(err,
                            "it has format %" JSON_INTEGER_FORMAT ", and this release reads up "
                            "to %d; use a later Thimble",
                            format, MANIFEST_FORMAT);
    if (json_unpack_ex(root, &problem, 0, "{sb sI sI ss so}", "diff", &diff, "cpus", &cpus,
                       "memory_bytes", &memory_bytes, "link", &link, "disks", &disks) < 0)
        return damaged(err, problem.text);
    if (format < 1 || cpus < 1 || memory_bytes < 1 || index_of(link, link_names) < 0)
        return damaged(err, "its format, CPUs, memory or link");

    manifest->diff = diff;
    manifest->cpus = (uint64_t)cpus;
    manifest->memory_bytes = (uint64_t)memory_bytes;
    manifest->link = (enum link_kind)index_of(link, link_names);
    return parse_disks(disks, &manifest->disks, err);
}

int manifest_parse(const char *text, size_t length, struct manifest *manifest, struct error *err)
{
    json_error_t problem;
    json_t *root = json_loadb(text, length, JSON_REJECT_DUPLICATES, &problem);

    if (!root)
        return damaged(err, problem.text);
    int result = parse_root(root, manifest, err);
    json_decref(root);
    return result;
}
