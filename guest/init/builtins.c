#include "guest/init/builtins.h"

#include "base/directory.h"
#include "base/io.h"

#include <dirent.h>
#include <fcntl.h>
#include <ftw.h>
#include <libgen.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>

#define OPEN_FOLDERS_MAX 32
/* Those above mean that a command could not run, or was killed. */
#define STATUS_MAX 123

static int pass_bytes(int from_fd, int to_fd)
{
    static char buffer[64 * KIB];
    ssize_t length = -1;

    while (from_fd >= 0 && to_fd >= 0 && (length = read(from_fd, buffer, sizeof(buffer))) > 0) {
        if (write_full(to_fd, buffer, (size_t)length) < 0)
            return -1;
    }
    return (int)length;
}

static int read_file(const char *path)
{
    return pass_bytes(open(path, O_RDONLY | O_NOCTTY), STDOUT_FILENO);
}

static int write_file(const char *path)
{
    AUTO_FREE char *copy = strdup(path);

    if (!copy || (access(dirname(copy), F_OK) < 0 && make_directories(copy, 0777, OWNER_UNCHANGED)))
        return -1;

    int fd = open(path, O_WRONLY | O_CREAT | O_TRUNC | O_NOCTTY, 0666);
    return pass_bytes(STDIN_FILENO, fd) < 0 ? -1 : close(fd);
}

static int print_entry(int folder_fd, const char *name, int flags)
{
    struct stat info;

    if (fstatat(folder_fd, name, &info, flags) < 0)
        return -1;
    return printf("%u %lld %lld %ld %u %u %s%c", info.st_mode, (long long)info.st_size,
                  (long long)info.st_mtim.tv_sec, info.st_mtim.tv_nsec, info.st_uid, info.st_gid,
                  name, '\0');
}

static int stat_file(const char *path)
{
    return print_entry(AT_FDCWD, path, 0);
}

static int list_folder(const char *path)
{
    DIR *folder = opendir(path);

    if (!folder)
        return -1;
    for (const struct dirent *entry; errno = 0, (entry = readdir(folder));) {
        if (strcmp(entry->d_name, ".") != 0 && strcmp(entry->d_name, "..") != 0 &&
            print_entry(dirfd(folder), entry->d_name, AT_SYMLINK_NOFOLLOW) < 0 && errno != ENOENT)
            break;
    }

    int failure = errno;
    closedir(folder);
    return (errno = failure) ? -1 : 0;
}

static int remove_entry(const char *path, const struct stat *info, int kind, struct FTW *place)
{
    (void)info, (void)kind, (void)place;
    return remove(path);
}

static int remove_all(const char *path)
{
    return nftw(path, remove_entry, OPEN_FOLDERS_MAX, FTW_DEPTH | FTW_PHYS);
}

static int ask_server(const char *name)
{
    struct sockaddr_un address = {AF_UNIX};
    size_t length = min_u64(strlen(name), sizeof(address.sun_path) - 1);
    int fd = socket(AF_UNIX, SOCK_STREAM, 0);

    memcpy(address.sun_path + 1, name, length);
    if (connect(fd, (struct sockaddr *)&address,
                (socklen_t)(offsetof(struct sockaddr_un, sun_path) + 1 + length)) < 0 ||
        pass_bytes(STDIN_FILENO, fd) < 0 || shutdown(fd, SHUT_WR) < 0)
        return -1;
    return pass_bytes(fd, STDOUT_FILENO);
}

int builtin_run(const char *name, const char *argument)
{
    static const struct {
        const char *name;
        int (*run)(const char *argument);
    } builtins[] = {
        {"read", read_file},   {"write", write_file}, {"stat", stat_file},
        {"list", list_folder}, {"remove", remove},    {"remove-tree", remove_all},
        {"ask", ask_server},
    };

    for (size_t i = 0; i < ARRAY_SIZE(builtins); i++) {
        if (strcmp(name, builtins[i].name) != 0)
            continue;
        if (builtins[i].run(argument) >= 0 && fflush(stdout) == 0)
            return 0;
        return errno > 0 && errno <= STATUS_MAX ? errno : EIO;
    }
    return ENOSYS;
}
