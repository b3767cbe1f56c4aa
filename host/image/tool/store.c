#include "host/image/tool/store.h"

#include "base/directory.h"
#include "base/io.h"
#include "host/common/file_helpers.h"
#include "host/common/public_error.h"
#include "host/image/image.h"
#include "host/image/tool/draft.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>

#define STORE_WORK  "work"
#define TAG_TARGET  "../" STORE_IMAGES "/"
#define BLOCK_BYTES 512
/* Skopeo takes no larger one. */
#define MANIFEST_MAX_BYTES (4 * MIB)

struct store_path {
    char text[sizeof(STORE_DIGESTS "/") + IMAGE_NAME_BYTES];
};

static struct store_path path_in(const char *folder, const char *name)
{
    struct store_path path;
    char file[IMAGE_NAME_BYTES];

    image_name_swap_slashes(name, file);
    snprintf(path.text, sizeof(path.text), "%s/%s", folder, file);
    return path;
}

int store_explain_failure(const struct image_store *store, struct error *err)
{
    if (!strcasestr(err->message, "no space left on device") &&
        !strcasestr(err->message, "disk quota exceeded"))
        return -1;
    return error_host(err,
                      "the disk that holds %.400s is full; make room, as with `thimble image prune`"
                      ", or set %s to a larger place",
                      store->directory,
                      getenv("THIMBLE_STATE_DIR") ? "THIMBLE_STATE_DIR" : "XDG_CACHE_HOME");
}

static int cannot_write(const struct image_store *store, struct error *err)
{
    error_set(err, ERROR_HOST, "cannot write in %.700s: %m", store->directory);
    return store_explain_failure(store, err);
}

static int find_directory(char path[PATH_MAX], struct error *err)
{
    char cache[PATH_MAX], absolute[PATH_MAX];

    if (image_cache_directory(cache, err) < 0 || path_absolute(cache, NULL, absolute, err) < 0)
        return -1;
    return path_format(path, err, "%s/" STORE_FOLDER, absolute);
}

int store_open(struct image_store *store, struct error *err)
{
    static const char *const folders[] = {STORE_TAGS, STORE_IMAGES, STORE_BLOBS, STORE_DIGESTS,
                                          STORE_WORK};

    *store = STORE_CLOSED;
    if (find_directory(store->directory, err) < 0)
        return -1;
    if (make_directories(store->directory, S_IRWXU, OWNER_UNCHANGED) < 0 ||
        (store->fd = open(store->directory, O_RDONLY | O_DIRECTORY | O_CLOEXEC)) < 0)
        return cannot_write(store, err);
    for (size_t i = 0; i < ARRAY_SIZE(folders); i++) {
        if (mkdirat(store->fd, folders[i], S_IRWXU) < 0 && errno != EEXIST)
            return cannot_write(store, err);
    }
    store->lock_fd = openat(store->fd, "lock", O_RDWR | O_CREAT | O_CLOEXEC, S_IRUSR | S_IWUSR);
    return store->lock_fd < 0 ? cannot_write(store, err) : 0;
}

/* With a length of 0, it applies to all from `start` on. */
static int set_lock(const struct image_store *store, int command, short type, off_t start,
                    off_t length)
{
    struct flock range = {.l_type = type, .l_start = start, .l_len = length};

    return TEMP_FAILURE_RETRY(fcntl(store->lock_fd, command, &range));
}

void store_close(struct image_store *store)
{
    if (store->work[0]) {
        remove_tree(store->fd, store->work);
        set_lock(store, F_OFD_SETLK, F_UNLCK, 0, 0);
        store_sweep(store, false, &(struct prune_totals){0});
    }
    close_fd(&store->lock_fd);
    close_fd(&store->fd);
    store->work[0] = '\0';
}

static int lock_name(const struct image_store *store, int command, short type, const char *name)
{
    char hex[DIGEST_HEX_BYTES];
    struct digest digest;

    digest_start(&digest);
    digest_add(&digest, name, strlen(name));
    digest_finish(&digest, hex);
    hex[2 * sizeof(uint32_t)] = '\0';
    return set_lock(store, command, type, 1 + strtol(hex, NULL, 16), 1);
}

int store_begin_adding(struct image_store *store, const char *name, struct error *err)
{
    char work[PATH_MAX];

    if (set_lock(store, F_OFD_SETLKW, F_RDLCK, 0, 1) < 0 ||
        lock_name(store, F_OFD_SETLKW, F_WRLCK, name) < 0)
        return error_host(err, "cannot lock %.700s: %m; keep the cache on a local disk",
                          store->directory);
    if (path_format(work, err, "%s/" STORE_WORK "/XXXXXX", store->directory) < 0)
        return -1;
    if (!mkdtemp(work))
        return cannot_write(store, err);
    memcpy(store->work, work + strlen(store->directory) + 1, sizeof(store->work));
    return 0;
}

int store_add_image(struct image_store *store, struct unpacker *unpacker, const char *id,
                    struct error *err)
{
    char path[PATH_MAX];

    if (path_format(path, err, "%s/" STORE_IMAGES "/%s", store->directory, id) < 0)
        return -1;
    AUTO_CLOSE int draft = draft_create(path, err);
    if (draft < 0 || unpacker_convert(unpacker, draft, path, err) < 0 ||
        draft_publish(draft, path, IMAGE_CACHED_MODE, true, err) < 0)
        return store_explain_failure(store, err);
    return 0;
}

int store_set_tag(struct image_store *store, const char *name, const char *id, struct error *err)
{
    struct store_path draft = path_in(store->work, "tag");
    char target[sizeof(TAG_TARGET) + STORE_ID_BYTES];

    snprintf(target, sizeof(target), TAG_TARGET "%s", id);
    if (symlinkat(target, store->fd, draft.text) < 0 ||
        renameat(store->fd, draft.text, store->fd, path_in(STORE_TAGS, name).text) < 0)
        return cannot_write(store, err);
    return 0;
}

bool store_read_tag(const struct image_store *store, const char *name, char id[STORE_ID_BYTES])
{
    char target[sizeof(TAG_TARGET) - 1 + STORE_ID_BYTES] = "";

    if (readlinkat(store->fd, path_in(STORE_TAGS, name).text, target, sizeof(target) - 1) < 0 ||
        !skip_prefix(target, TAG_TARGET))
        return false;
    memcpy(id, target + strlen(TAG_TARGET), STORE_ID_BYTES);
    return true;
}

int store_remove_tag(struct image_store *store, const char *name, struct error *err)
{
    if (unlinkat(store->fd, path_in(STORE_TAGS, name).text, 0) < 0 && errno != ENOENT)
        return cannot_write(store, err);
    return 0;
}

/* A manifest is a stranger's JSON, which only the unpacker parses. To search it is enough here. */
void store_find_blobs(const struct image_store *store, const char *id, json_t *digests)
{
    AUTO_CLOSE int fd = openat(store->fd, path_in(STORE_DIGESTS, id).text, O_RDONLY | O_CLOEXEC);
    AUTO_FREE char *text = fd < 0 ? NULL : malloc(MANIFEST_MAX_BYTES + 1);
    ssize_t length = text ? read_full(fd, text, MANIFEST_MAX_BYTES) : -1;
    char hex[STORE_ID_BYTES] = "";

    if (length < 0)
        return;
    text[length] = '\0';
    json_object_set_new(digests, id, json_true());
    for (const char *next = text; (next = strstr(next, IMAGE_DIGEST_PREFIX));) {
        next += strlen(IMAGE_DIGEST_PREFIX);
        if (image_has_digits(next))
            json_object_set_new(digests, memcpy(hex, next, IMAGE_DIGEST_DIGITS), json_true());
    }
}

void store_remove_blob(struct image_store *store, const char *digits)
{
    char hex[STORE_ID_BYTES] = "";

    unlinkat(store->fd, path_in(STORE_DIGESTS, memcpy(hex, digits, IMAGE_DIGEST_DIGITS)).text, 0);
}

/* An object with a key for each file of a folder, or NULL. */
static json_t *list_folder(const struct image_store *store, const char *folder)
{
    AUTO_CLOSE int fd = open_directory(store->fd, folder);
    DIR *listing = fd < 0 ? NULL : list_directory(fd);

    if (!listing)
        return NULL;

    json_t *names = json_object();
    for (const char *name; (name = next_entry(listing));)
        json_object_set_new(names, name, json_true());
    closedir(listing);
    return names;
}

json_t *store_list_tags(const struct image_store *store, struct error *err)
{
    json_auto_t *files = list_folder(store, STORE_TAGS);
    char name[IMAGE_NAME_BYTES], id[STORE_ID_BYTES];
    json_t *tags = files ? json_object() : NULL, *unused;
    const char *file;

    if (!tags) {
        error_set(err, ERROR_HOST, "cannot read %.700s: %m", store->directory);
        return NULL;
    }
    json_object_foreach(files, file, unused)
    {
        image_name_swap_slashes(file, name);
        if (store_read_tag(store, name, id) &&
            json_object_set_new(tags, name, json_string(id)) < 0) {
            json_decref(tags);
            error_memory(err);
            return NULL;
        }
    }
    return tags;
}

/* Removes each file of `folder` that is a key of `doomed` and not of `needed`. Returns how many. */
static uint64_t remove_files(const struct image_store *store, const char *folder, json_t *doomed,
                             const json_t *needed, uint64_t *freed_bytes)
{
    uint64_t count = 0;
    const char *name;
    json_t *unused;

    json_object_foreach(doomed, name, unused)
    {
        struct store_path path = path_in(folder, name);
        struct stat status;

        if (json_object_get(needed, name) ||
            fstatat(store->fd, path.text, &status, AT_SYMLINK_NOFOLLOW) < 0 ||
            remove_tree(store->fd, path.text) < 0)
            continue;
        count++;
        *freed_bytes += status.st_nlink == 1 ? (uint64_t)status.st_blocks * BLOCK_BYTES : 0;
    }
    return count;
}

static void sweep_alone(struct image_store *store, json_t *tags, bool takes_strays,
                        struct prune_totals *totals)
{
    json_auto_t *work = list_folder(store, STORE_WORK), *images = list_folder(store, STORE_IMAGES);
    json_auto_t *blobs = takes_strays ? list_folder(store, STORE_DIGESTS) : json_object();
    json_auto_t *needed = json_object();
    const char *key;
    json_t *value;

    json_object_foreach(tags, key, value)
    {
        if (json_object_set_new(needed, json_string_value(value), json_true()) < 0)
            return;
        store_find_blobs(store, json_string_value(value), needed);
    }
    json_object_foreach(images, key, value)
    {
        if (!json_object_get(needed, key))
            store_find_blobs(store, key, blobs);
    }
    remove_files(store, STORE_WORK, work, NULL, &totals->freed_bytes);
    totals->removed += remove_files(store, STORE_IMAGES, images, needed, &totals->freed_bytes);
    remove_files(store, STORE_DIGESTS, blobs, needed, &totals->freed_bytes);
}

void store_sweep(struct image_store *store, bool takes_strays, struct prune_totals *totals)
{
    struct error unused;

    if (set_lock(store, F_OFD_SETLK, F_WRLCK, 0, 1) < 0)
        return;

    json_auto_t *tags = store_list_tags(store, &unused);
    if (tags)
        sweep_alone(store, tags, takes_strays, totals);
    set_lock(store, F_OFD_SETLK, F_UNLCK, 0, 1);
}

/* A name that is being added is in use, and may be a commit's in a moment. */
static int prune_name(struct image_store *store, const char *name, uint64_t age_ms,
                      struct error *err)
{
    char id[STORE_ID_BYTES];
    struct stat status;

    if (lock_name(store, F_OFD_SETLK, F_WRLCK, name) < 0)
        return 0;

    bool is_due = store_read_tag(store, name, id) && !skip_prefix(id, STORE_COMMIT_PREFIX) &&
                  (fstatat(store->fd, path_in(STORE_TAGS, name).text, &status, 0) < 0 ||
                   cache_unused_ms(&status) >= age_ms);
    int result = is_due ? store_remove_tag(store, name, err) : 0;
    lock_name(store, F_OFD_SETLK, F_UNLCK, name);
    return result;
}

int store_prune(uint64_t age_ms, struct prune_totals *totals, struct error *err)
{
    AUTO_STORE struct image_store store = STORE_CLOSED;
    const char *name;
    json_t *id;

    if (find_directory(store.directory, err) < 0)
        return -1;
    if (access(store.directory, F_OK) < 0)
        return 0;

    json_auto_t *tags = store_open(&store, err) < 0 ? NULL : store_list_tags(&store, err);
    json_object_foreach(tags, name, id)
    {
        if (prune_name(&store, name, age_ms, err) < 0)
            return -1;
    }
    if (!tags)
        return -1;
    store_sweep(&store, true, totals);
    return 0;
}
