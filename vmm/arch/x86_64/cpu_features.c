#include "vmm/arch/x86_64/cpu_features.h"

#include <stdio.h>
#include <string.h>

#define NAME_BYTES 48
#define LIST_BYTES 640

#define XSAVE_AVX_PART       2
#define LINEAR_ADDRESS_FIELD 0xff00
#define LINEAR_ADDRESS_48    (48 << 8)

/* Where a set bit promises the guest something. */
static const struct feature_register {
    uint32_t leaf, subleaf;
    enum cpuid_register which;
    const char *names;  /* From bit 0 on, mostly as in /proc/cpuinfo; "-" for none. */
    uint32_t forbidden; /* Not even to a saved guest. */
    uint32_t unneeded;  /* KVM need not support these: mostly, that string instructions are fast. */
} feature_registers[] = {
    {LEAF_FEATURES, 0, CPUID_ECX,
     "pni pclmulqdq - - - vmx - - - ssse3 - - fma cx16 - pdcm - pcid - sse4_1 sse4_2 x2apic movbe "
     "popcnt tsc_deadline_timer aes xsave - avx f16c rdrand hypervisor",
     BIT(5) | BIT(15), CPUID_ECX_ALWAYS},
    {LEAF_FEATURES, 0, CPUID_EDX,
     "fpu vme de pse tsc msr pae mce cx8 apic - sep mtrr pge mca cmov pat pse36 - clflush - - - "
     "mmx fxsr sse sse2 ss"},
    {0x7, 0, CPUID_EBX,
     "fsgsbase tsc_adjust sgx bmi1 hle avx2 fdp_excptn_only smep bmi2 erms invpcid rtm - "
     "zero_fcs_fds mpx - avx512f avx512dq rdseed adx smap avx512ifma - clflushopt clwb - - - "
     "avx512cd sha_ni avx512bw avx512vl",
     BIT(2), BIT(9)},
    {0x7, 0, CPUID_ECX,
     "- avx512vbmi umip pku - waitpkg avx512_vbmi2 shstk gfni vaes vpclmulqdq avx512_vnni "
     "avx512_bitalg - avx512_vpopcntdq - la57 - - - - - rdpid - - cldemote - movdiri movdir64b - "
     "sgx_lc",
     BIT(7) | BIT(30)},
    {0x7, 0, CPUID_EDX,
     "- - - - fsrm - - - avx512_vp2intersect - md_clear - - - serialize - tsxldtrk - - - ibt - "
     "amx_bf16 avx512_fp16 amx_tile amx_int8 spec_ctrl intel_stibp flush_l1d arch_capabilities - "
     "spec_ctrl_ssbd",
     BIT(20), BIT(4)},
    {0x7, 1, CPUID_EAX,
     "- - - - avx_vnni avx512_bf16 - cmpccxadd - - - - - - - - - - - - - - - avx_ifma", 0,
     BIT(10) | BIT(11) | BIT(12)},
    {0x7, 1, CPUID_EDX, "- - - - avx_vnni_int8 avx_ne_convert - - - - - - - - prefetchiti"},
    {0x7, 2, CPUID_EDX, "intel_psfd ipred_ctrl rrsba_ctrl ddpd_u bhi_ctrl mcdt_no"},
    {0xa, 0, CPUID_EAX, "", UINT32_MAX}, /* Performance counters. */
    {LEAF_XSAVE, 0, CPUID_EAX,
     "x87_state sse_state avx_state - - opmask_state zmm_hi256_state hi16_zmm_state - pkru_state"},
    {LEAF_XSAVE, 0, CPUID_EDX, ""},
    {LEAF_XSAVE, 1, CPUID_EAX, "xsaveopt xsavec xgetbv1 xsaves xfd"},
    {KVM_CPUID_FEATURES, 0, CPUID_EAX,
     "- kvm_nopiodelay - kvmclock - - kvm_pv_eoi kvm_pv_unhalt - - - kvm_pv_ipi kvm_poll_control - "
     "- - - - - - - - - - kvmclock_stable",
     (uint32_t)~CPUID_PARAVIRTUAL_FEATURES},
    {LEAF_AMD_FEATURES, 0, CPUID_ECX,
     "lahf_lm cmp_legacy svm - cr8_legacy abm sse4a misalignsse 3dnowprefetch osvw - xop - - - - "
     "fma4 - - - - tbm topoext perfctr_core",
     BIT(2) | BIT(23)},
    {LEAF_AMD_FEATURES, 0, CPUID_EDX,
     "- - - - - - - - - - - syscall - - - - - - - - nx - mmxext - - fxsr_opt pdpe1gb rdtscp - lm "
     "3dnowext 3dnow"},
    {0x80000007, 0, CPUID_EDX, "- - - - - - - - nonstop_tsc"},
    {LEAF_AMD_SIZES, 0, CPUID_EBX,
     "clzero - xsaveerptr - - - - - - wbnoinvd - - ibpb - ibrs stibp - stibp_always_on - "
     "ibrs_same_mode - - - - ssbd virt_ssbd ssb_no - psfd btc_no ibpb_ret"},
    {LEAF_AMD_MORE, 0, CPUID_EAX,
     "no_nested_data_bp wrmsr_xx_base_ns lfence_rdtsc - - verw_clear null_sel_clr_base - autoibrs "
     "no_smm_ctl_msr - - - - - - - - - - - - - - - - - sbpb ibpb_brtype srso_no "
     "srso_user_kernel_no"},
    {LEAF_AMD_MORE, 0, CPUID_ECX, "- tsa_sq_no tsa_l1_no - - - - tsa_fill_no"},
};

/* The levels of the x86-64 psABI, and what KVM gives an operating system on every such CPU. */
#define LEVEL_2                                                                                    \
    " fpu de pse tsc msr pae mce cx8 apic sep mtrr pge mca cmov pat clflush mmx fxsr sse sse2 "    \
    "syscall nx rdtscp lm x2apic tsc_deadline_timer hypervisor pni ssse3 cx16 sse4_1 sse4_2 "      \
    "popcnt lahf_lm "
#define WITH_AVX LEVEL_2 "xsave x87_state sse_state avx_state avx f16c "
#define LEVEL_3  WITH_AVX "avx2 bmi1 bmi2 fma abm movbe "

#define PARAVIRTUAL                                                                                \
    " kvm_nopiodelay kvmclock kvm_pv_eoi kvm_pv_unhalt kvm_pv_ipi kvm_poll_control "               \
    "kvmclock_stable "
/* Firecracker's templates stand for Ivy Bridge and Haswell, with the host's defences. */
#define TEMPLATE                                                                                   \
    PARAVIRTUAL "vme pse36 ss pclmulqdq pcid aes rdrand xsaveopt fsgsbase tsc_adjust smep erms "   \
                "nonstop_tsc md_clear spec_ctrl intel_stibp flush_l1d spec_ctrl_ssbd bhi_ctrl "    \
                "ibpb ibrs stibp ssbd virt_ssbd lfence_rdtsc verw_clear sbpb ibpb_brtype "

/* Each name stands between spaces. */
static const struct feature_set {
    const char *needed;
    const char *wanted; /* If the host has them. */
} feature_sets[] = {
    [CONFIG_CPU_V2] = {LEVEL_2, PARAVIRTUAL},
    [CONFIG_CPU_V3] = {LEVEL_3, PARAVIRTUAL},
    [CONFIG_CPU_C3] = {WITH_AVX, TEMPLATE "arch_capabilities "},
    [CONFIG_CPU_T2] = {LEVEL_3, TEMPLATE "invpcid arch_capabilities "},
    /* Its guest must not count on a flaw being absent, since it may move to an older CPU. */
    [CONFIG_CPU_T2S] = {LEVEL_3, TEMPLATE "invpcid "},
    [CONFIG_CPU_T2CL] = {LEVEL_3, TEMPLATE "invpcid arch_capabilities "},
    [CONFIG_CPU_T2A] = {LEVEL_3, TEMPLATE "invpcid "},
};

/* The name stands between spaces. */
static void name_feature(const struct feature_register *at, unsigned bit, char name[NAME_BYTES])
{
    const char *word = at->names;

    for (unsigned i = 0; i < bit && *word; i++)
        word += strcspn(word, " ") + (strchr(word, ' ') != NULL);
    if (*word && *word != '-')
        snprintf(name, NAME_BYTES, " %.*s ", (int)strcspn(word, " "), word);
    else
        snprintf(name, NAME_BYTES, " cpuid(%#x.%u).e%cx[%u] ", at->leaf, at->subleaf,
                 'a' + at->which, bit);
}

static uint32_t bits_named(const struct feature_register *at, const char *names)
{
    char name[NAME_BYTES];
    uint32_t bits = 0;

    for (unsigned bit = 0; bit < 32; bit++) {
        name_feature(at, bit, name);
        bits |= strstr(names, name) ? (uint32_t)BIT(bit) : 0;
    }
    return bits;
}

/* Adds to a list in which a space comes before each name. */
static void list_features(const struct feature_register *at, uint32_t bits, char list[LIST_BYTES])
{
    char name[NAME_BYTES];

    for (; bits; bits &= bits - 1) {
        size_t used = strlen(list);

        name_feature(at, (unsigned)__builtin_ctz(bits), name);
        if (used + NAME_BYTES < LIST_BYTES)
            snprintf(list + used, LIST_BYTES - used, "%.*s", (int)strlen(name) - 1, name);
        else if (list[used - 1] != '.')
            snprintf(list + used, LIST_BYTES - used, " ...");
    }
}

/* No set has 5-level paging, or a part of XSAVE's area past AVX. */
static void narrow_sizes(struct cpuid_table *model)
{
    uint32_t parts = cpuid_read(model, LEAF_XSAVE, 0, CPUID_EAX);
    uint32_t xsave_bytes = cpuid_read(model, LEAF_XSAVE, XSAVE_AVX_PART, CPUID_EBX) +
                           cpuid_read(model, LEAF_XSAVE, XSAVE_AVX_PART, CPUID_EAX);

    for (uint32_t i = 0; i < model->count; i++) {
        struct kvm_cpuid_entry2 *leaf = &model->leaves[i];

        if (leaf->function == LEAF_AMD_SIZES)
            leaf->eax = (leaf->eax & ~LINEAR_ADDRESS_FIELD) | LINEAR_ADDRESS_48;
        else if (leaf->function == LEAF_XSAVE && (!parts || leaf->index > XSAVE_AVX_PART))
            leaf->eax = leaf->ebx = leaf->ecx = 0;
        else if (leaf->function == LEAF_XSAVE && leaf->index == 0)
            leaf->ebx = leaf->ecx = xsave_bytes;
    }
}

int cpu_features_narrow(struct cpuid_table *model, enum config_cpu cpu, struct error *err)
{
    const struct feature_set *set = &feature_sets[cpu];
    char missing[LIST_BYTES] = "";

    if (cpu == CONFIG_CPU_HOST)
        return 0;
    if (cpu >= CONFIG_CPU_C3 && cpuid_is_amd(model) != (cpu == CONFIG_CPU_T2A))
        return error_config(err, "CPU template %s is for another vendor's CPUs; use %s or %s",
                            config_cpu_name(cpu), cpuid_is_amd(model) ? "T2A" : "T2",
                            config_cpu_name(CONFIG_CPU_V3));
    for (size_t i = 0; i < ARRAY_SIZE(feature_registers); i++) {
        const struct feature_register *at = &feature_registers[i];
        uint32_t *value = cpuid_find(model, at->leaf, at->subleaf, at->which);
        uint32_t needed = bits_named(at, set->needed);

        list_features(at, needed & ~(value ? *value : 0), missing);
        if (value)
            *value &= needed | bits_named(at, set->wanted);
    }
    if (missing[0])
        return error_config(err,
                            "this host's CPU cannot be %s, as it lacks:%s; choose a lower --cpu",
                            config_cpu_name(cpu), missing);
    narrow_sizes(model);
    return 0;
}

int cpu_features_check(const struct cpuid_table *saved, const struct cpuid_table *supported,
                       struct error *err)
{
    char missing[LIST_BYTES] = "";

    if (cpuid_read(saved, LEAF_VENDOR, 0, CPUID_EBX) !=
        cpuid_read(supported, LEAF_VENDOR, 0, CPUID_EBX))
        return error_config(err, "it was taken on another vendor's CPU; restore it on such a CPU");

    for (size_t i = 0; i < ARRAY_SIZE(feature_registers); i++) {
        const struct feature_register *at = &feature_registers[i];
        uint32_t allowed = cpuid_read(supported, at->leaf, at->subleaf, at->which) & ~at->forbidden;
        uint32_t used = cpuid_read(saved, at->leaf, at->subleaf, at->which);

        list_features(at, used & ~(allowed | at->unneeded), missing);
    }
    if (missing[0])
        return error_config(err,
                            "the guest uses CPU features that this host lacks:%s; restore it on a "
                            "host that has them, or start such guests with a --cpu level that "
                            "both hosts have",
                            missing);
    return 0;
}
