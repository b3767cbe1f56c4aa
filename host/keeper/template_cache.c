#include "host/keeper/template_cache.h"

#include "base/io.h"
#include "base/snapshot_file.h"
#include "host/common/file_helpers.h"
#include "host/keeper/monitor_arguments.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/statvfs.h>

#define DEFAULT_DIRECTORY ".templates"
#define NAME_PREFIX       "template-"
#define LOCK_NAME         "lock"
#define SEAL_NAME         "seal"
#define FAILED_SUFFIX     ".failed"

#define TEMPLATES_MAX   16
#define CACHE_MAX_BYTES (2 * GIB)
/* A template is about the kernel, and the 64 bytes that it keeps for each page of 4 KiB. */
#define KERNEL_BYTES      (48 * MIB)
#define MEMORY_PER_RECORD 64
/* It is built only where there is this much more room than it needs: guests come first. */
#define ROOM_FACTOR 4

#define RETRY_AFTER_S 600
/* The time of a template's directory says when it was last used, to within this. */
#define USE_INTERVAL_S 60

#define BOOT_ID_BYTES 36

struct failure_name {
    char text[sizeof(((struct template *)0)->name) + sizeof(FAILED_SUFFIX)];
};

static struct failure_name failure_name(const struct template *template)
{
    struct failure_name name;

    snprintf(name.text, sizeof(name.text), "%s" FAILED_SUFFIX, template->name);
    return name;
}

void template_init(struct template *template)
{
    *template = (struct template){.cache_fd = -1, .directory_fd = -1};
}

void template_close(struct template *template)
{
    close_fd(&template->cache_fd);
    close_fd(&template->directory_fd);
    free(template->key);
    template_init(template);
}

/*
 * A diff would rest on the cache. Whoever keeps the console or a trace wants to see the boot. The
 * guest's driver reads a direct disk's block size only once. The builder is in no cgroup of the
 * user's, which must hold a kernel that may be hostile. And an image's init would run twice if the
 * start failed late. With --initrd, init reads the root as it starts; and a root with partitions
 * has kernel arguments of its own.
 */
static bool must_boot(const struct guest_plan *plan)
{
    const struct settings *settings = &plan->settings;
    bool must = settings->cold || settings->track_dirty_pages || settings->console ||
                settings->trace || settings->init || (settings->cgroup && settings->kernel) ||
                settings->initrd || disks_root_has_partitions(&plan->disks);

    for (size_t i = 0; i < plan->disks.count; i++)
        must |= plan->disks.items[i].direct;
    return must;
}

/* No write leaves a file's time of change as it was. */
static bool describe_file(FILE *text, int directory_fd, const char *path)
{
    struct stat info;

    return fstatat(directory_fd, path, &info, 0) == 0 && S_ISREG(info.st_mode) &&
           fprintf(text, "file %jx %jx %jd %jd.%09ld\n", (uintmax_t)info.st_dev,
                   (uintmax_t)info.st_ino, (intmax_t)info.st_size, (intmax_t)info.st_ctim.tv_sec,
                   info.st_ctim.tv_nsec) > 0;
}

/* The host's boot stands for its CPU, microcode and kernel. It also spares syncing a template. */
static char *make_key(const struct guest_plan *plan)
{
    AUTO_CLOSE int fd = open("/proc/sys/kernel/random/boot_id", O_RDONLY | O_CLOEXEC);
    char host_boot[BOOT_ID_BYTES], *key = NULL;
    struct boot_paths paths;
    struct error ignored;
    size_t length;

    if (read_full(fd, host_boot, sizeof(host_boot)) != sizeof(host_boot) ||
        monitor_boot_paths(plan, &paths, &ignored) < 0)
        return NULL;

    FILE *text = open_memstream(&key, &length);
    if (!text)
        return NULL;
    fprintf(text, "host %.*s\ncpus %" PRIu64 "\nmemory %" PRIu64 "\nlink %d\n", BOOT_ID_BYTES,
            host_boot, plan->cpus, plan->memory_bytes, plan->link.kind);
    fprintf(text, "cpu %s\n", plan->settings.cpu ? plan->settings.cpu : "host");
    for (size_t i = 0; i < plan->disks.count; i++)
        fputs(plan->disks.items[i].read_only ? "disk ro\n" : "disk rw\n", text);
    bool is_whole = describe_file(text, AT_FDCWD, paths.monitor) &&
                    describe_file(text, AT_FDCWD, paths.kernel) &&
                    describe_file(text, AT_FDCWD, paths.initrd);
    fprintf(text, "cmdline %s\n", plan->settings.cmdline ? plan->settings.cmdline : "");
    if (fclose(text) == 0 && is_whole)
        return key;
    free(key);
    return NULL;
}

static char *make_seal(const struct template *template, int directory_fd)
{
    char *seal = NULL;
    size_t length;
    FILE *text = open_memstream(&seal, &length);

    if (!text)
        return NULL;

    bool is_whole = describe_file(text, directory_fd, SNAPSHOT_STATE_NAME) &&
                    describe_file(text, directory_fd, SNAPSHOT_MEMORY_NAME) &&
                    fputs(template->key, text) >= 0;
    if (fclose(text) == 0 && is_whole)
        return seal;
    free(seal);
    return NULL;
}

static int open_if_sealed(const struct template *template)
{
    AUTO_CLOSE int directory_fd = open_directory(template->cache_fd, template->name);
    AUTO_FREE char *wanted = directory_fd < 0 ? NULL : make_seal(template, directory_fd);

    if (!wanted)
        return -1;

    size_t length = strlen(wanted);
    AUTO_CLOSE int fd = openat(directory_fd, SEAL_NAME, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
    AUTO_FREE char *found = malloc(length + 1);
    if (!found || read_full(fd, found, length + 1) != (ssize_t)length ||
        memcmp(found, wanted, length) != 0)
        return -1;
    return take_fd(&directory_fd);
}

/* Whoever could read it would know the guests' address layouts, and a writer would own them. */
static int open_cache(int registry_fd)
{
    const char *chosen = getenv(TEMPLATE_DIR_VARIABLE);
    const char *path = chosen && chosen[0] ? chosen : DEFAULT_DIRECTORY;
    AUTO_CLOSE int fd = openat(registry_fd, path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    struct stat info;

    if (fd < 0) {
        mkdirat(registry_fd, path, 0700);
        fd = openat(registry_fd, path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    }
    if (fd < 0 || fstat(fd, &info) < 0 || info.st_uid != geteuid() ||
        (info.st_mode & (S_IWGRP | S_IWOTH)))
        return -1;
    return take_fd(&fd);
}

static bool has_failed_lately(const struct template *template)
{
    return is_recent(template->cache_fd, failure_name(template).text, RETRY_AFTER_S);
}

bool template_find(struct template *template, const struct guest_plan *plan, int registry_fd)
{
    if (must_boot(plan) || !(template->key = make_key(plan)) ||
        (template->cache_fd = open_cache(registry_fd)) < 0)
        return false;
    snprintf(template->name, sizeof(template->name), NAME_PREFIX "%08x",
             snapshot_crc(template->key, strlen(template->key)));
    template->directory_fd = open_if_sealed(template);
    if (template->directory_fd < 0) {
        template->is_wanted = !has_failed_lately(template);
        return false;
    }
    if (!is_recent(template->cache_fd, template->name, USE_INTERVAL_S))
        futimens(template->directory_fd, NULL);
    return true;
}

void template_note_failure(const struct template *template)
{
    stamp(template->cache_fd, failure_name(template).text);
}

/* It is built anew at once, unless it has just been. */
void template_discard(struct template *template)
{
    unlinkat(template->directory_fd, SEAL_NAME, 0);
    template->is_wanted = !has_failed_lately(template);
    template_note_failure(template);
}

int template_lock(struct template *template)
{
    if (!template->is_wanted)
        return -1;

    AUTO_CLOSE int fd =
        openat(template->cache_fd, LOCK_NAME, O_RDONLY | O_CREAT | O_NOFOLLOW | O_CLOEXEC, 0600);
    if (fd < 0 || flock(fd, LOCK_EX | LOCK_NB) < 0)
        return -1;

    /* Another guest's builder may have finished since this one looked. */
    AUTO_CLOSE int built_fd = open_if_sealed(template);
    return built_fd < 0 ? take_fd(&fd) : -1;
}

struct cache_survey {
    size_t count;
    uint64_t size_bytes;
    time_t oldest_time;
    char oldest[sizeof(((struct template *)0)->name)];
};

/* The user chooses the directory, so a name that is not of our making is left alone. */
static void survey_entry(struct cache_survey *survey, int cache_fd, const char *name)
{
    const size_t prefix = strlen(NAME_PREFIX), length = sizeof(survey->oldest) - 1;
    struct stat info, memory;

    if (strncmp(name, NAME_PREFIX, prefix) != 0 ||
        prefix + strspn(name + prefix, "0123456789abcdef") != length)
        return;
    if (strcmp(name + length, FAILED_SUFFIX) == 0 && !is_recent(cache_fd, name, RETRY_AFTER_S))
        unlinkat(cache_fd, name, 0);

    AUTO_CLOSE int fd = name[length] ? -1 : open_directory(cache_fd, name);
    if (fd < 0 || fstat(fd, &info) < 0 || fstatat(fd, SNAPSHOT_MEMORY_NAME, &memory, 0) < 0)
        return;
    survey->size_bytes += (uint64_t)memory.st_blocks * S_BLKSIZE;
    if (survey->count++ == 0 || info.st_mtime < survey->oldest_time) {
        survey->oldest_time = info.st_mtime;
        memcpy(survey->oldest, name, sizeof(survey->oldest));
    }
}

static struct cache_survey survey_cache(int cache_fd)
{
    struct cache_survey survey = {0};
    DIR *listing = list_directory(cache_fd);

    for (const char *name; listing && (name = next_entry(listing));)
        survey_entry(&survey, cache_fd, name);
    if (listing)
        closedir(listing);
    return survey;
}

static uint64_t free_bytes(int fd)
{
    struct statvfs disk;

    return fstatvfs(fd, &disk) == 0 ? disk.f_bavail * disk.f_frsize : 0;
}

uint64_t template_usual_bytes(uint64_t memory_bytes)
{
    return KERNEL_BYTES + memory_bytes / MEMORY_PER_RECORD;
}

bool template_make_room(const struct template *template, uint64_t memory_bytes)
{
    uint64_t size_bytes = template_usual_bytes(memory_bytes);

    remove_tree(template->cache_fd, TEMPLATE_DRAFT);
    remove_tree(template->cache_fd, template->name);
    for (;;) {
        struct cache_survey survey = survey_cache(template->cache_fd);
        uint64_t room_bytes = free_bytes(template->cache_fd);

        /* Even an empty cache would not do. */
        if (size_bytes > CACHE_MAX_BYTES ||
            room_bytes + survey.size_bytes < ROOM_FACTOR * size_bytes)
            return false;
        if (survey.count < TEMPLATES_MAX && survey.size_bytes + size_bytes <= CACHE_MAX_BYTES &&
            room_bytes >= ROOM_FACTOR * size_bytes)
            return true;
        if (remove_tree(template->cache_fd, survey.oldest) < 0)
            return false;
    }
}

int template_publish(const struct template *template, const char *path)
{
    AUTO_CLOSE int directory_fd = open_directory(AT_FDCWD, path);
    AUTO_FREE char *seal = make_seal(template, directory_fd);
    AUTO_CLOSE int fd = seal ? create_empty(directory_fd, SEAL_NAME) : -1;

    if (fd < 0 || write_full(fd, seal, strlen(seal)) < 0)
        return -1;
    return renameat(AT_FDCWD, path, template->cache_fd, template->name);
}
