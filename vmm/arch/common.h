/* What the architectures' folders share. */
#pragma once

#include "vmm/arch/arch.h"

/* vCPU threads. A byte for --early-console, if that is on. */
void arch_early_console_write(const struct machine *machine, uint8_t byte);

/* A struct that is saved as it is: its layout is the kernel's interface, and fixed. */
struct vcpu_part {
    unsigned long get, set;
    const char *failure;
};

#define VCPU_PART(name) {KVM_GET_##name, KVM_SET_##name, "KVM refuses a vCPU's " #name}

void arch_vcpu_part_state(const struct vcpu *vcpu, const struct vcpu_part *part,
                          struct state *state);

/* The time of the snapshot. Returns how far a restore is to move the guest's clocks on. */
uint64_t arch_wall_time_state(const struct machine *machine, struct state *state);
