#include "host/common/volume.h"

#include "host/common/path_rules.h"

#include <fcntl.h>
#include <linux/openat2.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/syscall.h>

const char *path_within(const char *path, const char *folder)
{
    const char *rest = skip_prefix(path, folder);

    if (!rest || (*rest && *rest != '/'))
        return NULL;
    return *rest ? rest + 1 : rest;
}

int open_unlinked(int top_fd, const char *path, int flags)
{
    struct open_how how = {
        .flags = (unsigned)flags | O_NOFOLLOW | O_CLOEXEC,
        .resolve = RESOLVE_NO_SYMLINKS | (top_fd == AT_FDCWD ? 0 : RESOLVE_BENEATH),
    };

    return (int)syscall(SYS_openat2, top_fd, path[0] ? path : ".", &how, sizeof(how));
}

static int parse_mode(const char *text, enum share_mode *mode, struct error *err)
{
    for (*mode = 0; *mode < SHARE_MODES; ++*mode) {
        if (strcmp(text, share_mode_name(*mode)) == 0)
            return 0;
    }
    return error_config(err, "\"%.100s\" is no mode of a share; use rw, ro or overlay", text);
}

static int tidy_guest_path(char *given, char path[PATH_MAX], struct error *err)
{
    char *end = path;

    for (const char *name; (name = strsep(&given, "/"));) {
        if (strcmp(name, "..") == 0)
            return error_config(err, "the path in the guest has \"..\"; write it without");
        if (name[0] && strcmp(name, ".") != 0)
            end = stpcpy(stpcpy(end, "/"), name);
    }
    if (end == path)
        return error_config(err, "a share cannot cover the guest's root; name a folder such as "
                                 "/src, or use --rootfs");
    return 0;
}

int parse_volume(const char *text, struct volume *volume, struct error *err)
{
    char *guest = NULL;

    if (path_format(volume->host, err, "%s", text) < 0)
        return -1;
    for (char *colon = volume->host; (colon = strstr(colon, ":/")); colon++)
        guest = colon;
    if (!guest || guest == volume->host)
        return error_config(err,
                            "\"%.200s\" is not a share; write HOST:GUEST[:MODE] with an absolute "
                            "path in the guest, such as .:/src",
                            text);
    *guest++ = '\0';

    char *mode = guest;
    strsep(&mode, ":");
    volume->mode = SHARE_RW;
    if (mode && parse_mode(mode, &volume->mode, err) < 0)
        return -1;
    return tidy_guest_path(guest, volume->guest, err);
}

int value_volume(struct value *value, struct error *err)
{
    char absolute[PATH_MAX], real[PATH_MAX];
    struct volume volume;
    struct stat status;

    if (parse_volume(value->text, &volume, err) < 0 ||
        path_absolute(volume.host, value->base, absolute, err) < 0)
        return -1;
    if (!realpath(absolute, real) || stat(real, &status) < 0)
        return error_config(err, "cannot share %s: %m%s", absolute,
                            errno == ENOENT ? "; create it first" : "");
    if (!S_ISDIR(status.st_mode) && !S_ISREG(status.st_mode))
        return error_config(err, "%s is neither a folder nor a file; %s", real,
                            S_ISSOCK(status.st_mode) ? "use --forward guest:PATH=host:PATH"
                                                     : "use --disk for a block device");
    value->text = value->storage;
    return path_format(value->storage, err, "%s:%s:%s", real, volume.guest,
                       share_mode_name(volume.mode));
}

int value_glob(struct value *value, struct error *err)
{
    struct path_rules rules = {0};
    int result = path_rules_add(&rules, value->text, PATH_HIDDEN, err);

    path_rules_free(&rules);
    return result;
}

int volume_open(const struct volume *volume, struct error *err)
{
    AUTO_CLOSE int fd = open_unlinked(AT_FDCWD, volume->host, O_PATH);
    struct stat status;

    if (fd < 0 && errno != ELOOP)
        return error_config(err, "cannot share %s: %m", volume->host);
    if (fd < 0 || fstat(fd, &status) < 0 || (!S_ISDIR(status.st_mode) && !S_ISREG(status.st_mode)))
        return error_config(err,
                            "%s is no longer the folder or file that was shared: a link or a "
                            "special file is in its place; put it back",
                            volume->host);
    return take_fd(&fd);
}
