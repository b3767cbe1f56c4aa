/* What each vCPU and device thread is to be: its name, its filter and its descriptors. Set-up. */
#pragma once

#include "vmm/machine.h"
#include "vmm/vmm_jail.h"

#define THREAD_NAME_BYTES 16
#define THREAD_FDS_MAX    (CONFIG_DEVICES_MAX + VIRTIO_DEVICE_FDS_MAX + 4)

struct thread_plan {
    char name[THREAD_NAME_BYTES];
    enum jail_role role;
    struct vcpu *vcpu; /* It has one of these two. */
    struct virtio_device *device;
    int fds[THREAD_FDS_MAX];
    size_t fd_count;
};

/* The vCPUs come first. The control thread is not among them. */
static inline unsigned thread_count(const struct machine *machine)
{
    return machine->layout.cpu_count + machine->layout.device_count;
}

void thread_plan(struct thread_plan *thread, struct machine *machine, unsigned index);
