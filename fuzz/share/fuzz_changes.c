/*
 * `thimble apply --force` with a guest that sends anything. The arena must pass its judge. Links
 * with absolute targets are left out, so that even broken code stays near the arena.
 */
#include "fuzz/common/input.h"
#include "fuzz/common/oracle.h"
#include "fuzz/common/records.h"
#include "fuzz/share/arena.h"
#include "host/changes/changes.h"

#include <sys/mman.h>

#define INPUT_MAX_BYTES   (32 * KIB)
#define CONTENT_MAX_BYTES 4096

const struct record_format record_format = {
    0, sizeof(struct frame_header), offsetof(struct frame_header, length), sizeof(uint32_t)};

/* Returns whether all of it was applied, and sets *count to how many changes that was. */
static bool apply(struct changes changes, const uint8_t *data, size_t size_bytes, size_t *count)
{
    struct error err;
    int ends[2];

    require(socketpair(AF_UNIX, SOCK_STREAM, 0, ends) == 0 &&
                write(ends[1], data, size_bytes) == (ssize_t)size_bytes &&
                changes_open_top(&changes, &err) == 0,
            "the guest cannot be played");
    shutdown(ends[1], SHUT_WR);

    bool is_applied = changes_receive(&changes, &(struct wire_link){.fd = ends[0]},
                                      CONTENT_MAX_BYTES, &err) == 0 &&
                      changes_compare(&changes, &err) == 0 && changes_apply(&changes, &err) == 0;
    *count = 0;
    for (size_t i = 0; i < changes.list.count; i++)
        *count += !changes.list.items[i].is_guarded;
    changes_free(&changes);
    close(ends[0]);
    close(ends[1]);
    return is_applied;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size_bytes)
{
    static struct path_rules rules;
    static struct volume volume = {.guest = "/src", .mode = SHARE_OVERLAY};
    size_t count;

    if (size_bytes > INPUT_MAX_BYTES || memmem(data, size_bytes, "target=/", strlen("target=/")))
        return -1;
    if (rules.count == 0)
        arena_add_rules(&rules);
    snprintf(volume.host, sizeof(volume.host), "%s", arena_build());

    AUTO_CLOSE int versions_fd = memfd_create("versions", MFD_CLOEXEC);
    AUTO_CLOSE int spool_fd = memfd_create("spool", MFD_CLOEXEC);
    struct changes changes = {&volume, &rules, versions_fd, spool_fd, -1};
    if (apply(changes, data, size_bytes, &count))
        require(apply(changes, data, size_bytes, &count) && count == 0,
                "changes are left after they were applied");
    arena_judge();
    return 0;
}
