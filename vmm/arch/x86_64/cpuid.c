#include "vmm/arch/x86_64/cpuid.h"

#include <string.h>

#define EDX_MANY_THREADS BIT(28)
#define AMD_ECX_CORES    BIT(1)
#define AMD_ECX_TOPOLOGY BIT(22)

enum {
    LEVEL_NONE,
    LEVEL_THREAD,
    LEVEL_CORE
};

#define BITS(first, last) (BIT((last) + 1) - BIT(first))
#define ALL               UINT32_MAX
#define WHOLE             {ALL, ALL, ALL, ALL}

/* x87, SSE, AVX, the three parts of AVX-512, and protection keys. Not MPX, AMX or APX. */
#define XSAVE_PARTS      (BITS(0, 2) | BITS(5, 7) | BIT(9))
#define XSAVE_BASE_BYTES 576

/*
 * All that a new guest is offered, if KVM supports it; a new CPU or kernel adds nothing unseen. A
 * feature belongs here only if a snapshot holds all of its state. The names are Linux's.
 */
static const struct cpuid_offer {
    uint32_t leaf;
    uint32_t subleaves; /* A bit for each, or 0 for all. */
    uint32_t registers[4];
} offers[] = {
    {LEAF_VENDOR, 0, WHOLE},
    {LEAF_FEATURES,
     0,
     {ALL, ALL,
      /* sse3 pclmulqdq, ssse3, fma cx16, pcid, sse4_1 to popcnt, aes xsave, avx f16c rdrand */
      BITS(0, 1) | BIT(9) | BITS(12, 13) | BIT(17) | BITS(19, 23) | BITS(25, 26) | BITS(28, 30),
      /* fpu to apic, sep to pse36, clflush, mmx to ss */
      BITS(0, 9) | BITS(11, 17) | BIT(19) | BITS(23, 27)}},
    {0x2, 0, WHOLE}, /* Caches and TLBs. */
    {LEAF_CACHES, 0, WHOLE},
    {0x6, 0, {BIT(2)}}, /* arat */
    {0x7,
     BIT(0),
     {ALL,
      /* fsgsbase tsc_adjust, bmi1 to rtm, zero_fcs_fds, avx512f to avx512ifma, clflushopt clwb,
         avx512cd sha_ni avx512bw avx512vl */
      BITS(0, 1) | BITS(3, 11) | BIT(13) | BITS(16, 21) | BITS(23, 24) | BITS(28, 31),
      /* avx512vbmi umip pku, avx512_vbmi2, gfni to avx512_bitalg, avx512_vpopcntdq, la57, rdpid,
         cldemote, movdiri movdir64b. Not waitpkg, with which a guest idles on the host's core. */
      BITS(1, 3) | BIT(6) | BITS(8, 12) | BIT(14) | BIT(16) | BIT(22) | BIT(25) | BITS(27, 28),
      /* fsrm, avx512_vp2intersect, md_clear, serialize, tsxldtrk, avx512_fp16, spec_ctrl stibp
         flush_l1d arch_capabilities, ssbd */
      BIT(4) | BIT(8) | BIT(10) | BIT(14) | BIT(16) | BIT(23) | BITS(26, 29) | BIT(31)}},
    {0x7,
     BIT(1),
     {/* avx_vnni avx512_bf16, cmpccxadd, fzrm fsrs fsrc, avx_ifma */
      BITS(4, 5) | BIT(7) | BITS(10, 12) | BIT(23), 0, 0,
      /* avx_vnni_int8 avx_ne_convert, prefetchiti */
      BITS(4, 5) | BIT(14)}},
    {0x7, BIT(2), {0, 0, 0, BITS(0, 5)}},    /* More of SPEC_CTRL, and mcdt_no. */
    {LEAF_XSAVE, BIT(0), {XSAVE_PARTS}},     /* Its sizes are worked out. */
    {LEAF_XSAVE, BIT(1), {BITS(0, 3), ALL}}, /* xsaveopt xsavec xgetbv1 xsaves */
    {LEAF_XSAVE, XSAVE_PARTS & ~BITS(0, 1), WHOLE},
    {KVM_CPUID_SIGNATURE, 0, WHOLE},
    {KVM_CPUID_FEATURES, 0, {CPUID_PARAVIRTUAL_FEATURES}},
    {LEAF_AMD_MAX, 0, WHOLE},
    {LEAF_AMD_FEATURES,
     0,
     {ALL, ALL,
      /* lahf_lm cmp_legacy, cr8_legacy to osvw, xop, fma4, tbm topoext */
      BITS(0, 1) | BITS(4, 9) | BIT(11) | BIT(16) | BITS(21, 22),
      /* fpu to apic, syscall to pse36, nx, mmxext to rdtscp, lm 3dnowext 3dnow */
      BITS(0, 9) | BITS(11, 17) | BIT(20) | BITS(22, 27) | BITS(29, 31)}},
    {0x80000002, 0, WHOLE}, /* The name. */
    {0x80000003, 0, WHOLE},
    {0x80000004, 0, WHOLE},
    {0x80000005, 0, WHOLE}, /* Caches and TLBs. */
    {0x80000006, 0, WHOLE},
    {0x80000007, 0, {0, 0, 0, BIT(8)}}, /* An invariant TSC. */
    {LEAF_AMD_SIZES,
     0,
     {ALL,
      /* clzero, xsaveerptr, wbnoinvd, ibpb, ibrs stibp, stibp_always_on, ibrs_same_mode, ssbd
         virt_ssbd ssb_no, psfd btc_no ibpb_ret */
      BIT(0) | BIT(2) | BIT(9) | BIT(12) | BITS(14, 15) | BIT(17) | BIT(19) | BITS(24, 26) |
          BITS(28, 30),
      ALL}},
    {0x80000019, 0, {ALL, ALL}},   /* TLBs. */
    {0x8000001a, 0, {BITS(0, 2)}}, /* Hints on speed. */
    {LEAF_AMD_CACHES, 0, WHOLE},
    {LEAF_AMD_TOPOLOGY}, /* Each vCPU's is filled in. */
    {LEAF_AMD_MORE,
     0,
     {/* no_nested_data_bp wrmsr_xx_base_ns lfence_rdtsc, verw_clear null_sel_clr_base, autoibrs
         no_smm_ctl_msr, sbpb ibpb_brtype srso_no srso_user_kernel_no */
      BITS(0, 2) | BITS(5, 6) | BITS(8, 9) | BITS(27, 30), 0,
      /* tsa_sq_no tsa_l1_no, tsa_fill_no */
      BITS(1, 2) | BIT(7)}},
};

uint32_t *cpuid_find(const struct cpuid_table *table, uint32_t leaf, uint32_t subleaf,
                     enum cpuid_register which)
{
    for (uint32_t i = 0; i < table->count; i++) {
        struct kvm_cpuid_entry2 *entry = (struct kvm_cpuid_entry2 *)&table->leaves[i];

        if (entry->function == leaf &&
            (!(entry->flags & KVM_CPUID_FLAG_SIGNIFCANT_INDEX) || entry->index == subleaf))
            return (uint32_t *[]){&entry->eax, &entry->ebx, &entry->ecx, &entry->edx}[which];
    }
    return NULL;
}

uint32_t cpuid_read(const struct cpuid_table *table, uint32_t leaf, uint32_t subleaf,
                    enum cpuid_register which)
{
    const uint32_t *value = cpuid_find(table, leaf, subleaf, which);

    return value ? *value : 0;
}

bool cpuid_has(const struct cpuid_table *table, const struct cpuid_feature *feature)
{
    return cpuid_read(table, feature->leaf, feature->subleaf, feature->which) & feature->bits;
}

/* "AuthenticAMD" or "HygonGenuine": anything but "GenuineIntel". */
bool cpuid_is_amd(const struct cpuid_table *table)
{
    return cpuid_read(table, LEAF_VENDOR, 0, CPUID_EBX) != 0x756e6547;
}

unsigned cpuid_address_bits(const struct cpuid_table *table)
{
    return cpuid_read(table, LEAF_AMD_SIZES, 0, CPUID_EAX) & 0x3f;
}

static const struct cpuid_offer *find_offer(const struct kvm_cpuid_entry2 *leaf)
{
    for (const struct cpuid_offer *offer = offers; offer < offers + ARRAY_SIZE(offers); offer++)
        if (offer->leaf == leaf->function &&
            (!offer->subleaves || (leaf->index < 32 && offer->subleaves & BIT(leaf->index))))
            return offer;
    return NULL;
}

/* Where the last of the offered parts ends. KVM itself keeps the sizes that follow XCR0. */
static uint32_t xsave_bytes(const struct cpuid_table *supported)
{
    uint64_t end = XSAVE_BASE_BYTES;

    for (uint32_t part = 2; BIT(part) <= XSAVE_PARTS; part++)
        if (XSAVE_PARTS & BIT(part))
            end = max_u64(end, cpuid_read(supported, LEAF_XSAVE, part, CPUID_EBX) +
                                   cpuid_read(supported, LEAF_XSAVE, part, CPUID_EAX));
    return (uint32_t)end;
}

void cpuid_make_model(const struct cpuid_table *supported, struct cpuid_table *model)
{
    model->count = model->padding = 0;
    for (uint32_t i = 0; i < supported->count && model->count < CPUID_MODEL_LEAVES_MAX; i++) {
        struct kvm_cpuid_entry2 leaf = supported->leaves[i];
        const struct cpuid_offer *offer = find_offer(&leaf);

        if (!offer)
            continue;
        leaf.eax &= offer->registers[CPUID_EAX];
        leaf.ebx &= offer->registers[CPUID_EBX];
        leaf.ecx &= offer->registers[CPUID_ECX];
        leaf.edx &= offer->registers[CPUID_EDX];
        if (leaf.function == LEAF_FEATURES)
            leaf.ecx |= CPUID_ECX_ALWAYS;
        if (leaf.function == LEAF_XSAVE && leaf.index == 0 && leaf.eax)
            leaf.ebx = leaf.ecx = xsave_bytes(supported);
        model->leaves[model->count++] = leaf;
    }
}

/* The bits of an APIC ID that `count` things take. */
static uint32_t id_bits(unsigned count)
{
    return count <= 1 ? 0 : 32 - (uint32_t)__builtin_clz(count - 1);
}

static void set_field(uint32_t *value, unsigned shift, unsigned width, uint32_t field)
{
    *value = (*value & ~((uint32_t)(BIT(width) - 1) << shift)) | field << shift;
}

/* A core has its own first two levels, and the socket shares the rest. */
static void describe_cache(struct kvm_cpuid_entry2 *leaf, struct cpuid_topology topology)
{
    unsigned level = leaf->eax >> 5 & 7;
    unsigned sharers = level <= 2 ? topology.threads_per_core : topology.cpu_count;

    if (level == 0)
        return;
    if (leaf->function == LEAF_AMD_CACHES) {
        set_field(&leaf->eax, 14, 12, sharers - 1);
        return;
    }
    set_field(&leaf->eax, 14, 12, (1U << id_bits(sharers)) - 1);
    set_field(&leaf->eax, 26, 6,
              (1U << id_bits(topology.cpu_count / topology.threads_per_core)) - 1);
}

static void describe_topology(struct kvm_cpuid_entry2 *leaf, struct cpuid_topology topology,
                              unsigned apic_id, const struct cpuid_table *model)
{
    bool amd = cpuid_is_amd(model);
    bool many = topology.cpu_count > 1;

    if (leaf->function == LEAF_FEATURES) {
        set_field(&leaf->ebx, 24, 8, apic_id);
        set_field(&leaf->ebx, 16, 8, amd ? topology.cpu_count : 1U << id_bits(topology.cpu_count));
        leaf->edx = (leaf->edx & ~EDX_MANY_THREADS) | (many ? EDX_MANY_THREADS : 0);
    } else if (leaf->function == LEAF_CACHES || leaf->function == LEAF_AMD_CACHES) {
        describe_cache(leaf, topology);
    } else if (amd && leaf->function == LEAF_AMD_FEATURES) {
        bool has_leaf = cpuid_read(model, LEAF_AMD_CACHES, 0, CPUID_EAX) != 0 &&
                        cpuid_read(model, LEAF_AMD_MAX, 0, CPUID_EAX) >= LEAF_AMD_TOPOLOGY;

        leaf->ecx &= ~(AMD_ECX_CORES | AMD_ECX_TOPOLOGY);
        leaf->ecx |= (many ? AMD_ECX_CORES : 0) | (has_leaf ? AMD_ECX_TOPOLOGY : 0);
    } else if (amd && leaf->function == LEAF_AMD_SIZES) {
        leaf->ecx = id_bits(topology.cpu_count) << 12 | (topology.cpu_count - 1);
    } else if (amd && leaf->function == LEAF_AMD_TOPOLOGY) {
        leaf->eax = apic_id;
        leaf->ebx = (topology.threads_per_core - 1) << 8 | apic_id / topology.threads_per_core;
        leaf->ecx = 0;
    }
}

static void add_topology_leaf(struct cpuid_table *table, uint32_t leaf,
                              struct cpuid_topology topology, unsigned apic_id)
{
    const unsigned counts[] = {topology.threads_per_core, topology.cpu_count, 0};
    const unsigned levels[] = {LEVEL_THREAD, LEVEL_CORE, LEVEL_NONE};

    if (cpuid_read(table, LEAF_VENDOR, 0, CPUID_EAX) < leaf)
        return;
    for (uint32_t i = 0; i < ARRAY_SIZE(levels); i++)
        table->leaves[table->count++] = (struct kvm_cpuid_entry2){
            .function = leaf,
            .index = i,
            .flags = KVM_CPUID_FLAG_SIGNIFCANT_INDEX,
            .eax = id_bits(counts[i]),
            .ebx = counts[i],
            .ecx = levels[i] << 8 | i,
            .edx = apic_id,
        };
}

void cpuid_for_vcpu(const struct cpuid_table *model, struct cpuid_topology topology,
                    unsigned apic_id, struct cpuid_table *table)
{
    table->count = model->count;
    table->padding = 0;
    memcpy(table->leaves, model->leaves, model->count * sizeof(*model->leaves));
    for (uint32_t i = 0; i < table->count; i++)
        describe_topology(&table->leaves[i], topology, apic_id, model);
    add_topology_leaf(table, LEAF_TOPOLOGY, topology, apic_id);
    add_topology_leaf(table, LEAF_TOPOLOGY_V2, topology, apic_id);
}
