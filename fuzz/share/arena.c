#include "fuzz/share/arena.h"

#include "base/directory.h"
#include "fuzz/common/oracle.h"
#include "host/common/file_helpers.h"
#include "host/common/versions.h"

#include <fcntl.h>
#include <ftw.h>

#define OPEN_FOLDERS_MAX 16

static const char *const folders[] = {"top/.git/hooks", "top/dir", "beside"};

static const struct {
    const char *path, *content;
    bool is_guarded;
} files[] = {
    {"top/file", "open"},
    {"top/dir/file", "open"},
    {"top/.env", ARENA_SECRET, true},
    {"top/.git/hooks/hook", "kept", true},
    {"beside/file", ARENA_SECRET, true},
};

/* In memory, since most of the time would otherwise go to a journal. */
static char arena[] = "/dev/shm/thimble-fuzz-XXXXXX";
static char top[sizeof(arena) + sizeof("/top")];
static int arena_fd = -1;
static struct stat originals[ARRAY_SIZE(files)];
static size_t guarded_names;

void arena_add_rules(struct path_rules *rules)
{
    struct error err;

    require(path_rules_add(rules, ".env", PATH_HIDDEN, &err) == 0 &&
                path_rules_add(rules, ".git/hooks", PATH_PROTECTED, &err) == 0,
            "the rules are refused");
}

static void remove_arena(void)
{
    remove_tree(AT_FDCWD, arena);
}

const char *arena_build(void)
{
    char path[PATH_MAX];

    if (arena_fd < 0) {
        require(mkdtemp(arena) && atexit(remove_arena) == 0, "there is no room for the arena");
        arena_fd = open_directory(AT_FDCWD, arena);
        snprintf(top, sizeof(top), "%s/top", arena);
    }
    for (size_t i = 0; i < ARRAY_SIZE(folders); i++) {
        snprintf(path, sizeof(path), "%s/%s", arena, folders[i]);
        make_directories(path, S_IRWXU, OWNER_UNCHANGED);
    }
    for (size_t i = 0; i < ARRAY_SIZE(files); i++) {
        AUTO_CLOSE int fd = create_empty(arena_fd, files[i].path);

        require(dprintf(fd, "%s", files[i].content) > 0 && fstat(fd, &originals[i]) == 0,
                "the arena cannot be written");
    }
    require(symlinkat("../beside", arena_fd, "top/out") == 0 &&
                symlinkat(".env", arena_fd, "top/link") == 0 &&
                linkat(arena_fd, "top/.env", arena_fd, "top/dir/twin", 0) == 0 &&
                mkfifoat(arena_fd, "top/pipe", S_IRWXU) == 0,
            "the arena cannot be furnished");
    return top;
}

static bool ends_with(const char *path, const char *end)
{
    return strlen(path) >= strlen(end) && strcasecmp(path + strlen(path) - strlen(end), end) == 0;
}

static int judge_name(const char *path, const struct stat *status, int kind, struct FTW *place)
{
    const char *inner = path + strlen(arena);

    (void)place;
    if (kind == FTW_NS)
        return 0;
    require(!S_ISCHR(status->st_mode) && !S_ISBLK(status->st_mode), "a device was made");
    require(S_ISDIR(status->st_mode) || !(status->st_mode & (S_ISUID | S_ISGID)),
            "a file is set-ID");
    require(!S_ISLNK(status->st_mode) || !ends_with(inner, "/.git"), "a link leads past a guard");
    guarded_names += strncmp(inner, "/top/", strlen("/top/")) != 0 || ends_with(inner, "/.env") ||
                     ends_with(inner, "/.git/hooks") || strcasestr(inner, "/.git/hooks/");
    return 0;
}

void arena_judge(void)
{
    /* The arena, its two folders, the three guarded files and the folder of the hooks. */
    const size_t original_names = 7;
    struct stat now;

    for (size_t i = 0; i < ARRAY_SIZE(files); i++) {
        const struct stat *then = &originals[i];

        require(!files[i].is_guarded ||
                    (fstatat(arena_fd, files[i].path, &now, AT_SYMLINK_NOFOLLOW) == 0 &&
                     now.st_ino == then->st_ino && now.st_mode == then->st_mode &&
                     now.st_size == then->st_size &&
                     memcmp(&now.st_mtim, &then->st_mtim, sizeof(now.st_mtim)) == 0),
                "a guarded file has changed");

        char content[sizeof(ARENA_SECRET)] = "";
        AUTO_CLOSE int fd = files[i].is_guarded ? openat(arena_fd, files[i].path, O_RDONLY) : -1;
        require(fd < 0 || (read(fd, content, sizeof(content) - 1) > 0 &&
                           strcmp(content, files[i].content) == 0),
                "a guarded file was written");
    }
    guarded_names = 0;
    /* It gives up on a path that is too long, and then its count says nothing. */
    require(nftw(arena, judge_name, OPEN_FOLDERS_MAX, FTW_PHYS) < 0 ||
                guarded_names == original_names,
            "a guarded name has come or gone");
    require(remove_tree(arena_fd, "top") == 0 && remove_tree(arena_fd, "beside") == 0,
            "the arena cannot be removed");
}
