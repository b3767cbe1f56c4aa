#include "vmm/arch/x86_64/cpuid.h"

#include <asm/kvm_para.h>
#include <string.h>

#define LEAF_VENDOR       0x0
#define LEAF_FEATURES     0x1
#define LEAF_CACHES       0x4
#define LEAF_PMU          0xa
#define LEAF_TOPOLOGY     0xb
#define LEAF_TOPOLOGY_V2  0x1f
#define LEAF_AMD_MAX      0x80000000
#define LEAF_AMD_FEATURES 0x80000001
#define LEAF_AMD_SIZES    0x80000008
#define LEAF_AMD_SVM      0x8000000a
#define LEAF_AMD_CACHES   0x8000001d
#define LEAF_AMD_TOPOLOGY 0x8000001e
#define LEAF_AMD_PMU      0x80000022

#define EDX_MANY_THREADS BIT(28)
#define AMD_ECX_CORES    BIT(1)
#define AMD_ECX_TOPOLOGY BIT(22)

enum {
    LEVEL_NONE,
    LEVEL_THREAD,
    LEVEL_CORE
};

/* Those whose state a snapshot holds and that leave the host kernel little to do for the guest. */
#define PARAVIRTUAL_FEATURES                                                                       \
    (BIT(KVM_FEATURE_CLOCKSOURCE2) | BIT(KVM_FEATURE_CLOCKSOURCE_STABLE_BIT) |                     \
     BIT(KVM_FEATURE_NOP_IO_DELAY) | BIT(KVM_FEATURE_PV_EOI) | BIT(KVM_FEATURE_PV_UNHALT) |        \
     BIT(KVM_FEATURE_PV_SEND_IPI) | BIT(KVM_FEATURE_POLL_CONTROL))

static const struct cpuid_edit {
    uint32_t leaf, subleaf;
    enum cpuid_register which;
    uint32_t clear, set;
} edits[] = {
    /* Hide VMX and the PMU's capabilities; show the TSC deadline timer and the hypervisor. */
    {LEAF_FEATURES, 0, CPUID_ECX, BIT(5) | BIT(15), BIT(24) | BIT(31)},
    /* Hide SGX, and shadow stacks and branch tracking, whose registers are not saved. */
    {0x7, 0, CPUID_EBX, BIT(2)},
    {0x7, 0, CPUID_ECX, BIT(7) | BIT(30)},
    {0x7, 0, CPUID_EDX, BIT(20)},
    {KVM_CPUID_FEATURES, 0, CPUID_EAX, (uint32_t)~PARAVIRTUAL_FEATURES},
    /* Hide SVM and the core performance counters. */
    {LEAF_AMD_FEATURES, 0, CPUID_ECX, BIT(2) | BIT(23)},
};

static const uint32_t hidden_leaves[] = {LEAF_PMU, LEAF_TOPOLOGY, LEAF_TOPOLOGY_V2, LEAF_AMD_SVM,
                                         LEAF_AMD_PMU};

/* Where a set bit promises the guest something. */
static const struct feature_register {
    uint32_t leaf, subleaf;
    enum cpuid_register which;
    uint32_t hints; /* These say only that string instructions are fast. */
} feature_registers[] = {
    {LEAF_FEATURES, 0, CPUID_ECX},
    {LEAF_FEATURES, 0, CPUID_EDX},
    {0x7, 0, CPUID_EBX, BIT(9)},
    {0x7, 0, CPUID_ECX},
    {0x7, 0, CPUID_EDX, BIT(4)},
    {0x7, 1, CPUID_EAX, BIT(10) | BIT(11) | BIT(12)},
    {0x7, 1, CPUID_EDX},
    {0x7, 2, CPUID_EDX},
    {LEAF_PMU, 0, CPUID_EAX},
    {0xd, 0, CPUID_EAX},
    {0xd, 0, CPUID_EDX},
    {0xd, 1, CPUID_EAX},
    {KVM_CPUID_FEATURES, 0, CPUID_EAX},
    {LEAF_AMD_FEATURES, 0, CPUID_ECX},
    {LEAF_AMD_FEATURES, 0, CPUID_EDX},
    {0x80000007, 0, CPUID_EDX},
    {LEAF_AMD_SIZES, 0, CPUID_EBX},
    {0x80000021, 0, CPUID_EAX},
};

static uint32_t *find(const struct cpuid_table *table, uint32_t leaf, uint32_t subleaf,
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
    const uint32_t *value = find(table, leaf, subleaf, which);

    return value ? *value : 0;
}

static bool is_hidden(uint32_t leaf)
{
    for (size_t i = 0; i < ARRAY_SIZE(hidden_leaves); i++)
        if (hidden_leaves[i] == leaf)
            return true;
    return false;
}

void cpuid_make_model(struct cpuid_table *table)
{
    uint32_t kept = 0;

    for (uint32_t i = 0; i < table->count && kept < CPUID_MODEL_LEAVES_MAX; i++)
        if (!is_hidden(table->leaves[i].function))
            table->leaves[kept++] = table->leaves[i];
    table->count = kept;

    for (const struct cpuid_edit *edit = edits; edit < edits + ARRAY_SIZE(edits); edit++) {
        uint32_t *value = find(table, edit->leaf, edit->subleaf, edit->which);

        if (value)
            *value = (*value & ~edit->clear) | edit->set;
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
    /* "AuthenticAMD" or "HygonGenuine": anything but "GenuineIntel". */
    bool amd = cpuid_read(model, LEAF_VENDOR, 0, CPUID_EBX) != 0x756e6547;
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

int cpuid_check_model(const struct cpuid_table *saved, const struct cpuid_table *host,
                      struct error *err)
{
    if (cpuid_read(saved, LEAF_VENDOR, 0, CPUID_EBX) != cpuid_read(host, LEAF_VENDOR, 0, CPUID_EBX))
        return error_config(err, "it was taken on another vendor's CPU; restore it on such a CPU");

    for (size_t i = 0; i < ARRAY_SIZE(feature_registers); i++) {
        const struct feature_register *at = &feature_registers[i];
        uint32_t missing = cpuid_read(saved, at->leaf, at->subleaf, at->which) &
                           ~cpuid_read(host, at->leaf, at->subleaf, at->which) & ~at->hints;

        if (missing)
            return error_config(err,
                                "the guest uses a CPU feature that this host lacks (CPUID leaf "
                                "%#x.%u, E%cX bit %d); restore it on the CPU model and host kernel "
                                "that it was taken on, or newer ones",
                                at->leaf, at->subleaf, 'A' + at->which, __builtin_ctz(missing));
    }
    return 0;
}
