/*
 * io-native WORKLOAD MILLISECONDS: prints its rate a second, and the nanoseconds of CPU time that
 * the device's thread (or without a device, the process) spent on each unit.
 */
#include "tests/bench/io/native.h"

#include "jail/jail_thread.h"

#include <stdio.h>
#include <string.h>

#define CALLS_PER_LOOK 64

static const struct workload {
    const char *name;
    uint64_t (*run)(void);
    uint64_t unit;
} workloads[] = {
    {"disk-cached", disk_cached, 1},
    {"disk-direct", disk_direct, 1},
    {"vsock-from-guest", vsock_from_guest, MIB},
    {"vsock-to-guest", vsock_to_guest, MIB},
    {"unix-stream", unix_stream, MIB},
    {"net-frames", net_frames, 1},
    {"net-segments", net_segments, 1},
    {"tap-frames", tap_frames, 1},
    {"tap-segments", tap_segments, 1},
};

static clockid_t cpu_clock = CLOCK_PROCESS_CPUTIME_ID;
static uint64_t duration_ns, start_ns, start_cpu_ns;

static void *jailed_thread(void *role)
{
    struct virtio_device *device = guest.device;
    int fds[VIRTIO_DEVICE_FDS_MAX + 4] = {STDERR_FILENO, guest.host.control_fd,
                                          virtio_device_wake_fd(device),
                                          virtio_device_irq_fd(device)};
    struct error error;

    if (jail_keep_only_fds(fds, 4 + virtio_device_own_fds(device, fds + 4), &error) < 0 ||
        jail_install_filter(&vmm_jail, *(enum jail_role *)role, false, &error) < 0)
        errx(1, "%s", error.message);
    virtio_device_run(device);
}

void native_start(struct virtio_device *device, enum jail_role role, const struct error *err)
{
    pthread_t thread;

    guest_attach(device, err);
    device->unthreaded = false;
    if (pthread_create(&thread, NULL, jailed_thread, &role) != 0 ||
        pthread_getcpuclockid(thread, &cpu_clock) != 0)
        errx(1, "cannot start the device's thread");
    driver_start(0, VIRTQ_SIZE_MAX);
}

uint64_t native_begin(void)
{
    start_cpu_ns = clock_ns(cpu_clock);
    start_ns = monotonic_ns();
    return start_ns + duration_ns;
}

bool native_is_over(void)
{
    static unsigned calls;
    static bool over;

    if (++calls % CALLS_PER_LOOK == 0)
        over = monotonic_ns() - start_ns >= duration_ns;
    return over;
}

static void measure(const struct workload *workload)
{
    guest_init();
    /* As in a monitor that takes no diff snapshots. */
    guest.memory.dirty = NULL;

    double units = (double)workload->run() / (double)workload->unit;
    double elapsed_ns = (double)(monotonic_ns() - start_ns);
    double cpu_ns = (double)(clock_ns(cpu_clock) - start_cpu_ns);
    if (guest.device && (guest.device->counters.errors || guest.device->counters.dropped))
        errx(1, "the device failed or dropped some of the work");
    printf("%.0f %.0f\n", units * (double)NS_PER_S / elapsed_ns, cpu_ns / units);
}

int main(int argc, char **argv)
{
    duration_ns = argc == 3 ? strtoull(argv[2], NULL, 10) * NS_PER_MS : 0;
    for (size_t i = 0; i < ARRAY_SIZE(workloads) && duration_ns > 0; i++) {
        if (strcmp(argv[1], workloads[i].name) == 0) {
            measure(&workloads[i]);
            return 0;
        }
    }
    fputs("usage: io-native WORKLOAD MILLISECONDS, with one of:\n", stderr);
    for (size_t i = 0; i < ARRAY_SIZE(workloads); i++)
        fprintf(stderr, "  %s\n", workloads[i].name);
    return 2;
}
