#include "host/common/registry.h"

#include "base/directory.h"
#include "host/common/endings.h"
#include "host/common/file_helpers.h"
#include "host/common/sleeper_files.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>

/* The state directory may hold other things, which a sweep must never take for guests. */
#define SUFFIX ".guest"

/* In a guest's directory. */
#define TETHER_NAME       "tether"
#define STAGING_LOCK_NAME "staging-lock"

/* In the state directory: a file with the time of the last sweep among many guests. */
#define SWEPT_NAME       ".swept"
#define SWEEP_INTERVAL_S 60
#define FEW_ENTRIES      32

enum holder {
    HOLDER_NONE,
    HOLDER_KEEPER,
    HOLDER_ORPHAN,
    HOLDER_SLEEPER,
};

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

static bool is_locked(int directory_fd, const char *name)
{
    AUTO_CLOSE int fd = openat(directory_fd, name, O_RDONLY | O_NONBLOCK | O_NOFOLLOW | O_CLOEXEC);

    return fd >= 0 && flock(fd, LOCK_EX | LOCK_NB) < 0;
}

static void remove_staging(int directory_fd)
{
    char staging[PATH_MAX];
    ssize_t length = readlinkat(directory_fd, REGISTRY_STAGING_LINK, staging, sizeof(staging) - 1);

    if (length > 0 && !is_locked(directory_fd, STAGING_LOCK_NAME)) {
        staging[length] = '\0';
        remove_tree(AT_FDCWD, staging);
        unlinkat(directory_fd, REGISTRY_STAGING_LINK, 0);
    }
}

int registry_release(int registry_fd, const char *name)
{
    AUTO_CLOSE int fd = open_directory(registry_fd, entry_name(name).text);

    unlinkat(fd, SLEEPER_MARK, 0); /* First, so that no half of a sleeping guest is ever found. */
    remove_staging(fd);
    return remove_tree(registry_fd, entry_name(name).text);
}

int registry_open_tether(int *keepers_fd, struct error *err)
{
    AUTO_CLOSE int fd = -1;

    if ((mkfifo(TETHER_NAME, 0600) == 0 || errno == EEXIST) &&
        (fd = open(TETHER_NAME, O_RDONLY | O_NONBLOCK | O_CLOEXEC)) >= 0 &&
        flock(fd, LOCK_SH | LOCK_NB) == 0 &&
        (*keepers_fd = open(TETHER_NAME, O_WRONLY | O_CLOEXEC)) >= 0)
        return take_fd(&fd);
    error_set(err, ERROR_HOST, "cannot make a pipe: %m");
    return blame_state_directory(err);
}

int registry_note_staging(const char *path, struct error *err)
{
    remove_staging(AT_FDCWD);

    /* It stays open until the process ends. */
    int fd = open(STAGING_LOCK_NAME, O_RDONLY | O_CREAT | O_CLOEXEC, 0600);
    if (fd >= 0 && flock(fd, LOCK_SH) == 0 && symlink(path, REGISTRY_STAGING_LINK) == 0)
        return 0;
    error_set(err, ERROR_HOST, "%m");
    return blame_state_directory(err);
}

/* One whose mark cannot be read is kept, for its user to decide on. */
static bool has_slept_past_its_end(int directory_fd)
{
    AUTO_FREE char *storage = NULL;
    struct error ignored;
    struct frame mark;

    return sleeper_read_file(directory_fd, SLEEPER_MARK, CONTROL_SLEEPER, &mark, &storage,
                             &ignored) == 0 &&
           sleeper_time_left_ns(&mark) == 0;
}

/* With the registry locked, so that no directory is seen between its making and its locking. */
static enum holder holder_or_sweep(int registry_fd, const char *name)
{
    AUTO_CLOSE int fd = open_own_entry(registry_fd, name);

    if (fd < 0)
        return HOLDER_NONE;
    if (flock(fd, LOCK_EX | LOCK_NB) < 0)
        return HOLDER_KEEPER;
    if (is_locked(fd, TETHER_NAME))
        return HOLDER_ORPHAN;

    bool sleeps = faccessat(fd, SLEEPER_MARK, F_OK, 0) == 0;
    if (sleeps && !has_slept_past_its_end(fd))
        return HOLDER_SLEEPER;

    /* A keeper that ended in order, after this was opened, has removed it and told of its end. */
    struct stat info;
    if (fstat(fd, &info) == 0 && info.st_nlink > 0) {
        endings_add(registry_fd, name,
                    sleeps ? &(struct thimble_end){THIMBLE_END_TIMEOUT, ENDING_TIMEOUT_MESSAGE}
                           : &(struct thimble_end){THIMBLE_END_ERROR, ENDING_KEEPER_KILLED});
        registry_release(registry_fd, name);
    }
    return HOLDER_NONE;
}

static void lock_registry(int registry_fd, int operation)
{
    int saved = errno;

    (void)TEMP_FAILURE_RETRY(flock(registry_fd, operation));
    errno = saved;
}

static enum holder find_holder(int registry_fd, const char *name)
{
    lock_registry(registry_fd, LOCK_EX);
    enum holder holder = holder_or_sweep(registry_fd, name);
    lock_registry(registry_fd, LOCK_UN);
    return holder;
}

bool registry_is_held(int registry_fd, const char *name)
{
    return find_holder(registry_fd, name) != HOLDER_NONE;
}

static int claim_locked(int registry_fd, const char *name, struct error *err)
{
    enum holder holder = holder_or_sweep(registry_fd, name);

    errno = holder == HOLDER_ORPHAN ? EAGAIN : EEXIST;
    if (holder != HOLDER_NONE)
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

int registry_reclaim(int registry_fd, const char *name, struct error *err)
{
    lock_registry(registry_fd, LOCK_EX);
    AUTO_CLOSE int fd = holder_or_sweep(registry_fd, name) == HOLDER_SLEEPER
                            ? open_own_entry(registry_fd, name)
                            : -1;
    bool is_ours = fd >= 0 && flock(fd, LOCK_EX | LOCK_NB) == 0;
    lock_registry(registry_fd, LOCK_UN);

    errno = EEXIST;
    if (!is_ours)
        return error_busy(err, "guest %s has a keeper already", name);
    unlinkat(fd, CONTROL_SOCKET_NAME, 0);
    return take_fd(&fd);
}

int registry_open_guest(const char *name, struct error *err)
{
    AUTO_CLOSE int registry_fd = registry_open(false, err);
    int fd = registry_fd < 0 ? -1 : open_own_entry(registry_fd, name);

    if (fd < 0 && registry_fd >= 0)
        return error_host(err, "cannot open the directory of guest %s: %m", name);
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
    registry_tidy(registry_fd);
    if (find_holder(registry_fd, name) == HOLDER_ORPHAN)
        return error_coded(err, THIMBLE_ERROR_NOT_FOUND,
                           "guest %s is ending: " ENDING_KEEPER_KILLED, name);
    if (endings_find(registry_fd, name, &end))
        return error_coded(err, THIMBLE_ERROR_NOT_FOUND, "no guest is named %s any more: %s", name,
                           end.message);
    return error_coded(err, THIMBLE_ERROR_NOT_FOUND,
                       "no guest is named %s; `thimble ls` lists those there are", name);
}

bool registry_has_file(int registry_fd, const char *name, const char *path)
{
    AUTO_CLOSE int directory_fd = open_own_entry(registry_fd, name);

    return faccessat(directory_fd, path, F_OK, 0) == 0;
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

/* The registry is locked for one entry at a time, so that starts go on meanwhile. */
static bool sweep(int registry_fd, void (*found)(const char *name, void *context), void *context)
{
    DIR *listing = list_directory(registry_fd);
    char name[GUEST_NAME_MAX_BYTES + 1];
    bool has_orphan = false;

    if (!listing)
        return false;
    for (const char *entry; (entry = next_entry(listing));) {
        enum holder holder =
            guest_name_of(entry, name) ? find_holder(registry_fd, name) : HOLDER_NONE;

        has_orphan |= holder == HOLDER_ORPHAN;
        if (holder != HOLDER_NONE && found)
            found(name, context);
    }
    closedir(listing);
    return has_orphan;
}

void registry_sweep(int registry_fd, void (*found)(const char *name, void *context), void *context)
{
    sweep(registry_fd, found, context);
}

bool registry_has_orphan(int registry_fd)
{
    return sweep(registry_fd, NULL, NULL);
}

void registry_tidy(int registry_fd)
{
    struct stat info;

    /* A directory has two links, and one for each in it. Btrfs does not count them, and says 1. */
    if (fstat(registry_fd, &info) < 0 || info.st_nlink < 2 || info.st_nlink > FEW_ENTRIES) {
        if (is_recent(registry_fd, SWEPT_NAME, SWEEP_INTERVAL_S))
            return;
        stamp(registry_fd, SWEPT_NAME);
    }
    sweep(registry_fd, NULL, NULL);
}
