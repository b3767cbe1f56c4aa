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

/* Chooses, from what KVM supports, the model that all vCPUs of a new guest share. */
void cpuid_make_model(const struct cpuid_table *supported, struct cpuid_table *model);

void cpuid_for_vcpu(const struct cpuid_table *model, struct cpuid_topology topology,
                    unsigned apic_id, struct cpuid_table *table);

/*
 * Fails, naming the first difference, unless KVM supports the vendor and every feature of `saved`.
 * A saved guest keeps features that a new one is not offered, but for those that none may have.
 */
int cpuid_check_model(const struct cpuid_table *saved, const struct cpuid_table *supported,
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

struct cpuid_feature {
    uint32_t leaf, subleaf;
    enum cpuid_register which;
    uint32_t bits;
};

/* Whether any of those bits is set. */
bool cpuid_has(const struct cpuid_table *table, const struct cpuid_feature *feature);
bool cpuid_is_amd(const struct cpuid_table *table);
unsigned cpuid_address_bits(const struct cpuid_table *table);
