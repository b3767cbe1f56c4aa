#include "client/common/registry.h"

#include "base/directory.h"
#include "client/common/control.h"
#include "client/common/endings.h"
#include "client/common/files.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>

/* The state directory may hold other things, which a sweep must never take for guests. */
#define SUFFIX ".guest"

struct entry_name {
    char text[GUEST_NAME_MAX_BYTES + sizeof(SUFFIX)];
};

static struct entry_name entry_name(const char *name)
{
    struct entry_name entry;

    snprintf(entry.text, sizeof(entry.text), "%.*s" SUFFIX, GUEST_NAME_MAX_BYTES, name);
    return entry;
}

int registry_open(bool create, struct error *err)
{
    char path[PATH_MAX];
    struct stat info;

    if (state_directory(path, err) < 0)
        return -1;
    AUTO_CLOSE int fd = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (fd < 0 && errno == ENOENT) {
        if (!create)
            return error_coded(err, THIMBLE_ERROR_NOT_FOUND, "there are no guests");
        if (make_directories(path, 0700, OWNER_UNCHANGED) == 0)
            fd = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    }
    if (fd < 0 || fstat(fd, &info) < 0)
        return error_host(err, "cannot use %s: %m; set THIMBLE_STATE_DIR to a directory of yours",
                          path);
    if ((info.st_uid != geteuid() && info.st_uid != 0) ||
        (info.st_mode & (S_IWOTH | S_ISVTX)) == S_IWOTH)
        return error_host(err,
                          "other users can change %s; set THIMBLE_STATE_DIR to a directory that "
                          "is yours alone",
                          path);
    return take_fd(&fd);
}

static int open_own_entry(int registry_fd, const char *name)
{
    AUTO_CLOSE int fd = open_directory(registry_fd, entry_name(name).text);
    struct stat info;

    if (fd < 0 || fstat(fd, &info) < 0)
        return -1;
    errno = EACCES;
    return info.st_uid == geteuid() ? take_fd(&fd) : -1;
}

int registry_release(int registry_fd, const char *name)
{
    char link[PATH_MAX], staging[PATH_MAX];

    snprintf(link, sizeof(link), "%s/" REGISTRY_STAGING_LINK, entry_name(name).text);
    ssize_t length = readlinkat(registry_fd, link, staging, sizeof(staging) - 1);
    if (length > 0) {
        staging[length] = '\0';
        remove_tree(AT_FDCWD, staging);
    }
    return remove_tree(registry_fd, entry_name(name).text);
}

/* With the registry locked, so that no directory is seen between its making and its locking. */
static bool alive_or_swept(int registry_fd, const char *name)
{
    AUTO_CLOSE int fd = open_own_entry(registry_fd, name);

    if (fd < 0)
        return false;
    if (flock(fd, LOCK_EX | LOCK_NB) < 0)
        return true;
    endings_add(registry_fd, name, &(struct thimble_end){THIMBLE_END_ERROR, ENDING_KEEPER_KILLED});
    registry_release(registry_fd, name);
    return false;
}

static void lock_registry(int registry_fd, int operation)
{
    int saved = errno;

    (void)TEMP_FAILURE_RETRY(flock(registry_fd, operation));
    errno = saved;
}

static int claim_locked(int registry_fd, const char *name, struct error *err)
{
    if (alive_or_swept(registry_fd, name))
        return error_busy(err, "a guest is already named %s; stop it or choose another name", name);

    AUTO_CLOSE int fd = -1;
    if (mkdirat(registry_fd, entry_name(name).text, 0700) < 0 ||
        (fd = open_own_entry(registry_fd, name)) < 0 || flock(fd, LOCK_EX | LOCK_NB) < 0)
        return error_host(err,
                          "cannot make %s in the state directory: %m; set THIMBLE_STATE_DIR to a "
                          "local directory of yours",
                          entry_name(name).text);
    endings_forget(registry_fd, name);
    return take_fd(&fd);
}

int registry_claim(int registry_fd, const char *name, struct error *err)
{
    lock_registry(registry_fd, LOCK_EX);
    int fd = claim_locked(registry_fd, name, err);
    lock_registry(registry_fd, LOCK_UN);
    return fd;
}

int registry_connect(int registry_fd, const char *name, struct error *err)
{
    AUTO_CLOSE int directory_fd = open_own_entry(registry_fd, name);
    int fd = directory_fd < 0 ? -1 : connect_at(directory_fd, CONTROL_SOCKET_NAME, SOCK_SEQPACKET);

    if (fd >= 0) {
        fcntl(fd, F_SETFL, 0);
        return fd;
    }
    if (errno != ENOENT && errno != ECONNREFUSED)
        return error_host(err, "cannot reach guest %s: %m", name);

    struct thimble_end end;
    registry_sweep(registry_fd, NULL, NULL);
    if (endings_find(registry_fd, name, &end))
        return error_coded(err, THIMBLE_ERROR_NOT_FOUND, "no guest is named %s any more: %s", name,
                           end.message);
    return error_coded(err, THIMBLE_ERROR_NOT_FOUND,
                       "no guest is named %s; `thimble ls` lists those there are", name);
}

bool registry_keeps_writes(int registry_fd, const char *name)
{
    AUTO_CLOSE int directory_fd = open_own_entry(registry_fd, name);

    return faccessat(directory_fd, REGISTRY_KEEPS_WRITES, F_OK, 0) == 0;
}

static bool guest_name_of(const char *entry, char name[GUEST_NAME_MAX_BYTES + 1])
{
    const char *suffix = strrchr(entry, '.');
    struct error ignored;

    if (!suffix || strcmp(suffix, SUFFIX) != 0 || suffix - entry > GUEST_NAME_MAX_BYTES)
        return false;
    *(char *)mempcpy(name, entry, (size_t)(suffix - entry)) = '\0';
    return check_guest_name(name, &ignored) == 0;
}

void registry_sweep(int registry_fd, void (*found)(const char *name, void *context), void *context)
{
    DIR *listing = list_directory(registry_fd);
    char name[GUEST_NAME_MAX_BYTES + 1];

    if (!listing)
        return;
    lock_registry(registry_fd, LOCK_EX);
    for (const char *entry; (entry = next_entry(listing));) {
        if (guest_name_of(entry, name) && alive_or_swept(registry_fd, name) && found)
            found(name, context);
    }
    lock_registry(registry_fd, LOCK_UN);
    closedir(listing);
}
