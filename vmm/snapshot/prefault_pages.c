#include "vmm/snapshot/prefault_pages.h"

#include "base/io.h"
#include "base/log.h"
#include "vmm/kvm.h"
#include "vmm/ram.h"

#include <fcntl.h>
#include <sys/mman.h>

static bool is_whole_pages(const struct guest_memory *memory, const struct prefault_run *run)
{
    return range_fits(run->offset, run->length, memory->size_bytes) &&
           (run->offset | run->length) % BIT(memory->page_shift) == 0;
}

int snapshot_open_prefault(const char *path, struct error *err)
{
    int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);

    return fd >= 0 ? fd
                   : error_config(err, "cannot open prefault list %s: %m; check the path", path);
}

int snapshot_prefault_early(const struct machine *machine, int fd, struct prefault_list *list,
                            struct error *err)
{
    const struct guest_memory *memory = &machine->memory;
    struct prefault_run *runs = list->runs;
    ssize_t length = pread_full(fd, runs, sizeof(list->runs), 0);
    bool is_sound =
        length >= 0 && length < (ssize_t)sizeof(list->runs) && length % sizeof(*runs) == 0;
    size_t count = is_sound ? (size_t)length / sizeof(*runs) : 0;

    for (size_t i = 0; i < count; i++)
        is_sound &= is_whole_pages(memory, &runs[i]);
    if (!is_sound)
        log_warning(
            "ignoring prefault list %s: it must be a file of at most %d runs of whole pages "
            "of this snapshot",
            machine->config->prefault_path, PREFAULT_RUNS_MAX);
    list->count = is_sound ? count : 0;

    for (size_t i = 0; i < list->count; i++) {
        if (ram_copy_huge_pages(memory, machine->memory_fd, runs[i].offset, runs[i].length, err) <
            0)
            return -1;
    }
    return 0;
}

/* Where the host's kernel is too old for either call, the guest takes its faults as it would have.
 */
void snapshot_prefault(const struct machine *machine, const struct prefault_list *list)
{
    for (const struct prefault_run *run = list->runs; run < list->runs + list->count; run++) {
        if (madvise(machine->memory.host + run->offset, run->length, MADV_POPULATE_WRITE) == 0)
            kvm_map_ahead(machine, run->offset, run->length);
    }
}
