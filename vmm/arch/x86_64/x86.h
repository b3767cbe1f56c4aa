/* What the files of this folder share. */
#pragma once

#include "vmm/arch/common.h"
#include "vmm/arch/x86_64/host_cpu.h"
#include "vmm/arch/x86_64/ioapic.h"

#include <pthread.h>

#define PORT_EARLY_CONSOLE 0x3f8
#define PORT_RESET         0xcf9

struct arch_machine {
    struct host_cpu host;
    struct cpuid_table cpu_model;

    /* vCPUs change the I/O APIC and count their changes; the control thread routes them. */
    pthread_mutex_t lock;
    struct ioapic ioapic;
    _Atomic uint32_t changes, changes_routed;
    struct ioapic_route routes[IOAPIC_PINS_MAX]; /* What KVM has. */

    uint32_t tsc_khz;
    uint64_t clock_skip_ns; /* How far a restore moves the guest's clocks on. */
    uint64_t pvclock_msr;   /* The first vCPU's, at the last save. */
};

int x86_set_cpuid(const struct vcpu *vcpu, struct error *err);
