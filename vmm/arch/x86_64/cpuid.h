/* The CPU that the guest sees. Pure functions on tables, for set-up. */
#pragma once

#include "base/error.h"

#include <asm/kvm_para.h>
#include <linux/kvm.h>

#define LEAF_VENDOR       0x0
#define LEAF_FEATURES     0x1
#define LEAF_CACHES       0x4
#define LEAF_TOPOLOGY     0xb
#define LEAF_XSAVE        0xd
#define LEAF_TOPOLOGY_V2  0x1f
#define LEAF_AMD_MAX      0x80000000
#define LEAF_AMD_FEATURES 0x80000001
#define LEAF_AMD_SIZES    0x80000008
#define LEAF_AMD_CACHES   0x8000001d
#define LEAF_AMD_TOPOLOGY 0x8000001e
#define LEAF_AMD_MORE     0x80000021

/* Those whose state a snapshot holds and that leave the host kernel little to do for the guest. */
#define CPUID_PARAVIRTUAL_FEATURES                                                                 \
    (BIT(KVM_FEATURE_CLOCKSOURCE2) | BIT(KVM_FEATURE_CLOCKSOURCE_STABLE_BIT) |                     \
     BIT(KVM_FEATURE_NOP_IO_DELAY) | BIT(KVM_FEATURE_PV_EOI) | BIT(KVM_FEATURE_PV_UNHALT) |        \
     BIT(KVM_FEATURE_PV_SEND_IPI) | BIT(KVM_FEATURE_POLL_CONTROL))

/* The TSC deadline timer and the hypervisor, which KVM has but need not announce. */
#define CPUID_ECX_ALWAYS (BIT(24) | BIT(31))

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

/* Reads a register as KVM would answer, 0 for a leaf that is missing. */
enum cpuid_register {
    CPUID_EAX,
    CPUID_EBX,
    CPUID_ECX,
    CPUID_EDX
};
uint32_t cpuid_read(const struct cpuid_table *table, uint32_t leaf, uint32_t subleaf,
                    enum cpuid_register which);
/* The register itself, or NULL. */
uint32_t *cpuid_find(const struct cpuid_table *table, uint32_t leaf, uint32_t subleaf,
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
