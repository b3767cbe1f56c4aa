#include "host/common/image_names.h"

#include "host/common/image_aliases.h"

#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>

int image_cache_directory(char path[PATH_MAX], struct error *err)
{
    static const char *const places[][2] = {
        {"THIMBLE_STATE_DIR", ".images"},
        {"XDG_CACHE_HOME", "thimble/images"},
        {"HOME", ".cache/thimble/images"},
    };

    for (size_t i = 0; i < ARRAY_SIZE(places); i++) {
        const char *base = getenv(places[i][0]);

        if (base && *base)
            return path_format(path, err, "%s/%s", base, places[i][1]);
    }
    return error_config(err, "there is no home for the image cache: set THIMBLE_STATE_DIR");
}

int image_name_resolve(const char *text, char name[IMAGE_NAME_BYTES], struct error *err)
{
    struct image_reference reference;

    if (image_reference_parse(text, &reference, err) < 0 ||
        image_aliases_apply(&reference, err) < 0)
        return -1;
    return image_reference_spell(&reference, name, err);
}

void image_name_swap_slashes(const char *from, char to[IMAGE_NAME_BYTES])
{
    size_t length = strnlen(from, IMAGE_NAME_BYTES - 1);

    *(char *)mempcpy(to, from, length) = '\0';
    for (char *mark = to; (mark = strpbrk(mark, "/+")); mark++)
        *mark = *mark == '/' ? '+' : '/';
}

int image_name_open(const char *name, int *fd, char path[PATH_MAX], struct error *err)
{
    const struct timespec used_now[2] = {{.tv_nsec = UTIME_NOW}, {.tv_nsec = UTIME_OMIT}};
    const char *digest = strchr(name, '@');
    char cache[PATH_MAX], tag[IMAGE_NAME_BYTES];

    *fd = -1;
    image_name_swap_slashes(name, tag);
    if (image_cache_directory(cache, err) < 0 ||
        path_format(path, err, "%s/" STORE_FOLDER "/" STORE_TAGS "/%s", cache, tag) < 0)
        return -1;
    *fd = open(path, O_RDONLY | O_CLOEXEC);
    /* A digest also finds an image that was pulled by its tag. */
    if (*fd < 0 && errno == ENOENT && digest) {
        if (path_format(path, err, "%s/" STORE_FOLDER "/" STORE_IMAGES "/%s", cache,
                        digest + strlen("@" IMAGE_DIGEST_PREFIX)) < 0)
            return -1;
        *fd = open(path, O_RDONLY | O_CLOEXEC);
    }
    if (*fd < 0)
        return errno == ENOENT ? 0 : error_host(err, "cannot open %s: %m", path);
    futimens(*fd, used_now);
    return 0;
}
