/* What the files of this folder share. Linux's Documentation/virt/kvm/api.rst has the interface. */
#pragma once

#include "vmm/arch/common.h"

#include <linux/kvm.h>

#define REGISTERS_MAX 1024
#define FAILURE_BYTES 160

/* The ID of a 64-bit field of struct kvm_regs. */
#define CORE_REGISTER(field)                                                                       \
    (KVM_REG_ARM64 | KVM_REG_SIZE_U64 | KVM_REG_ARM_CORE | KVM_REG_ARM_CORE_REG(field))

/* As struct kvm_reg_list, with room. */
struct register_list {
    uint64_t count, ids[REGISTERS_MAX];
};

struct arch_machine {
    int gic_fd;             /* After set-up, only for snapshots. */
    uint64_t clock_skip_ns; /* How far a restore moves the guest's counters on. */
    char failure[FAILURE_BYTES];
    struct register_list registers; /* The same for every vCPU. */
};

/* The vCPU's thread, or set-up. `value` is as wide as `id` says. They return -1 with errno. */
int arm64_get_register(const struct vcpu *vcpu, uint64_t id, void *value);
int arm64_set_register(const struct vcpu *vcpu, uint64_t id, const void *value);

/* Set-up. Resets every vCPU, with all but the first powered off, and completes the GIC. */
int arm64_reset(struct machine *machine, struct error *err);

/* The control thread. gic_create() comes before the vCPUs, and gic_complete() after them. */
int gic_create(struct machine *machine, struct error *err);
int gic_complete(const struct machine *machine, struct error *err);
/* Only while every vCPU is paused. */
void gic_state(const struct machine *machine, struct state *state);
/* Ends set-up. Without an API, the monitor then has no way left to the GIC's registers. */
void gic_let_go(struct machine *machine);
