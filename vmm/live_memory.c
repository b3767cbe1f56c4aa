/* PUT /memory: what a migration and a trim ask of a guest that runs. See docs/api.md. */
#include "base/io.h"
#include "vmm/kvm.h"
#include "vmm/monitor.h"
#include "vmm/ram.h"

#include <fcntl.h>
#include <string.h>
#include <sys/mman.h>

/* A slowed guest rests once in each such period. */
#define SLOW_PERIOD_NS    (32 * NS_PER_MS)
#define MIRROR_UNIT_BYTES (64 * KIB)

void live_memory_brake(struct monitor *monitor)
{
    struct brake *brake = &monitor->brake;

    if (monitor->state != GUEST_RUNNING)
        return;
    brake->is_resting = brake->slow_percent > 0 && !brake->is_resting;
    for_each_vcpu (vcpu, monitor->machine)
        (brake->is_resting ? vcpu_request_pause : vcpu_request_run)(vcpu);

    unsigned percent = brake->is_resting ? brake->slow_percent : 100 - brake->slow_percent;
    if (brake->slow_percent > 0)
        monitor->brake_ns = monotonic_ns() + SLOW_PERIOD_NS * percent / 100;
}

/* A device marks a buffer as dirty before it fills it, so each must come to rest for a moment. */
static void take_dirty_pages(struct monitor *monitor, const struct memory_request *request,
                             uint64_t *pages, uint64_t disk_writes[CONFIG_DRIVES_MAX])
{
    struct machine *machine = monitor->machine;
    const struct config *config = monitor->config;

    for_each_device (device, machine)
        virtio_device_request(device->virtio, VIRTIO_PAUSED);
    control_wait_for_devices(monitor);
    for (uint64_t i = 0; i < ram_bitmap_words(&machine->memory, machine->memory.size_bytes); i++)
        pages[i] = atomic_exchange(&machine->memory.dirty[i], 0);
    snapshots_forget_previous(monitor->snapshots);

    for (unsigned i = 0; i < machine->layout.device_count; i++) {
        struct virtio_device *device = machine->devices[i].virtio;
        const struct virtio_counters *counters = virtio_device_counters(device);
        bool is_writable_disk = i < config->drive_count && !config->drives[i].block.read_only;

        if (is_writable_disk)
            disk_writes[i] = counters->requests_out + counters->errors;
        if (monitor->state == GUEST_RUNNING && !(is_writable_disk && request->hold_disks))
            virtio_device_request(device, VIRTIO_RUNNING);
    }
    if (request->slow_percent != monitor->brake.slow_percent)
        monitor->brake_ns = 0;
    monitor->brake = (struct brake){true, monitor->brake.is_resting, request->slow_percent};
}

static int list_pages(struct monitor *monitor, const struct memory_request *request,
                      struct memory_hints hints, int fd)
{
    const struct guest_memory *memory = &monitor->machine->memory;
    size_t length = ram_bitmap_words(memory, memory->size_bytes) * sizeof(uint64_t);
    uint64_t disk_writes[CONFIG_DRIVES_MAX] = {0};

    if (request->action == MEMORY_LIST_DIRTY)
        take_dirty_pages(monitor, request, hints.used, disk_writes);
    else
        memory_mark_used(memory, hints);
    return pwrite_full(fd, hints.used, length, 0) < 0
               ? -1
               : pwrite_full(fd, disk_writes, sizeof(disk_writes), length);
}

/* Reading and comparing is several times as fast as writing. */
static int mirror(const uint8_t *host, uint64_t offset, uint64_t end, int fd)
{
    uint8_t unit[MIRROR_UNIT_BYTES];

    for (; offset < end; offset += sizeof(unit)) {
        size_t length = min_u64(end - offset, sizeof(unit));

        if ((pread_full(fd, unit, length, offset) != (ssize_t)length ||
             memcmp(unit, host + offset, length) != 0) &&
            pwrite_full(fd, host + offset, length, offset) < 0)
            return -1;
    }
    return 0;
}

static int copy_ranges(const struct guest_memory *memory, const struct memory_request *request,
                       int fd)
{
    for (uint64_t i = 0, position = 0; i < request->count; i += 2) {
        uint64_t offset = request->ranges[i], length = request->ranges[i + 1];

        errno = EFAULT;
        if (!range_fits(offset, length, memory->size_bytes) ||
            (request->action == MEMORY_MIRROR
                 ? mirror(memory->host, offset, offset + length, fd)
                 : pwrite_full(fd, memory->host + offset, length, position)))
            return -1;
        position += length;
    }
    return 0;
}

/* The whole pages in each range lose their content, and count as unwritten. */
static int discard(const struct guest_memory *memory, const struct memory_request *request,
                   uint64_t *discarded, struct error *err)
{
    unsigned shift = memory->page_shift;

    for (unsigned i = 0; i < request->count; i += 2) {
        uint8_t *host = guest_memory_at(memory, GPA(request->ranges[i]), request->ranges[i + 1]);

        if (!host)
            return error_config(err, "a range is not in the guest's memory");

        uint64_t page = align_up((uint64_t)(host - memory->host), BIT(shift)) >> shift;
        uint64_t end = ((uint64_t)(host - memory->host) + request->ranges[i + 1]) >> shift;
        if (page < end &&
            madvise(memory->host + (page << shift), (end - page) << shift, MADV_DONTNEED))
            return error_host(err, "cannot give memory back: %m");
        for (; page < end; page++) {
            discarded[page / 64] |= BIT(page % 64);
            if (memory->dirty)
                memory->dirty[page / 64] &= ~BIT(page % 64);
        }
    }
    return 0;
}

int live_memory_serve(struct monitor *monitor, const struct memory_request *request,
                      struct error *err)
{
    struct memory_hints hints = snapshots_hints(monitor->snapshots, monitor->jail.pagemap_fd);
    const struct guest_memory *memory = &monitor->machine->memory;
    enum memory_action action = request->action;

    if (memory->dirty && (action == MEMORY_LIST_DIRTY || action == MEMORY_DISCARD) &&
        kvm_collect_dirty_pages(monitor->machine, hints.used, err) < 0)
        return -1;
    if (action == MEMORY_DISCARD)
        return discard(memory, request, hints.discarded, err);

    AUTO_CLOSE int fd = open(request->path, O_RDWR | O_CREAT | O_NOFOLLOW | O_CLOEXEC, 0600);
    if (fd >= 0 && action == MEMORY_SAVE_STATE)
        return snapshots_save_state(monitor->snapshots, fd, err);
    if (fd < 0 || (action == MEMORY_COPY || action == MEMORY_MIRROR
                       ? copy_ranges(memory, request, fd)
                       : list_pages(monitor, request, hints, fd)))
        return error_host(err, "cannot write %s: %m", request->path);
    return 0;
}
