/*
 * What KVM says on some servers. These are written from the vendors' manuals and from the source of
 * Linux 6.12, with what is known of older versions. None was captured from a machine.
 */
#pragma once

#include "vmm/arch/x86_64/host_cpu.h"

enum cpu {
    SKYLAKE,
    ICE_LAKE,
    SAPPHIRE_RAPIDS,
    ROME,
    GENOA,
    CPUS
};

enum host_kernel {
    LINUX_5_10,
    LINUX_6_1,
    LINUX_6_12,
    KERNELS
};

void describe(struct host_cpu *host, enum cpu cpu, enum host_kernel kernel);

/* The registers of a leaf from EAX on, to change. A missing leaf is added. */
uint32_t *registers_of(struct cpuid_table *table, uint32_t leaf, uint32_t subleaf);
void remove_msr(struct host_cpu *host, uint32_t index);
