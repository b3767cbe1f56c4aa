#include "base/io.h"
#include "base/random.h"
#include "base/sparse.h"
#include "vmm/arch/arch.h"
#include "vmm/kvm.h"
#include "vmm/ram.h"
#include "vmm/snapshot/body.h"
#include "vmm/snapshot/memory.h"
#include "vmm/snapshot/publish.h"
#include "vmm/snapshot/snapshot.h"

#include <fcntl.h>
#include <string.h>

#define SCRATCH_BYTES MIB
/* Whole huge pages restore soonest; see ram.c. But a transient snapshot's guest is waiting. */
#define TRANSIENT_UNIT_BYTES (64 * KIB)

/* Untouched until the first snapshot, so it costs no memory before. */
struct snapshots {
    struct machine *machine;
    bool has_previous;
    bool previous_is_empty; /* A diff in which nothing had changed: its file is all holes. */
    struct snapshot_header previous; /* What the dirty pages are measured from. */
    uint8_t next_id[SNAPSHOT_ID_BYTES];
    struct publication publication;
    uint8_t state[SNAPSHOT_STATE_MAX_BYTES];
    char scratch[SCRATCH_BYTES];
    uint64_t bitmaps[]; /* Room for KVM's dirty log, and then the pages that were given back. */
};

struct snapshots *snapshots_create(struct machine *machine, const struct saved_guest *origin,
                                   struct error *err)
{
    const struct guest_memory *memory = &machine->memory;
    uint8_t id[SNAPSHOT_ID_BYTES];

    if (random_bytes(id, sizeof(id), err) < 0)
        return NULL;

    struct snapshots *snapshots = sparse_alloc(
        sizeof(*snapshots) + 2 * ram_bitmap_words(memory, memory->size_bytes) * sizeof(uint64_t));
    if (!snapshots) {
        error_host(err, "out of memory");
        return NULL;
    }
    memcpy(snapshots->next_id, id, sizeof(id));
    snapshots->machine = machine;
    snapshots->has_previous = origin != NULL;
    if (origin)
        snapshots->previous = origin->file.header;
    return snapshots;
}

/* A page that a handler has not served yet is absent, and still no zeros. */
struct memory_hints snapshots_hints(struct snapshots *snapshots, int pagemap_fd)
{
    const struct machine *machine = snapshots->machine;
    uint64_t words = ram_bitmap_words(&machine->memory, machine->memory.size_bytes);

    return (struct memory_hints){machine->config->restore.has_handler ? -1 : pagemap_fd,
                                 machine->memory_fd, snapshots->bitmaps + words,
                                 snapshots->bitmaps};
}

static int save_body(struct snapshots *snapshots, struct state *state, struct error *err)
{
    struct machine *machine = snapshots->machine;
    ssize_t json_bytes =
        config_save_machine(machine->config, snapshots->scratch, SCRATCH_BYTES, err);
    struct snapshot_outline outline = {machine->entry.has_power_button, (uint32_t)json_bytes,
                                       snapshots->scratch};

    if (json_bytes < 0)
        return -1;
    snapshot_outline_state(&outline, state);
    return snapshot_machine_state(machine, state, err);
}

/* Firecracker's clients send a diff onto an earlier memory file, and expect the two merged. */
static int begin_diff_file(struct snapshots *snapshots, bool *merged, bool *copied,
                           struct error *err)
{
    struct publication *files = &snapshots->publication;
    AUTO_CLOSE int fd = open(files->memory.path, O_RDONLY | O_CLOEXEC);
    uint64_t start = 0, end = 0;

    *copied = fd >= 0 && snapshot_next_extent(fd, &start, &end) != 0;
    *merged = *copied || (fd >= 0 && snapshots->previous_is_empty);
    if (fd < 0 && errno != ENOENT)
        return error_config(err, "cannot read %s to merge the diff: %m", files->memory.path);
    if (*copied && ((uint64_t)lseek(fd, 0, SEEK_END) != snapshots->previous.memory_bytes ||
                    !snapshot_witness_holds(&snapshots->previous.latest, fd)))
        return error_config(err,
                            "%s is not this guest's latest snapshot, so a diff cannot be merged "
                            "into it; use a new path, or take a full snapshot",
                            files->memory.path);
    if (publish_size_memory(files, snapshots->machine->memory.size_bytes, *copied, err) < 0)
        return -1;
    if (*copied && !files->memory.in_place &&
        snapshot_overlay(fd, files->memory.fd, snapshots->scratch, SCRATCH_BYTES) < 0)
        return error_host(err, "cannot copy %s: %m; " PUBLISH_NO_ROOM, files->memory.path);
    return 0;
}

/* In a diff a hole means "unchanged", so the file system must keep holes and zeros apart. */
static int check_holes(const struct publication *files, uint64_t written_bytes, struct error *err)
{
    uint64_t start = 0, end = 0, data_bytes = 0;

    if (fdatasync(files->memory.fd) < 0)
        return error_host(err, "cannot sync %s: %m; " PUBLISH_NO_ROOM,
                          publish_name(&files->memory));
    while (snapshot_next_extent(files->memory.fd, &start, &end) > 0)
        data_bytes += end - start;
    if (data_bytes != written_bytes)
        return error_config(err,
                            "the file system of %s does not keep holes page by page, as a diff "
                            "needs; take a full snapshot, or use ext4 or XFS",
                            files->memory.path);
    return 0;
}

static int write_diff(struct snapshots *snapshots, struct snapshot_header *header,
                      struct error *err)
{
    const struct guest_memory *memory = &snapshots->machine->memory;
    const struct publication *files = &snapshots->publication;
    static const uint8_t no_id[SNAPSHOT_ID_BYTES];
    uint64_t written_bytes;
    bool merged, copied;

    memcpy(header->base_id, snapshots->previous.id, SNAPSHOT_ID_BYTES);
    header->inherited = memory_clean_witness(memory, snapshots_hints(snapshots, -1));
    if (begin_diff_file(snapshots, &merged, &copied, err) < 0)
        return -1;
    /* Merged into a diff, it builds on what that one did. */
    if (merged && memcmp(snapshots->previous.base_id, no_id, SNAPSHOT_ID_BYTES) != 0)
        memcpy(header->base_id, snapshots->previous.base_id, SNAPSHOT_ID_BYTES);
    if (memory_write_dirty(memory, files->memory.fd, &written_bytes) < 0)
        return error_host(err, "cannot write %s: %m; " PUBLISH_NO_ROOM,
                          publish_name(&files->memory));
    return copied ? 0 : check_holes(files, written_bytes, err);
}

static int write_all_memory(struct snapshots *snapshots, int pagemap_fd, struct error *err)
{
    const struct machine *machine = snapshots->machine;
    struct publication *files = &snapshots->publication;
    struct memory_hints hints = snapshots_hints(snapshots, pagemap_fd);
    uint64_t unit_bytes = files->transient ? TRANSIENT_UNIT_BYTES : HUGE_PAGE_BYTES;

    if (publish_size_memory(files, machine->memory.size_bytes, false, err) < 0)
        return -1;
    if (memory_write_full(&machine->memory, hints, unit_bytes, files->memory.fd) < 0)
        return error_host(err, "cannot write %s: %m; " PUBLISH_NO_ROOM,
                          publish_name(&files->memory));
    return 0;
}

static struct snapshot_witness latest_witness(const struct machine *machine)
{
    const struct guest_memory *memory = &machine->memory;
    gpa_t address;
    const uint8_t *changing =
        arch_changing_address(machine, &address) ? guest_memory_at(memory, address, 1) : NULL;

    return changing ? memory_witness(memory, (uint64_t)(changing - memory->host))
                    : (struct snapshot_witness){SNAPSHOT_NO_WITNESS};
}

static int write_files(struct snapshots *snapshots, bool diff, int pagemap_fd,
                       struct snapshot_header *header, struct error *err)
{
    struct machine *machine = snapshots->machine;
    const struct publication *files = &snapshots->publication;
    struct state state = {snapshots->state, SNAPSHOT_STATE_MAX_BYTES, SNAPSHOT_HEADER_BYTES};

    /* The vCPUs first: reading their state can make KVM write to guest memory. */
    if (save_body(snapshots, &state, err) < 0 ||
        (machine->memory.dirty && kvm_collect_dirty_pages(machine, snapshots->bitmaps, err) < 0))
        return -1;
    if ((diff ? write_diff(snapshots, header, err) : write_all_memory(snapshots, pagemap_fd, err)) <
        0)
        return -1;

    header->latest = latest_witness(machine);
    snapshot_file_seal(&state, header);
    if (state.failure)
        return error_host(err, "cannot save the guest's state: %s", state.failure);
    /* A state in place counts as soon as it is written, so its memory must be safe first. */
    if (files->state.in_place && fdatasync(files->memory.fd) < 0)
        return error_host(err, "cannot sync %s: %m; " PUBLISH_NO_ROOM,
                          publish_name(&files->memory));
    if (pwrite_full(files->state.fd, state.data, state.position, 0) < 0)
        return error_host(err, "cannot write %s: %m; " PUBLISH_NO_ROOM,
                          publish_name(&files->state));
    return 0;
}

static void start_next_diff(struct snapshots *snapshots, const struct snapshot_header *taken)
{
    const struct guest_memory *memory = &snapshots->machine->memory;

    snapshots->has_previous = true;
    snapshots->previous = *taken;
    snapshots->previous_is_empty = lseek(snapshots->publication.memory.fd, 0, SEEK_DATA) < 0;
    for (uint64_t i = 0; memory->dirty && i < ram_bitmap_words(memory, memory->size_bytes); i++)
        memory->dirty[i] = 0;
}

int snapshots_take(struct snapshots *snapshots, const struct snapshot_request *request,
                   int pagemap_fd, struct error *err)
{
    const struct guest_memory *memory = &snapshots->machine->memory;
    struct snapshot_header header = {.memory_bytes = memory->size_bytes,
                                     .inherited = {SNAPSHOT_NO_WITNESS}};
    /* With nothing to build on, a diff holds everything. */
    bool diff = request->diff && snapshots->has_previous;

    if (request->diff && !memory->dirty)
        return error_config(err,
                            "a diff needs track_dirty_pages, set before the guest starts; take "
                            "a full snapshot instead");
    memcpy(header.id, snapshots->next_id, SNAPSHOT_ID_BYTES);
    if (publish_begin(&snapshots->publication, request, snapshots->machine->config->as_firecracker,
                      err) < 0)
        return -1;

    bool taken = write_files(snapshots, diff, pagemap_fd, &header, err) == 0 &&
                 publish_commit(&snapshots->publication, err) == 0;
    /* Random for each process, and counted within it. */
    for (size_t i = 0; i < SNAPSHOT_ID_BYTES && ++snapshots->next_id[i] == 0;)
        i++;
    if (taken && !request->transient)
        start_next_diff(snapshots, &header);
    publish_end(&snapshots->publication);
    return taken ? 0 : -1;
}

int snapshots_save_state(struct snapshots *snapshots, int fd, struct error *err)
{
    struct state state = {snapshots->state, SNAPSHOT_STATE_MAX_BYTES, SNAPSHOT_HEADER_BYTES};
    struct snapshot_header header = {.memory_bytes = snapshots->machine->memory.size_bytes,
                                     .latest = {SNAPSHOT_NO_WITNESS},
                                     .inherited = {SNAPSHOT_NO_WITNESS}};

    if (save_body(snapshots, &state, err) < 0)
        return -1;
    snapshot_file_seal(&state, &header);
    if (state.failure)
        return error_host(err, "cannot save the guest's state: %s", state.failure);
    if (ftruncate(fd, 0) < 0 || pwrite_full(fd, state.data, state.position, 0) < 0)
        return error_host(err, "cannot write the guest's state: %m");
    return 0;
}

void snapshots_forget_previous(struct snapshots *snapshots)
{
    snapshots->has_previous = false;
}
