#include "vmm/arch/x86_64/host_cpu.h"

#include "boot/x86_64/layout.h"

#include <asm/kvm_para.h>

/* Without these Linux turns off PAT and fast string copies. */
#define MSR_MISC_ENABLE          0x1a0
#define MISC_FAST_STRINGS_NO_PMU (BIT(0) | BIT(11) | BIT(12))
#define MSR_MTRR_DEFAULT         0x2ff
#define MTRR_ON_WRITE_BACK       (BIT(11) | 6)
/*
 * The hole below 4 GiB is uncached. Else Linux maps ACPI's registers as write-back, and then
 * refuses pvpanic's driver an uncached mapping of the same page.
 */
#define MSR_MTRR_BASE   0x200
#define MSR_MTRR_MASK   0x201
#define MTRR_MASK_VALID BIT(11)

/* Linux calls it a firmware bug if an AMD CPU does not say that its TSC has a fixed rate. */
#define MSR_HWCR          0xc0010015
#define HWCR_TSC_FREQ_SEL BIT(24)

/* Within its tsc_tolerance_ppm, of which this is the default, KVM takes two rates for the same. */
#define TSC_TOLERANCE_PPM 250

/* Every MSR that holds state of the guest's, in the order of a snapshot. */
static const struct saved_msr {
    uint32_t index;
    struct cpuid_feature features[2]; /* If there are any, a guest with none lacks the MSR. */
    bool unlisted;                    /* KVM may have it, and not say so in its list. */
} saved_msrs[] = {
    {MSR_TSC},
    {0x3a},                                /* FEATURE_CONTROL */
    {0x3b, {{0x7, 0, CPUID_EBX, BIT(1)}}}, /* TSC_ADJUST */
    /* SPEC_CTRL, for IBRS, STIBP or SSBD as either vendor announces them. */
    {0x48,
     {{0x7, 0, CPUID_EDX, BIT(26) | BIT(27) | BIT(31)},
      {0x80000008, 0, CPUID_EBX, BIT(14) | BIT(15) | BIT(24)}}},
    {0xe1, {{0x7, 0, CPUID_ECX, BIT(5)}}},   /* UMWAIT_CONTROL */
    {0x10a, {{0x7, 0, CPUID_EDX, BIT(29)}}}, /* ARCH_CAPABILITIES, which newer hosts check */
    /* TSX_CTRL, which a guest finds through ARCH_CAPABILITIES. */
    {0x122, {{0x7, 0, CPUID_EDX, BIT(29)}}, .unlisted = true},
    {0x140}, /* MISC_FEATURES_ENABLES */
    {0x174}, /* SYSENTER_CS */
    {0x175}, /* SYSENTER_ESP */
    {0x176}, /* SYSENTER_EIP */
    {0x17a}, /* MCG_STATUS */
    {MSR_MISC_ENABLE},
    {0x1c4, {{0xd, 1, CPUID_EAX, BIT(4)}}}, /* XFD */
    {0x1c5, {{0xd, 1, CPUID_EAX, BIT(4)}}}, /* XFD_ERR */
    {0x277},                                /* PAT */
    /* With no device memory, KVM ignores the other MTRRs. */
    {MSR_MTRR_DEFAULT, .unlisted = true},
    {0xd90, {{0x7, 0, CPUID_EBX, BIT(14)}}},                  /* BNDCFGS */
    {0xda0, {{0xd, 1, CPUID_EAX, BIT(3)}}, .unlisted = true}, /* XSS */
    {0xc0000081},                                             /* STAR */
    {0xc0000082},                                             /* LSTAR */
    {0xc0000083},                                             /* CSTAR */
    {0xc0000084},                                             /* SFMASK */
    {0xc0000102},                                             /* KERNEL_GS_BASE */
    /* TSC_AUX, for RDTSCP or RDPID. */
    {0xc0000103, {{0x80000001, 0, CPUID_EDX, BIT(27)}, {0x7, 0, CPUID_ECX, BIT(22)}}},
    {MSR_HWCR},
    {0xc001011f, {{0x80000008, 0, CPUID_EBX, BIT(25)}}}, /* VIRT_SPEC_CTRL */
    {MSR_KVM_SYSTEM_TIME_NEW},
    {MSR_KVM_PV_EOI_EN},
    {MSR_KVM_POLL_CONTROL},
    {0x6e0}, /* TSC_DEADLINE: last, since it is measured against the TSC. */
};

_Static_assert(ARRAY_SIZE(saved_msrs) < MSRS_MAX, "a list holds them all, and the microcode");

static bool guest_has(const struct cpuid_table *model, const struct saved_msr *msr)
{
    return !msr->features[0].bits || cpuid_has(model, &msr->features[0]) ||
           cpuid_has(model, &msr->features[1]);
}

static bool host_has(const struct host_cpu *host, const struct saved_msr *msr)
{
    for (uint32_t i = 0; i < host->msrs.count; i++)
        if (host->msrs.indexes[i] == msr->index)
            return true;
    return msr->unlisted;
}

static void add(struct msr_list *msrs, uint32_t index, uint64_t value)
{
    msrs->entries[msrs->count++] = (struct kvm_msr_entry){.index = index, .data = value};
}

void host_msrs_to_boot(const struct host_cpu *host, const struct cpuid_table *model,
                       struct msr_list *msrs)
{
    uint64_t hole_mask = BIT(cpuid_address_bits(model)) - (X86_HOLE_END - X86_HOLE_START);

    *msrs = (struct msr_list){0};
    add(msrs, MSR_MTRR_DEFAULT, MTRR_ON_WRITE_BACK);
    add(msrs, MSR_MISC_ENABLE, MISC_FAST_STRINGS_NO_PMU);
    add(msrs, MSR_MTRR_BASE, X86_HOLE_START);
    add(msrs, MSR_MTRR_MASK, hole_mask | MTRR_MASK_VALID);
    /* Linux judges by it which errata and attacks it must work around. */
    add(msrs, MSR_MICROCODE, host->microcode);
    if (cpuid_is_amd(model) && host->takes_tsc_freq_sel)
        add(msrs, MSR_HWCR, HWCR_TSC_FREQ_SEL);
}

void host_msrs_to_save(const struct host_cpu *host, const struct cpuid_table *model,
                       struct msr_list *msrs)
{
    *msrs = (struct msr_list){0};
    for (const struct saved_msr *msr = saved_msrs; msr < saved_msrs + ARRAY_SIZE(saved_msrs); msr++)
        if (guest_has(model, msr) && host_has(host, msr))
            add(msrs, msr->index, 0);
}

/*
 * A snapshot may hold any MSR that KVM would read, and KVM reads some that it refuses to write. One
 * that the guest has set and this host lacks stays in the list, for KVM to refuse.
 */
bool host_msrs_to_restore(const struct host_cpu *host, const struct cpuid_table *model,
                          struct msr_list *msrs)
{
    const struct msr_list saved = *msrs;
    uint32_t next = 0;

    msrs->count = 0;
    for (const struct saved_msr *msr = saved_msrs; msr < saved_msrs + ARRAY_SIZE(saved_msrs);
         msr++) {
        if (next == saved.count || saved.entries[next].index != msr->index)
            continue;
        uint64_t value = saved.entries[next++].data;

        if (msr->index == MSR_HWCR && !host->takes_tsc_freq_sel)
            value &= ~HWCR_TSC_FREQ_SEL;
        if (guest_has(model, msr) && (value || host_has(host, msr)))
            add(msrs, msr->index, value);
    }
    /* It is not saved: the guest now runs on this host's. */
    add(msrs, MSR_MICROCODE, host->microcode);
    return next == saved.count && msrs->entries[0].index == MSR_TSC;
}

/* Without scaling, KVM fakes a higher rate by moving the TSC on at each exit: it then runs in
 * jumps. */
bool host_keeps_tsc_rate(const struct host_cpu *host, uint32_t host_khz, uint32_t guest_khz)
{
    const uint64_t million = 1000000;

    return guest_khz > 0 &&
           (host->scales_tsc || (guest_khz >= host_khz * (million - TSC_TOLERANCE_PPM) / million &&
                                 guest_khz <= host_khz * (million + TSC_TOLERANCE_PPM) / million));
}
