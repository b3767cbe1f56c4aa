#include "host/migrate/known_images.h"

#include "base/directory.h"
#include "base/io.h"
#include "host/common/file_helpers.h"
#include "host/common/image_names.h"
#include "host/image/image.h"

#include <fcntl.h>
#include <nettle/sha2.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

#define CHUNK_BYTES (256 * KIB)

int image_digest(int fd, char digest[OFFER_HEX_DIGITS + 1], struct error *err)
{
    AUTO_FREE uint8_t *chunk = malloc(CHUNK_BYTES);
    uint8_t sum[SHA256_DIGEST_SIZE];
    struct sha256_ctx context;
    ssize_t length;

    if (!chunk)
        return error_memory(err);
    sha256_init(&context);
    for (uint64_t done = 0; (length = pread_full(fd, chunk, CHUNK_BYTES, done)) > 0;
         done += (uint64_t)length)
        sha256_update(&context, (size_t)length, chunk);
    if (length < 0)
        return error_host(err, "cannot read a disk: %m");
    sha256_digest(&context, sizeof(sum), sum);
    for (size_t i = 0; i < sizeof(sum); i++)
        snprintf(digest + 2 * i, sizeof("ff"), "%02x", sum[i]);
    return 0;
}

bool image_matches(const char *path, uint64_t size_bytes, const char *digest)
{
    AUTO_CLOSE int fd = open(path, O_RDONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);
    char found[OFFER_HEX_DIGITS + 1];
    struct error ignored;

    return fd >= 0 && lseek(fd, 0, SEEK_END) == (off_t)size_bytes &&
           image_digest(fd, found, &ignored) == 0 && strcmp(found, digest) == 0;
}

static bool find_in(const char *cache, const char *folder, uint64_t size_bytes, const char *digest,
                    char path[PATH_MAX])
{
    struct error ignored;
    DIR *listing = path_format(path, &ignored, "%s/%s", cache, folder) < 0 ? NULL : opendir(path);
    bool is_found = false;

    if (!listing)
        return false;
    for (const char *name; !is_found && (name = next_entry(listing));) {
        struct stat info;

        is_found = path_format(path, &ignored, "%s/%s/%s", cache, folder, name) == 0 &&
                   lstat(path, &info) == 0 && S_ISREG(info.st_mode) &&
                   image_matches(path, size_bytes, digest);
    }
    closedir(listing);
    return is_found;
}

bool known_images_find(uint64_t size_bytes, const char *digest, char path[PATH_MAX])
{
    char cache[PATH_MAX];
    struct error ignored;

    if (installed_path(IMAGE_DEFAULT_ROOT_PATH, path, &ignored) == 0 &&
        image_matches(path, size_bytes, digest))
        return true;
    return image_cache_directory(cache, &ignored) == 0 &&
           (find_in(cache, ".", size_bytes, digest, path) ||
            find_in(cache, STORE_FOLDER "/" STORE_IMAGES, size_bytes, digest, path));
}

/* Under a name that no import looks for, so that a sender cannot supply another guest's root. */
bool known_images_add(int fd, const char *digest)
{
    char cache[PATH_MAX], path[PATH_MAX];
    struct error ignored;

    return image_cache_directory(cache, &ignored) == 0 &&
           make_directories(cache, S_IRWXU, OWNER_UNCHANGED) == 0 &&
           path_format(path, &ignored, "%s/received-%s.img", cache, digest) == 0 &&
           fchmod(fd, IMAGE_CACHED_MODE) == 0 &&
           linkat(AT_FDCWD, fd_path(fd).text, AT_FDCWD, path, AT_SYMLINK_FOLLOW) == 0;
}
