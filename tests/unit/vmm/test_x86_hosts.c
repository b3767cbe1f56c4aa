/* What guests get on each host of x86_hosts.c. A loop test runs once for each CPU and kernel. */
#include "tests/unit/unit.h"
#include "tests/unit/vmm/x86_hosts.h"
#include "vmm/arch/x86_64/cpu_features.h"

#define HOSTS  (CPUS * KERNELS)
#define ABSENT UINT64_MAX

#define MSR_SPEC_CTRL 0x48
#define MSR_UMWAIT    0xe1
#define MSR_XFD       0x1c4
#define MSR_HWCR      0xc0010015

static struct host_cpu host;
static struct cpuid_table model;
static struct msr_list msrs;
static struct error err;

static void start_on(enum cpu cpu, enum host_kernel kernel)
{
    describe(&host, cpu, kernel);
    cpuid_make_model(&host.cpuid, &model);
}

static enum cpu start_on_host(int number)
{
    start_on(number / KERNELS, number % KERNELS);
    return number / KERNELS;
}

static uint64_t msr_value(uint32_t index)
{
    for (uint32_t i = 0; i < msrs.count; i++)
        if (msrs.entries[i].index == index)
            return msrs.entries[i].data;
    return ABSENT;
}

static void assert_hidden(uint32_t leaf, uint32_t subleaf, enum cpuid_register which, uint32_t bits)
{
    uint32_t shown = cpuid_read(&model, leaf, subleaf, which) & bits;

    ck_assert_msg(!shown, "leaf %#x.%u shows %#x in E%cX", leaf, subleaf, shown, 'A' + which);
}

/* Gives `msrs` the TSC and one more. */
static bool restore_msr(uint32_t index, uint64_t value)
{
    msrs = (struct msr_list){2, 0, {{.index = MSR_TSC}, {.index = index, .data = value}}};
    return host_msrs_to_restore(&host, &model, &msrs);
}

START_TEST(a_new_guest_gets_no_amx_waitpkg_mpx_or_nesting)
{
    start_on_host(_i);
    assert_hidden(0x7, 0, CPUID_EDX, BIT(22) | BIT(24) | BIT(25));
    assert_hidden(0xd, 0, CPUID_EAX, BIT(3) | BIT(4) | BIT(17) | BIT(18));
    assert_hidden(0xd, 1, CPUID_EAX, BIT(4));
    assert_hidden(0xd, 17, CPUID_EAX, UINT32_MAX);
    assert_hidden(0x1d, 1, CPUID_EAX, UINT32_MAX);
    assert_hidden(0x1e, 0, CPUID_EBX, UINT32_MAX);
    assert_hidden(0x7, 0, CPUID_ECX, BIT(5));
    assert_hidden(0x7, 0, CPUID_EBX, BIT(2) | BIT(14));
    assert_hidden(0x1, 0, CPUID_ECX, BIT(5));
    assert_hidden(0xa, 0, CPUID_EAX, UINT32_MAX);
    assert_hidden(0x80000001, 0, CPUID_ECX, BIT(2));
    assert_hidden(0x8000001f, 0, CPUID_EAX, UINT32_MAX);
}

START_TEST(a_new_guest_loses_nothing_else)
{
    /* The PMU, nesting, SGX, MPX, WAITPKG, bus lock traps and AMX. */
    static const struct cpuid_feature withheld[] = {{0x1, 0, CPUID_ECX, 0x00008020},
                                                    {0x1, 0, CPUID_EDX},
                                                    {0x7, 0, CPUID_EBX, 0x00004004},
                                                    {0x7, 0, CPUID_ECX, 0x41000020},
                                                    {0x7, 0, CPUID_EDX, 0x03400000},
                                                    {0x7, 1, CPUID_EAX},
                                                    {0x7, 2, CPUID_EDX},
                                                    {0xd, 0, CPUID_EAX, 0x00020018},
                                                    {0xd, 1, CPUID_EAX, 0x00000010},
                                                    {0x80000001, 0, CPUID_ECX, 0x00800004},
                                                    {0x80000001, 0, CPUID_EDX},
                                                    {0x80000007, 0, CPUID_EDX},
                                                    {0x80000008, 0, CPUID_EBX},
                                                    {0x80000021, 0, CPUID_EAX}};

    start_on_host(_i);
    for (const struct cpuid_feature *at = withheld; at < withheld + ARRAY_SIZE(withheld); at++) {
        uint32_t lost = cpuid_read(&host.cpuid, at->leaf, at->subleaf, at->which) &
                        ~cpuid_read(&model, at->leaf, at->subleaf, at->which) & ~at->bits;

        ck_assert_msg(!lost, "leaf %#x.%u loses %#x", at->leaf, at->subleaf, lost);
    }
}

START_TEST(the_xsave_area_ends_with_its_last_part)
{
    uint32_t expected = start_on_host(_i) >= ROME ? 2440 : 2696;

    ck_assert_uint_eq(cpuid_read(&model, 0xd, 0, CPUID_ECX), expected);
}

START_TEST(a_future_cpu_adds_nothing)
{
    describe(&host, SAPPHIRE_RAPIDS, LINUX_6_12);
    registers_of(&host.cpuid, 0x7, 1)[CPUID_EDX] = BIT(19) | BIT(21); /* AVX10, APX */
    registers_of(&host.cpuid, 0x7, 1)[CPUID_EAX] |= BIT(17);          /* FRED */
    registers_of(&host.cpuid, 0xd, 0)[CPUID_EAX] |= BIT(19);
    registers_of(&host.cpuid, 0xd, 1)[CPUID_ECX] = BIT(11) | BIT(12); /* Shadow stacks */
    registers_of(&host.cpuid, 0xd, 19)[CPUID_EAX] = 128;
    registers_of(&host.cpuid, 0xd, 40)[CPUID_EAX] = 128;
    registers_of(&host.cpuid, 0x7, 3)[CPUID_EAX] = 1;
    registers_of(&host.cpuid, 0x24, 0)[CPUID_EBX] = 1;

    struct cpuid_table future;
    cpuid_make_model(&host.cpuid, &future);
    start_on(SAPPHIRE_RAPIDS, LINUX_6_12);
    ck_assert_uint_eq(future.count, model.count);
    ck_assert_mem_eq(future.leaves, model.leaves, model.count * sizeof(*model.leaves));
}

START_TEST(a_guest_is_restored_on_its_own_kernel_and_newer_ones)
{
    enum cpu cpu = start_on_host(_i);

    for (enum host_kernel kernel = _i % KERNELS; kernel < KERNELS; kernel++) {
        describe(&host, cpu, kernel);
        ck_assert_msg(cpu_features_check(&model, &host.cpuid, &err) == 0, "%s", err.message);
        host_msrs_to_save(&host, &model, &msrs);
        uint32_t saved = msrs.count;
        ck_assert(host_msrs_to_restore(&host, &model, &msrs));
        ck_assert_uint_eq(msrs.count, saved + 1);
        ck_assert_uint_eq(msr_value(MSR_MICROCODE), host.microcode);
    }
}

START_TEST(a_guest_moves_to_a_newer_cpu_and_not_back)
{
    for (enum cpu cpu = SKYLAKE; cpu < GENOA; cpu++) {
        start_on(cpu, LINUX_6_12);
        describe(&host, cpu + 1, LINUX_6_12);
        ck_assert_int_eq(cpu_features_check(&model, &host.cpuid, &err), cpu + 1 == ROME ? -1 : 0);
        start_on(cpu + 1, LINUX_6_12);
        describe(&host, cpu, LINUX_6_12);
        ck_assert_int_eq(cpu_features_check(&model, &host.cpuid, &err), -1);
    }
}

static void start_as(enum config_cpu kind, enum cpu cpu, enum host_kernel kernel)
{
    start_on(cpu, kernel);
    ck_assert_msg(cpu_features_narrow(&model, kind, &err) == 0, "%s", err.message);
}

START_TEST(a_guest_of_a_level_moves_to_every_host_of_its_vendor)
{
    for (enum config_cpu level = CONFIG_CPU_V2; level <= CONFIG_CPU_V3; level++) {
        start_as(level, _i / KERNELS, _i % KERNELS);
        host_msrs_to_save(&host, &model, &msrs);
        ck_assert(msr_value(MSR_SPEC_CTRL) == ABSENT && msr_value(0x122) == ABSENT);
        for (int other = 0; other < HOSTS; other++) {
            bool same_vendor = (other / KERNELS >= ROME) == (_i / KERNELS >= ROME);

            describe(&host, other / KERNELS, other % KERNELS);
            ck_assert_int_eq(cpu_features_check(&model, &host.cpuid, &err), same_vendor ? 0 : -1);
        }
    }
}

/* The numbers are from the psABI's lists and the manuals' bits, not from the monitor's names. */
START_TEST(a_level_is_the_same_on_every_host)
{
    static const struct {
        uint32_t leaf, subleaf;
        enum cpuid_register which;
        uint32_t v2, v3;
    } expected[] = {
        {0x1, 0, CPUID_ECX, 0x81b82201, 0xb5f83201},
        {0x1, 0, CPUID_EDX, 0x0789fbfd, 0x0789fbfd},
        {0x7, 0, CPUID_EBX, 0, 0x128},
        {0x7, 0, CPUID_ECX},
        {0x7, 0, CPUID_EDX},
        {0x7, 1, CPUID_EAX},
        {0xd, 0, CPUID_EAX, 0, 7},
        {0xd, 0, CPUID_ECX, 0, 832},
        {0xd, 1, CPUID_EAX},
        {0xd, 5, CPUID_EAX},
        {0x40000001, 0, CPUID_EAX, 0x010018ca, 0x010018ca},
        {0x80000001, 0, CPUID_ECX, 0x1, 0x21},
        {0x80000001, 0, CPUID_EDX, 0x28100800, 0x28100800},
        {0x80000007, 0, CPUID_EDX},
        {0x80000008, 0, CPUID_EBX},
        {0x80000021, 0, CPUID_EAX},
    };

    for (enum config_cpu level = CONFIG_CPU_V2; level <= CONFIG_CPU_V3; level++) {
        start_as(level, _i / KERNELS, _i % KERNELS);
        for (size_t i = 0; i < ARRAY_SIZE(expected); i++)
            ck_assert_uint_eq(
                cpuid_read(&model, expected[i].leaf, expected[i].subleaf, expected[i].which),
                level == CONFIG_CPU_V2 ? expected[i].v2 : expected[i].v3);
    }
}

START_TEST(a_refusal_lists_every_missing_feature)
{
    start_on(ROME, LINUX_6_12);
    registers_of(&model, 0x1, 0)[CPUID_ECX] &= ~BIT(12);
    registers_of(&model, 0x7, 0)[CPUID_EBX] &= ~BIT(5);
    ck_assert_int_eq(cpu_features_narrow(&model, CONFIG_CPU_V3, &err), -1);
    assert_contains(err.message, "cannot be x86-64-v3, as it lacks: fma avx2;");

    start_on(GENOA, LINUX_6_12);
    describe(&host, ROME, LINUX_6_12);
    ck_assert_int_eq(cpu_features_check(&model, &host.cpuid, &err), -1);
    assert_contains(err.message, "lacks: pcid avx512f avx512dq avx512ifma avx512cd");
    assert_contains(err.message, " flush_l1d avx512_bf16 opmask_state ");
    assert_contains(err.message, " psfd no_nested_data_bp ");
    assert_contains(err.message, " autoibrs sbpb ibpb_brtype; restore it");

    registers_of(&model, 0x7, 0)[CPUID_EBX] = UINT32_MAX;
    registers_of(&model, 0xd, 0)[CPUID_EDX] = UINT32_MAX;
    ck_assert_int_eq(cpu_features_check(&model, &host.cpuid, &err), -1);
    assert_contains(err.message, " cpuid(0x7.0).ebx[12] ");
    assert_contains(err.message, " ...; restore it");
}

START_TEST(firecrackers_templates_are_for_one_vendor_each)
{
    for (enum config_cpu kind = CONFIG_CPU_C3; kind <= CONFIG_CPU_T2A; kind++) {
        start_on(kind == CONFIG_CPU_T2A ? ICE_LAKE : GENOA, LINUX_6_12);
        ck_assert_int_eq(cpu_features_narrow(&model, kind, &err), -1);
        assert_contains(err.message, "another vendor");

        start_as(kind, kind == CONFIG_CPU_T2A ? GENOA : ICE_LAKE, LINUX_6_12);
        /* Neither AVX-512, RDSEED, ADX, SMAP, CLFLUSHOPT, CLWB, SHA, TSX nor protection keys. */
        assert_hidden(0x7, 0, CPUID_EBX, 0xffef0810);
        assert_hidden(0x7, 0, CPUID_ECX, UINT32_MAX);
        ck_assert(cpuid_read(&model, 0x1, 0, CPUID_ECX) & BIT(25));
        ck_assert(cpuid_read(&model, 0x7, 0, CPUID_EDX) & BIT(26));
        ck_assert(!(cpuid_read(&model, 0x7, 0, CPUID_EBX) & BIT(5)) == (kind == CONFIG_CPU_C3));
    }
}

/* Before there was a list of offers, a guest got all that KVM supports but for these. */
static void make_unlisted_model(void)
{
    model = host.cpuid;
    registers_of(&model, 0x1, 0)[CPUID_ECX] &= ~(BIT(5) | BIT(15));
    registers_of(&model, 0x1, 0)[CPUID_ECX] |= BIT(24) | BIT(31);
    registers_of(&model, 0x7, 0)[CPUID_EBX] &= ~BIT(2);
    registers_of(&model, 0x7, 0)[CPUID_ECX] &= ~BIT(30);
    registers_of(&model, 0xa, 0)[CPUID_EAX] = 0;
    registers_of(&model, 0x40000001, 0)[CPUID_EAX] &= 0x010018ca;
    registers_of(&model, 0x80000001, 0)[CPUID_ECX] &= ~(BIT(2) | BIT(23));
}

START_TEST(a_saved_guest_keeps_features_that_are_no_longer_offered)
{
    start_on_host(_i);
    make_unlisted_model();
    ck_assert_msg(cpu_features_check(&model, &host.cpuid, &err) == 0, "%s", err.message);
}

START_TEST(such_a_guest_keeps_their_msrs_too)
{
    start_on(SAPPHIRE_RAPIDS, LINUX_6_12);
    host_msrs_to_save(&host, &model, &msrs);
    ck_assert(msr_value(MSR_UMWAIT) == ABSENT && msr_value(MSR_XFD) == ABSENT);

    make_unlisted_model();
    host_msrs_to_save(&host, &model, &msrs);
    ck_assert(msr_value(MSR_UMWAIT) != ABSENT && msr_value(MSR_XFD) != ABSENT);
    ck_assert(restore_msr(MSR_UMWAIT, 100000));
    ck_assert_uint_eq(msr_value(MSR_UMWAIT), 100000);
}

START_TEST(a_snapshot_holds_the_msrs_of_every_guest)
{
    static const uint32_t needed[] = {MSR_SPEC_CTRL, 0x3b,       0x277,      0x2ff,     0x6e0,
                                      0xc0000082,    0xc0000102, 0xc0000103, 0x4b564d01};
    bool amd = start_on_host(_i) >= ROME;

    host_msrs_to_save(&host, &model, &msrs);
    for (size_t i = 0; i < ARRAY_SIZE(needed); i++)
        ck_assert_msg(msr_value(needed[i]) != ABSENT, "MSR %#x is not saved", needed[i]);
    ck_assert_int_eq(msr_value(0x3a) != ABSENT, !amd);
    ck_assert_int_eq(msr_value(0xc001011f) != ABSENT, amd);
    ck_assert(amd || msr_value(0x122) != ABSENT);
    /* Format 1 has no place for it. */
    ck_assert(msr_value(MSR_MICROCODE) == ABSENT);
}

/* As under a hypervisor that hides the MSR, and may or may not hide its features. */
START_TEST(a_host_without_spec_ctrl_neither_saves_nor_restores_it)
{
    start_on(ROME, _i);
    remove_msr(&host, MSR_SPEC_CTRL);
    host_msrs_to_save(&host, &model, &msrs);
    ck_assert(msr_value(MSR_SPEC_CTRL) == ABSENT);
    ck_assert(restore_msr(MSR_SPEC_CTRL, 0) && msr_value(MSR_SPEC_CTRL) == ABSENT);
    /* A mitigation that the guest turned on is not dropped in silence. */
    ck_assert(restore_msr(MSR_SPEC_CTRL, 4) && msr_value(MSR_SPEC_CTRL) == 4);

    start_on(ROME, _i);
    registers_of(&model, 0x7, 0)[CPUID_EDX] = 0;
    registers_of(&model, 0x80000008, 0)[CPUID_EBX] = 0;
    host_msrs_to_save(&host, &model, &msrs);
    ck_assert(msr_value(MSR_SPEC_CTRL) == ABSENT);
    ck_assert(restore_msr(MSR_SPEC_CTRL, 0) && msr_value(MSR_SPEC_CTRL) == ABSENT);
}

START_TEST(a_snapshot_sets_no_other_msr)
{
    start_on(ROME, LINUX_6_12);
    ck_assert(!restore_msr(MSR_MICROCODE, 1));
    ck_assert(!restore_msr(MSR_TSC, 1));
    msrs = (struct msr_list){1, 0, {{.index = MSR_SPEC_CTRL}}};
    ck_assert(!host_msrs_to_restore(&host, &model, &msrs));
    msrs = (struct msr_list){0, 0, {{.index = MSR_TSC}}};
    ck_assert(!host_msrs_to_restore(&host, &model, &msrs));
}

START_TEST(a_guest_learns_the_microcode_and_that_its_tsc_is_steady)
{
    bool amd = start_on_host(_i) >= ROME;
    bool new_kernel = _i % KERNELS == LINUX_6_12;

    host_msrs_to_boot(&host, &model, &msrs);
    ck_assert_uint_eq(msr_value(MSR_MICROCODE), host.microcode);
    ck_assert_uint_eq(msr_value(MSR_HWCR), amd && new_kernel ? BIT(24) : ABSENT);
    ck_assert(restore_msr(MSR_HWCR, BIT(24) | BIT(18)));
    ck_assert_uint_eq(msr_value(MSR_HWCR), new_kernel ? BIT(24) | BIT(18) : BIT(18));
}

START_TEST(another_tsc_rate_needs_scaling)
{
    start_on(SKYLAKE, LINUX_6_12);
    ck_assert(host_keeps_tsc_rate(&host, 2000000, 3000000));
    ck_assert(host_keeps_tsc_rate(&host, 2000000, 1000000));
    ck_assert(!host_keeps_tsc_rate(&host, 2000000, 0));
    host.scales_tsc = false;
    ck_assert(host_keeps_tsc_rate(&host, 2000000, 2000500));
    ck_assert(host_keeps_tsc_rate(&host, 2000000, 1999500));
    ck_assert(!host_keeps_tsc_rate(&host, 2000000, 2000501));
    ck_assert(!host_keeps_tsc_rate(&host, 2000000, 1999499));
}

void unit_add_tests(TCase *tests)
{
    tcase_add_loop_test(tests, a_new_guest_gets_no_amx_waitpkg_mpx_or_nesting, 0, HOSTS);
    tcase_add_loop_test(tests, a_new_guest_loses_nothing_else, 0, HOSTS);
    tcase_add_loop_test(tests, the_xsave_area_ends_with_its_last_part, 0, HOSTS);
    tcase_add_test(tests, a_future_cpu_adds_nothing);
    tcase_add_loop_test(tests, a_guest_is_restored_on_its_own_kernel_and_newer_ones, 0, HOSTS);
    tcase_add_test(tests, a_guest_moves_to_a_newer_cpu_and_not_back);
    tcase_add_loop_test(tests, a_guest_of_a_level_moves_to_every_host_of_its_vendor, 0, HOSTS);
    tcase_add_loop_test(tests, a_level_is_the_same_on_every_host, 0, HOSTS);
    tcase_add_test(tests, a_refusal_lists_every_missing_feature);
    tcase_add_test(tests, firecrackers_templates_are_for_one_vendor_each);
    tcase_add_loop_test(tests, a_saved_guest_keeps_features_that_are_no_longer_offered, 0, HOSTS);
    tcase_add_test(tests, such_a_guest_keeps_their_msrs_too);
    tcase_add_loop_test(tests, a_snapshot_holds_the_msrs_of_every_guest, 0, HOSTS);
    tcase_add_loop_test(tests, a_host_without_spec_ctrl_neither_saves_nor_restores_it, 0, KERNELS);
    tcase_add_test(tests, a_snapshot_sets_no_other_msr);
    tcase_add_loop_test(tests, a_guest_learns_the_microcode_and_that_its_tsc_is_steady, 0, HOSTS);
    tcase_add_test(tests, another_tsc_rate_needs_scaling);
}
