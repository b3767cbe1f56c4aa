/* The CPU that the guest sees. Pure functions on tables, for set-up. */
#pragma once

#include "base/error.h"

#include <linux/kvm.h>

#define CPUID_LEAVES_MAX 256
/* A model leaves room for the topology's leaves. */
#define CPUID_MODEL_LEAVES_MAX (CPUID_LEAVES_MAX - 6)

/* As struct kvm_cpuid2, with room. */
struct cpuid_table {
    uint32_t count, padding;
    struct kvm_cpuid_entry2 leaves[CPUID_LEAVES_MAX];
};

/* One socket. APIC IDs count from 0, the threads of a core together. */
struct cpuid_topology {
    unsigned cpu_count, threads_per_core;
};

/* Turns what KVM supports into the model that all vCPUs share. */
void cpuid_make_model(struct cpuid_table *table);

void cpuid_for_vcpu(const struct cpuid_table *model, struct cpuid_topology topology,
                    unsigned apic_id, struct cpuid_table *table);

/* Fails, naming the first difference, unless `host` has the vendor and every feature of `saved`. */
int cpuid_check_model(const struct cpuid_table *saved, const struct cpuid_table *host,
                      struct error *err);

/* Reads a register as KVM would answer, 0 for a leaf that is missing. */
enum cpuid_register {
    CPUID_EAX,
    CPUID_EBX,
    CPUID_ECX,
    CPUID_EDX
};
uint32_t cpuid_read(const struct cpuid_table *table, uint32_t leaf, uint32_t subleaf,
                    enum cpuid_register which);
