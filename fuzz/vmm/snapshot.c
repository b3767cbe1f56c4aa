/*
 * The input is a state file. It is parsed as it is, and then with its length and checksum mended,
 * so that changes reach the body. The devices are real; KVM is a stand-in that takes everything.
 */
#include "vmm/snapshot/snapshot.h"
#include "base/sparse.h"
#include "vmm/arch/x86_64/x86.h"
#include "vmm/snapshot/body.h"

#include <assert.h>
#include <linux/if.h>
#include <linux/if_tun.h>
#include <stdio.h>
#include <string.h>
#include <sys/eventfd.h>

#define LENGTH_OFFSET    12
#define MEMORY_MAX_BYTES (8 * GIB)

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);
// NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp): the linker's names
int __wrap_ioctl(int fd, unsigned long request, void *argument);

int __wrap_ioctl(int fd, unsigned long request, void *argument)
{
    (void)fd;
    if (request == KVM_GET_SUPPORTED_CPUID)
        ((struct cpuid_table *)argument)->count = 0;
    if (request == KVM_GET_MSR_INDEX_LIST)
        ((struct msr_indexes *)argument)->count = 0;
    if (request == KVM_CHECK_EXTENSION)
        return 1;
    if (request == TUNGETIFF)
        ((struct ifreq *)argument)->ifr_flags = IFF_TAP | IFF_NO_PI | IFF_VNET_HDR;
    return request == KVM_SET_MSRS ? (int)((struct msr_list *)argument)->count : 0;
}
// NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp)

/* No path from the input is ever opened. */
static void bind_own_back_ends(struct config *config, int disk_fd, int link_fd)
{
    for (unsigned i = 0; i < config->drive_count; i++) {
        config->drives[i].block =
            (struct block_config){.read_only = config->drives[i].block.read_only,
                                  .raw = true,
                                  .engine = BLOCK_ENGINE_SYNC};
        snprintf(config->drives[i].block.path, PATH_MAX, "/proc/self/fd/%d", disk_fd);
    }
    for (unsigned i = 0; i < config->interface_count; i++)
        config->interfaces[i].net = (struct net_config){NET_TAP_FD, .fd = link_fd};
    snprintf(config->vsock.path, PATH_MAX, "/tmp/thimble-fuzz-snapshot-%d", getpid());
    if (config->console.backend != CONSOLE_OFF)
        config->console = (struct console_config){CONSOLE_FILE, "/dev/null"};
    config->huge_pages = config->track_dirty_pages = false;
}

/* The host has whatever CPU the snapshot wants. */
static void adopt_cpu(struct machine *machine, struct state body)
{
    struct error err;

    if (arch_cpu_model_state(machine, &body, &err) < 0 || !body.failure)
        machine->arch->host.cpuid = machine->arch->cpu_model;
}

static void restore(struct saved_guest *saved, struct config *config)
{
    AUTO_CLOSE int disk_fd = memfd_create("disk", MFD_CLOEXEC);
    AUTO_CLOSE int link_fd = eventfd(0, EFD_NONBLOCK);
    AUTO_CLOSE int control_fd = eventfd(0, EFD_NONBLOCK);
    struct error err;

    if (ftruncate(disk_fd, MIB) < 0 || config->memory_bytes > MEMORY_MAX_BYTES)
        return;
    bind_own_back_ends(config, disk_fd, link_fd);
    struct machine *machine =
        machine_create(config, -1, &(struct console_stdio){-1, -1}, control_fd, &err);
    if (!machine)
        return;
    if (arch_create(machine, &err) == 0) {
        for_each_vcpu (vcpu, machine)
            *vcpu =
                (struct vcpu){machine, (unsigned)(vcpu - machine->vcpus), -1, .kick = KICK_CLOSED};
        adopt_cpu(machine, saved->file.body);
        if (snapshot_restore(saved, machine, &err) == 0)
            assert(saved->file.body.position == saved->file.body.size_bytes);
    }
    machine_destroy(machine);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    AUTO_FREE uint8_t *bytes = memcpy(malloc(size + 1), data, size);
    struct saved_guest saved = {.path = "input"};
    struct snapshot_outline outline = {0};
    struct error err;

    snapshot_file_parse(&saved.file, bytes, size, &err);
    if (size < SNAPSHOT_HEADER_BYTES + sizeof(uint32_t))
        return 0;
    memcpy(bytes + LENGTH_OFFSET, &(uint32_t){(uint32_t)size}, sizeof(uint32_t));
    uint32_t crc = snapshot_crc(bytes, size - sizeof(crc));
    memcpy(bytes + size - sizeof(crc), &crc, sizeof(crc));
    if (snapshot_file_parse(&saved.file, bytes, size, &err) < 0)
        return 0;

    struct config *config = sparse_alloc(sizeof(*config));
    assert(config);
    config_init(config);
    snprintf(config->restore.state_path, PATH_MAX, "%s", saved.path);
    snapshot_outline_state(&outline, &saved.file.body);
    if (!saved.file.body.failure &&
        config_load_machine(config, outline.json, outline.json_bytes, &err) == 0)
        restore(&saved, config);
    munmap(config, sizeof(*config));
    return 0;
}
