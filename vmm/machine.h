/*
 * One guest: its RAM, devices and vCPUs. The control thread builds it in this order, and only then
 * creates threads; from there on the fields are read-only but for the atomics.
 *
 *     machine_create, machine_open_kernel, kvm_open, machine_load_kernel, kvm_create_vm,
 *         arch_prepare_boot, kvm_connect_devices
 *     machine_create, kvm_open, kvm_create_vm, snapshot_restore, kvm_connect_devices
 */
#pragma once

#include "boot/boot.h"
#include "vmm/config/config.h"
#include "vmm/ending.h"
#include "vmm/vcpu.h"

struct machine_device {
    struct virtio_device *virtio;
    const char *kind, *id;
    unsigned number;    /* Among those of its kind. */
    const char *socket; /* To be unlinked at the end, or NULL. */
};

struct machine {
    const struct config *config;
    struct guest_memory memory;
    struct virtio_host host;
    struct boot_machine layout;
    struct boot_entry entry;
    int memory_fd; /* The snapshot that RAM is mapped from, or -1. It holds a shared lock. */
    int kvm_fd, vm_fd;
    struct arch_machine *arch;
    _Atomic(enum ending) ending; /* The guest's own doing. */

    /* Drives, interfaces, vsock, console. layout.device_count counts them. */
    struct machine_device devices[CONFIG_DEVICES_MAX];
    struct virtio_device *console;
    struct vcpu vcpus[CONFIG_VCPUS_MAX];
};

#define for_each_device(device, machine)                                                           \
    for (const struct machine_device *(device) = (machine)->devices;                               \
         (device) < (machine)->devices + (machine)->layout.device_count; (device)++)

#define for_each_vcpu(vcpu, machine)                                                               \
    for (struct vcpu * (vcpu) = (machine)->vcpus;                                                  \
         (vcpu) < (machine)->vcpus + (machine)->layout.cpu_count; (vcpu)++)

/*
 * Makes RAM and the devices. `memory_fd` is a snapshot's memory or -1, and is taken over. So are
 * those of `stdio` that come back as -1.
 */
struct machine *machine_create(const struct config *config, int memory_fd,
                               struct console_stdio *stdio, int control_fd, struct error *err);

/* The files of a boot. Close them with boot_close_files(). */
struct kernel_source {
    struct boot_request request;
    char default_path[PATH_MAX];
};

/* Reads nothing. */
int machine_open_kernel(const struct machine *machine, struct kernel_source *source,
                        struct error *err);
int machine_load_kernel(struct machine *machine, const struct kernel_source *source,
                        struct error *err);
/* Gives the guest a new generation ID, without the interrupt. */
int machine_new_generation(struct machine *machine, struct error *err);

/* After VIRTIO_FLUSHED was waited for: fails if a device did not flush. */
int machine_check_flush(const struct machine *machine, struct error *err);

void machine_unlink_sockets(const struct machine *machine);
/* Only while it has no threads. */
void machine_destroy(struct machine *machine);
