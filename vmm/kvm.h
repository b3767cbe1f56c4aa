/* The VM in KVM, as far as all architectures share it. Control thread only. */
#pragma once

#include "vmm/machine.h"

#include <linux/kvm.h>

int kvm_open(struct machine *machine, struct error *err);

/* Makes the VM, its memory slots, its interrupt controller and its vCPUs. */
int kvm_create_vm(struct machine *machine, struct error *err);

/*
 * Registers ioeventfds and irqfds, and closes /dev/kvm. It comes last because each registration
 * starts a grace period that a later change of slots would wait for.
 */
int kvm_connect_devices(struct machine *machine, struct error *err);
void kvm_destroy_vm(struct machine *machine);

/* Has KVM map these bytes of the memory now, where it can: on x86-64, since Linux 6.11. */
void kvm_map_ahead(const struct machine *machine, uint64_t offset, uint64_t length);

/* Adds the pages that the guest wrote to machine->memory.dirty. `scratch` is as large as that. */
int kvm_collect_dirty_pages(struct machine *machine, uint64_t *scratch, struct error *err);

/* An ioctl whose failure is reported under the request's name. */
#define kvm_call(fd, request, argument, err)                                                       \
    kvm_call_named(fd, request, #request, (uintptr_t)(argument), err)
int kvm_call_named(int fd, unsigned long request, const char *name, uintptr_t argument,
                   struct error *err);
