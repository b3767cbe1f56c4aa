#include "tests/unit/vmm/x86_hosts.h"

#include <string.h>

#define INTEL "GenuntelineI" /* In the order EBX, ECX, EDX. */
#define AMD   "AuthcAMDenti"

#define XSAVE_TILECFG BIT(17)
#define EDX_AMX       (BIT(22) | BIT(24) | BIT(25))

/* What Linux 6.12 passes on of each CPU's CPUID, with nested virtualization on. */
static const struct description {
    const char *vendor;
    uint32_t last_leaf, signature, leaf1_ecx;
    uint32_t leaf7_ebx, leaf7_ecx, leaf7_edx, leaf7_1_eax, leaf7_2_edx;
    uint32_t xsave_parts, address_bits;
    uint32_t amd_ecx, amd_edx, amd_sizes_ebx, amd_more_eax;
    uint64_t microcode;
} descriptions[CPUS] = {
    [SKYLAKE] = {INTEL, 0x16, 0x50654, 0x76fab223, 0xd19f6ffb, 0x0000000c, 0xbc000400, 0, 0, 0x2ff,
                 46, 0x121, 0x2c100800, 0x0100d000, 0, UINT64_C(0x2007006) << 32},
    [ICE_LAKE] = {INTEL, 0x1b, 0x606a6, 0x76fab223, 0xf1bf2fff, 0x40415f4e, 0xbc000410, 0, 0, 0x2e7,
                  46, 0x121, 0x2c100800, 0x0100d200, 0, UINT64_C(0xd0003e7) << 32},
    [SAPPHIRE_RAPIDS] = {INTEL, 0x20, 0x806f8, 0x76fab223, 0xf1bf2fff, 0x5b415f6e, 0xbfc14410,
                         0x1c30, 0x17, 0x2e7, 52, 0x121, 0x2c100800, 0x0100d200, 0,
                         UINT64_C(0x2b000603) << 32},
    [ROME] = {AMD, 0x10, 0x830f10, 0x76f83203, 0x219c01ab, 0x00400004, 0xac000000, 0, 0, 0x207, 48,
              0x00c003f7, 0x2fd3fbff, 0x0300d205, 0x204, 0x830107c},
    [GENOA] = {AMD, 0x10, 0xa10f11, 0x76fa3203, 0xf1bf03ab, 0x00415f4e, 0xbc000010, 0x20, 0, 0x2e7,
               52, 0x00c003f7, 0x2fd3fbff, 0x1302d205, 0x18000347, 0xa101148},
};

/* The size and offset of each part of XSAVE's area. AMD leaves no room for MPX. */
static const uint32_t intel_parts[][2] = {
    [2] = {256, 576},   [3] = {64, 960}, [4] = {64, 1024},  [5] = {64, 1088},   [6] = {512, 1152},
    [7] = {1024, 1664}, [9] = {8, 2688}, [17] = {64, 2752}, [18] = {8192, 2816}};
static const uint32_t amd_parts[ARRAY_SIZE(intel_parts)][2] = {
    [2] = {256, 576}, [5] = {64, 832}, [6] = {512, 896}, [7] = {1024, 1408}, [9] = {8, 2432}};

static const uint32_t common_msrs[] = {
    0x174,      0x175, 0x176,      0xc0000081, 0xc0000083, 0xc0000102, 0xc0000084, 0xc0000082,
    0x10,       0x277, 0xc0000103, 0x48,       0x4b564d01, 0x4b564d00, 0x4b564d02, 0x4b564d03,
    0x4b564d04, 0x3b,  0x6e0,      0x10a,      0x1a0,      0x17a,      0x17b,      0x34,
    0xce,       0x140, 0x1fc,      0x8b,       0xc0010015, 0x4b564d05};

uint32_t *registers_of(struct cpuid_table *table, uint32_t leaf, uint32_t subleaf)
{
    bool indexed = leaf == 0x4 || leaf == 0x7 || leaf == 0xd || leaf == 0x1d;
    struct kvm_cpuid_entry2 *entry = table->leaves;

    while (entry < table->leaves + table->count &&
           (entry->function != leaf || entry->index != subleaf))
        entry++;
    if (entry == table->leaves + table->count)
        table->leaves[table->count++] =
            (struct kvm_cpuid_entry2){leaf, subleaf, indexed ? KVM_CPUID_FLAG_SIGNIFCANT_INDEX : 0};
    return (uint32_t *)((char *)entry + offsetof(struct kvm_cpuid_entry2, eax));
}

static void set(struct host_cpu *host, uint32_t leaf, uint32_t subleaf, const uint32_t values[4])
{
    memcpy(registers_of(&host->cpuid, leaf, subleaf), values, 4 * sizeof(*values));
}

#define SET(host, leaf, subleaf, ...) set(host, leaf, subleaf, (uint32_t[4]){__VA_ARGS__})

static void describe_xsave(struct host_cpu *host, uint32_t parts, bool amd, bool xfd)
{
    uint32_t end = 0;

    for (uint32_t part = 2; part < ARRAY_SIZE(intel_parts); part++) {
        const uint32_t *place = amd ? amd_parts[part] : intel_parts[part];

        if (parts & BIT(part)) {
            SET(host, 0xd, part, place[0], place[1]);
            end = place[0] + place[1];
        }
    }
    SET(host, 0xd, 0, parts, end, end);
    SET(host, 0xd, 1, xfd ? 0x1f : 0xf, end);
}

static void describe_cpuid(struct host_cpu *host, enum cpu cpu, enum host_kernel kernel)
{
    struct description is = descriptions[cpu];
    bool amd = cpu >= ROME;
    bool amx = cpu == SAPPHIRE_RAPIDS && kernel >= LINUX_6_1;

    if (kernel < LINUX_6_12) {
        is.leaf7_1_eax &= 0x30;   /* The hints on string instructions. */
        is.leaf7_edx &= ~BIT(28); /* flush_l1d */
        is.leaf7_2_edx = 0;
        is.amd_more_eax &= 0x45;
    }
    if (kernel < LINUX_6_1) {
        is.leaf7_ebx &= ~BIT(2); /* SGX */
        is.leaf7_ecx &= ~(BIT(24) | BIT(30));
        is.leaf7_edx &= ~(EDX_AMX | BIT(23));
        is.leaf7_1_eax &= 0x20;
        is.amd_more_eax = 0;
    }
    /* Without permission for TILEDATA, Linux 5.17 to 6.3 still offers TILECFG. */
    if (amx && kernel == LINUX_6_1)
        is.xsave_parts |= XSAVE_TILECFG;

    SET(host, 0, 0, is.last_leaf);
    memcpy(registers_of(&host->cpuid, 0, 0) + 1, is.vendor, 12);
    SET(host, 1, 0, is.signature, 0x00400800, is.leaf1_ecx, amd ? 0x078bfbff : 0x0f8bfbff);
    SET(host, 6, 0, 4);
    SET(host, 7, 0, is.leaf7_2_edx ? 2 : !!is.leaf7_1_eax, is.leaf7_ebx, is.leaf7_ecx,
        is.leaf7_edx);
    if (is.leaf7_1_eax)
        SET(host, 7, 1, is.leaf7_1_eax);
    if (is.leaf7_2_edx)
        SET(host, 7, 2, 0, 0, 0, is.leaf7_2_edx);
    SET(host, 0xa, 0, amd ? 0 : 0x07300802);
    describe_xsave(host, is.xsave_parts, amd, amx);
    if (amx) {
        SET(host, 0x1d, 0, 1);
        SET(host, 0x1d, 1, 0x04002000, 0x00080040, 16);
        SET(host, 0x1e, 0, 0, 0x4010);
    }
    SET(host, 0x40000000, 0, 0x40000001, 0x4b4d564b, 0x564b4d56, 0x4d);
    SET(host, 0x40000001, 0, 0x01007efb);
    SET(host, 0x80000000, 0, !amd ? 0x80000008 : is.amd_more_eax ? 0x80000021 : 0x8000001f);
    SET(host, 0x80000001, 0, 0, 0, is.amd_ecx, is.amd_edx);
    SET(host, 0x80000007, 0, 0, 0, 0, 0x100);
    SET(host, 0x80000008, 0, 48 << 8 | is.address_bits, is.amd_sizes_ebx);
    if (amd) {
        SET(host, 0x8000000a, 0, 1, 8, 0, 9);
        SET(host, 0x8000001f, 0, 0xa, 0x2f);
    }
    if (is.amd_more_eax)
        SET(host, 0x80000021, 0, is.amd_more_eax);
}

static void add_msr_if(struct host_cpu *host, uint32_t index, bool present)
{
    if (present)
        host->msrs.indexes[host->msrs.count++] = index;
}

void describe(struct host_cpu *host, enum cpu cpu, enum host_kernel kernel)
{
    *host = (struct host_cpu){.microcode = descriptions[cpu].microcode,
                              .has_xcrs = true,
                              .scales_tsc = true,
                              .takes_tsc_freq_sel = kernel == LINUX_6_12};
    describe_cpuid(host, cpu, kernel);
    for (size_t i = 0; i < ARRAY_SIZE(common_msrs); i++)
        add_msr_if(host, common_msrs[i], true);
    add_msr_if(host, 0x3a, cpu < ROME);
    add_msr_if(host, 0xd90, cpu == SKYLAKE);
    add_msr_if(host, 0x122, (cpu == ICE_LAKE || cpu == SAPPHIRE_RAPIDS) && kernel == LINUX_6_12);
    add_msr_if(host, 0xe1, cpu == SAPPHIRE_RAPIDS);
    add_msr_if(host, 0x1c4, cpu == SAPPHIRE_RAPIDS && kernel >= LINUX_6_1);
    add_msr_if(host, 0x1c5, cpu == SAPPHIRE_RAPIDS && kernel >= LINUX_6_1);
    add_msr_if(host, 0xc001011f, cpu >= ROME);
}

void remove_msr(struct host_cpu *host, uint32_t index)
{
    for (uint32_t i = 0; i < host->msrs.count; i++)
        if (host->msrs.indexes[i] == index)
            host->msrs.indexes[i] = host->msrs.indexes[--host->msrs.count];
}
