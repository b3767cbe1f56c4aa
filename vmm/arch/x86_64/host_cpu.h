/*
 * What a host's KVM offers, and what guests get of it: CPUID leaves, MSRs and a TSC rate. Pure
 * functions, for set-up, so that tests can describe hosts that they do not have.
 */
#pragma once

#include "vmm/arch/x86_64/cpuid.h"

#define MSR_TSC       0x10
#define MSR_MICROCODE 0x8b
#define MSRS_MAX      64
#define HOST_MSRS_MAX 512

/* As struct kvm_msrs, with room. */
struct msr_list {
    uint32_t count, padding;
    struct kvm_msr_entry entries[MSRS_MAX];
};

/* As struct kvm_msr_list, with room. */
struct msr_indexes {
    uint32_t count;
    uint32_t indexes[HOST_MSRS_MAX];
};

struct host_cpu {
    struct cpuid_table cpuid; /* KVM_GET_SUPPORTED_CPUID */
    struct msr_indexes msrs;  /* KVM_GET_MSR_INDEX_LIST */
    uint64_t microcode;       /* MSR 0x8b */
    bool has_xcrs;            /* KVM_CAP_XCRS: the host's kernel uses XSAVE. */
    bool scales_tsc;          /* KVM_CAP_TSC_CONTROL */
    bool takes_tsc_freq_sel;  /* HWCR's bit 24 may be set. */
};

/* In all that follows, `model` is the guest's CPUID: from cpuid_make_model(), or a snapshot's. */

/* What firmware would have set before a boot. */
void host_msrs_to_boot(const struct host_cpu *host, const struct cpuid_table *model,
                       struct msr_list *msrs);

/* The MSRs that a snapshot is to hold, in its order and without values. */
void host_msrs_to_save(const struct host_cpu *host, const struct cpuid_table *model,
                       struct msr_list *msrs);

/*
 * Turns a snapshot's list into what is to be written on this host, the TSC first. Returns false if
 * the list has an unknown MSR, is out of order, or lacks the TSC.
 */
bool host_msrs_to_restore(const struct host_cpu *host, const struct cpuid_table *model,
                          struct msr_list *msrs);

/* Whether KVM runs a guest's TSC at `guest_khz` if asked to. It accepts more than it can do. */
bool host_keeps_tsc_rate(const struct host_cpu *host, uint32_t host_khz, uint32_t guest_khz);
