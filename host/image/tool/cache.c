#include "host/image/tool/cache.h"

#include "base/directory.h"
#include "host/common/image_names.h"
#include "host/image/image.h"
#include "host/image/tool/draft.h"

#include <dirent.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>

#define IMAGE_SUFFIX  ".img"
#define SOURCE_SUFFIX ".source"
#define BLOCK_BYTES   512
/* Leaves room for any name that the cache uses. */
#define DIRECTORY_MAX_BYTES (PATH_MAX - 2 * DIGEST_HEX_BYTES)

struct cache {
    char directory[DIRECTORY_MAX_BYTES];
};

static int cache_open(struct cache *cache, struct error *err)
{
    char path[PATH_MAX];

    if (image_cache_directory(path, err) < 0)
        return -1;
    AUTO_FREE char *absolute =
        make_directories(path, S_IRWXU, OWNER_UNCHANGED) < 0 ? NULL : realpath(path, NULL);
    if (!absolute)
        return error_config(err, "cannot make the cache %s: %m; set THIMBLE_STATE_DIR", path);
    if (strlen(absolute) >= sizeof(cache->directory))
        return error_config(err, "the path of the cache is too long; set THIMBLE_STATE_DIR");
    memcpy(cache->directory, absolute, strlen(absolute) + 1);
    return 0;
}

static void cache_path(const struct cache *cache, const char *name, const char *suffix,
                       char path[PATH_MAX])
{
    snprintf(path, PATH_MAX, "%s/%.*s%s", cache->directory, DIGEST_HEX_BYTES, name, suffix);
}

/* An image's access time is its last use. Returns -1 if the image is not there. */
static int open_image(const char *path)
{
    const struct timespec times[2] = {{.tv_nsec = UTIME_NOW}, {.tv_nsec = UTIME_OMIT}};
    int fd = open(path, O_RDONLY | O_CLOEXEC);

    if (fd >= 0)
        futimens(fd, times);
    return fd;
}

static int find_by_fingerprint(const struct cache *cache, const struct unpacker *unpacker,
                               char path[PATH_MAX])
{
    char link[PATH_MAX];

    cache_path(cache, unpacker->fingerprint, SOURCE_SUFFIX, link);
    return *unpacker->fingerprint && realpath(link, path) ? open_image(path) : -1;
}

/* Waits for whoever imports the same source. Without a lock, the work is merely done twice. */
static int lock_source(const struct cache *cache, const struct unpacker *unpacker)
{
    struct flock byte = {.l_type = F_WRLCK, .l_len = 1};
    char path[PATH_MAX];
    uint32_t position;

    if (!*unpacker->fingerprint)
        return -1;
    memcpy(&position, unpacker->fingerprint, sizeof(position));
    byte.l_start = position;
    cache_path(cache, "lock", "", path);
    int fd = open(path, O_RDWR | O_CREAT | O_CLOEXEC, S_IRUSR | S_IWUSR);
    fcntl(fd, F_OFD_SETLKW, &byte);
    return fd;
}

static int digest_image(int fd, struct progress *progress, char key[DIGEST_HEX_BYTES],
                        struct error *err)
{
    struct spool whole = {.fd = fd, .progress = progress};
    struct content content = {.size_bytes = (uint64_t)lseek(fd, 0, SEEK_END)};
    AUTO_READER struct reader reader;
    struct digest digest;
    ssize_t got;

    progress_begin(progress, content.size_bytes, "hashing");
    digest_start(&digest);
    if (reader_open(&reader, &whole, &content, err) < 0)
        return -1;
    while ((got = reader_next(&reader, err)) > 0)
        digest_add(&digest, reader.chunk, (size_t)got);
    digest_finish(&digest, key);
    return (int)got;
}

static int find_or_make(const struct cache *cache, struct unpacker *unpacker, char path[PATH_MAX],
                        struct error *err)
{
    char key[DIGEST_HEX_BYTES];

    cache_path(cache, "image", "", path);
    AUTO_CLOSE int draft = draft_create(path, err);
    if (draft < 0 || unpacker_convert(unpacker, draft, path, err) < 0 ||
        digest_image(draft, unpacker->progress, key, err) < 0)
        return -1;
    cache_path(cache, key, IMAGE_SUFFIX, path);
    int fd = open_image(path);
    if (fd >= 0)
        return fd;
    if (draft_publish(draft, path, IMAGE_CACHED_MODE, false, err) < 0 && errno != EEXIST)
        return -1;
    fd = open_image(path);
    if (fd < 0) /* It is pruned already. */
        fd = open_image(fd_path(draft).text);
    return fd >= 0 ? fd : error_host(err, "cannot open %s: %m", path);
}

int cache_resolve(struct unpacker *unpacker, char path[PATH_MAX], struct error *err)
{
    struct cache cache;
    char link[PATH_MAX];

    if (cache_open(&cache, err) < 0)
        return -1;
    AUTO_CLOSE int fd = find_by_fingerprint(&cache, unpacker, path);
    if (fd >= 0)
        return take_fd(&fd);
    AUTO_CLOSE int lock = lock_source(&cache, unpacker);
    if (lock >= 0 && (fd = find_by_fingerprint(&cache, unpacker, path)) >= 0)
        return take_fd(&fd);
    fd = find_or_make(&cache, unpacker, path, err);
    if (fd < 0 || !*unpacker->fingerprint)
        return take_fd(&fd);
    cache_path(&cache, unpacker->fingerprint, SOURCE_SUFFIX, link);
    unlink(link);
    if (symlink(strrchr(path, '/') + 1, link) < 0 && errno != EEXIST)
        return error_host(err, "cannot write %s: %m", link);
    return take_fd(&fd);
}

static bool ends_with(const char *text, const char *suffix)
{
    size_t length = strlen(text);

    return length >= strlen(suffix) && strcmp(text + length - strlen(suffix), suffix) == 0;
}

uint64_t cache_unused_ms(const struct stat *status)
{
    uint64_t now_ms = clock_ns(CLOCK_REALTIME) / NS_PER_MS;
    uint64_t used_ms =
        ((uint64_t)status->st_atim.tv_sec * NS_PER_S + (uint64_t)status->st_atim.tv_nsec) /
        NS_PER_MS;

    return now_ms - min_u64(used_ms, now_ms);
}

static int prune_image(int directory, const char *name, uint64_t age_ms,
                       struct prune_totals *totals)
{
    struct stat status;

    if (fstatat(directory, name, &status, AT_SYMLINK_NOFOLLOW) < 0)
        return 0;
    if (cache_unused_ms(&status) < age_ms)
        return 0;
    if (unlinkat(directory, name, 0) < 0)
        return errno == ENOENT ? 0 : -1;
    totals->removed++;
    if (status.st_nlink == 1)
        totals->freed_bytes += (uint64_t)status.st_blocks * BLOCK_BYTES;
    return 0;
}

int cache_prune(uint64_t age_ms, struct prune_totals *totals, struct error *err)
{
    const struct dirent *entry;
    struct cache cache;
    int result = 0;

    *totals = (struct prune_totals){0};
    if (cache_open(&cache, err) < 0)
        return -1;
    DIR *directory = opendir(cache.directory);
    if (!directory)
        return error_host(err, "cannot read %s: %m", cache.directory);
    int fd = dirfd(directory);
    while (result == 0 && (entry = readdir(directory))) {
        if (ends_with(entry->d_name, IMAGE_SUFFIX) &&
            prune_image(fd, entry->d_name, age_ms, totals) < 0)
            result = error_host(err, "cannot remove %s/%s: %m", cache.directory, entry->d_name);
    }
    rewinddir(directory);
    while ((entry = readdir(directory))) {
        if (ends_with(entry->d_name, SOURCE_SUFFIX) && faccessat(fd, entry->d_name, F_OK, 0) < 0)
            unlinkat(fd, entry->d_name, 0);
    }
    closedir(directory);
    return result;
}
