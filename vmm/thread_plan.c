#include "vmm/thread_plan.h"

#include <stdio.h>

static const enum jail_role device_roles[] = {
    [VIRTIO_ROLE_BLOCK_URING] = JAIL_BLOCK_URING,
    [VIRTIO_ROLE_BLOCK_SYNC] = JAIL_BLOCK_SYNC,
    [VIRTIO_ROLE_NET] = JAIL_NET,
    [VIRTIO_ROLE_VSOCK] = JAIL_VSOCK,
    [VIRTIO_ROLE_CONSOLE] = JAIL_CONSOLE,
};

static void keep(struct thread_plan *thread, int fd)
{
    thread->fds[thread->fd_count++] = fd;
}

static void plan_vcpu(struct thread_plan *thread, struct vcpu *vcpu)
{
    snprintf(thread->name, THREAD_NAME_BYTES, "vcpu%u", vcpu->index);
    thread->role = JAIL_VCPU;
    thread->vcpu = vcpu;
    keep(thread, vcpu->fd);
    keep(thread, vcpu->kick.receive_fd);
    keep(thread, vcpu->kick.signal_fd);
    for_each_device (device, vcpu->machine)
        keep(thread, virtio_device_wake_fd(device->virtio));
}

static void plan_device(struct thread_plan *thread, const struct machine_device *device)
{
    thread->role = device_roles[virtio_device_role(device->virtio)];
    if (thread->role == JAIL_VSOCK || thread->role == JAIL_CONSOLE)
        snprintf(thread->name, THREAD_NAME_BYTES, "%s", device->kind);
    else
        snprintf(thread->name, THREAD_NAME_BYTES, "%s%u", device->kind, device->number);
    thread->device = device->virtio;
    thread->fd_count = virtio_device_own_fds(device->virtio, thread->fds);
    keep(thread, virtio_device_wake_fd(device->virtio));
    keep(thread, virtio_device_irq_fd(device->virtio));
}

void thread_plan(struct thread_plan *thread, struct machine *machine, unsigned index)
{
    *thread = (struct thread_plan){0};
    if (index < machine->layout.cpu_count)
        plan_vcpu(thread, &machine->vcpus[index]);
    else
        plan_device(thread, &machine->devices[index - machine->layout.cpu_count]);
    keep(thread, machine->host.control_fd);
    keep(thread, STDERR_FILENO);
}
