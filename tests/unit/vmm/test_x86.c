#include "tests/unit/unit.h"
#include "vmm/arch/x86_64/cpu_features.h"
#include "vmm/arch/x86_64/ioapic.h"

#define INTEL 0x756e6547
#define AMD   0x68747541

static struct ioapic ioapic;
static struct cpuid_table supported, model, table;

static bool set_register(uint8_t index, uint32_t value)
{
    ioapic_write(&ioapic, 0x00, index);
    return ioapic_write(&ioapic, 0x10, value);
}

static uint32_t get_register(uint8_t index)
{
    ioapic_write(&ioapic, 0x00, index);
    return ioapic_read(&ioapic, 0x10);
}

START_TEST(only_an_unmasked_pin_has_a_route)
{
    ioapic_init(&ioapic, 8);
    ck_assert_uint_eq(get_register(1), 0x00070011);
    ck_assert(!set_register(0x1f, 3 << 24));
    ck_assert(set_register(0x1e, 0x0841));
    ck_assert_uint_eq(ioapic_route(&ioapic, 7).address, 0xfee03004);
    ck_assert_uint_eq(ioapic_route(&ioapic, 7).data, 0x41);
    ck_assert(!set_register(0x1e, 0x8841)); /* Level is taken for an edge. */
    ck_assert(set_register(0x1e, 0x10841));
    ck_assert_uint_eq(ioapic_route(&ioapic, 7).address, 0);
    ck_assert(!set_register(0x1e, 0x0241)); /* An SMI. */
}

START_TEST(registers_past_the_last_pin_hold_nothing)
{
    ioapic_init(&ioapic, 8);
    for (unsigned index = 0x20; index <= UINT8_MAX; index++) {
        ck_assert(!set_register((uint8_t)index, 0x41));
        ck_assert_uint_eq(get_register((uint8_t)index), 0);
    }
    set_register(0x10, UINT32_MAX);
    ck_assert_uint_eq(get_register(0x10), 0x1afff);
}

static void make_model(uint32_t vendor)
{
    enum {
        INDEXED = KVM_CPUID_FLAG_SIGNIFCANT_INDEX
    };
    uint32_t caches = vendor == INTEL ? 4 : 0x8000001d;

    supported = (struct cpuid_table){9,
                                     0,
                                     {{0, .eax = 0x1f, .ebx = vendor},
                                      {1, .ecx = UINT32_MAX},
                                      {0xb, .ebx = 99},
                                      {caches, 0, INDEXED, .eax = 0xffffc021},
                                      {caches, 1, INDEXED, .eax = 0xffffc063},
                                      {0x80000000, .eax = 0x8000001e},
                                      {0x80000001, .ecx = UINT32_MAX},
                                      {0x80000008},
                                      {0x8000001e}}};
    cpuid_make_model(&supported, &model);
    cpuid_for_vcpu(&model, (struct cpuid_topology){6, 2}, 5, &table);
}

START_TEST(intel_topology_for_six_threads)
{
    make_model(INTEL);
    ck_assert_uint_eq(cpuid_read(&table, 1, 0, CPUID_EBX), 5 << 24 | 8 << 16);
    ck_assert_uint_eq(cpuid_read(&table, 4, 0, CPUID_EAX), 3 << 26 | 1 << 14 | 0x21);
    ck_assert_uint_eq(cpuid_read(&table, 4, 1, CPUID_EAX), 3 << 26 | 7 << 14 | 0x63);
    for (uint32_t leaf = 0xb; leaf <= 0x1f; leaf += 0x14) {
        ck_assert_uint_eq(cpuid_read(&table, leaf, 0, CPUID_EBX), 2);
        ck_assert_uint_eq(cpuid_read(&table, leaf, 1, CPUID_EAX), 3);
        ck_assert_uint_eq(cpuid_read(&table, leaf, 1, CPUID_EBX), 6);
        ck_assert_uint_eq(cpuid_read(&table, leaf, 2, CPUID_EDX), 5);
    }
}

START_TEST(amd_topology_for_six_threads)
{
    make_model(AMD);
    ck_assert_uint_eq(cpuid_read(&table, 0x80000008, 0, CPUID_ECX), 3 << 12 | 5);
    ck_assert_uint_eq(cpuid_read(&table, 0x8000001e, 0, CPUID_EBX), 1 << 8 | 2);
    ck_assert_uint_eq(cpuid_read(&table, 0x8000001d, 1, CPUID_EAX) >> 14 & 0xfff, 5);
}

START_TEST(no_guest_gets_vmx_or_svm_even_from_a_snapshot)
{
    struct error err;

    make_model(AMD);
    ck_assert(!(cpuid_read(&table, 1, 0, CPUID_ECX) & BIT(5)));
    ck_assert(!(cpuid_read(&table, 0x80000001, 0, CPUID_ECX) & BIT(2)));

    table = model;
    ck_assert_int_eq(cpu_features_check(&table, &supported, &err), 0);
    table.leaves[5].ecx |= BIT(2);
    ck_assert_int_eq(cpu_features_check(&table, &supported, &err), -1);
    assert_contains(err.message, "lacks: svm;");
    table.leaves[0].ebx = INTEL;
    ck_assert_int_eq(cpu_features_check(&table, &supported, &err), -1);
    assert_contains(err.message, "vendor");
}

START_TEST(a_host_may_lack_what_only_makes_string_instructions_fast)
{
    struct error err;

    make_model(AMD);
    table = model;
    struct kvm_cpuid_entry2 *leaf = &table.leaves[table.count++];
    *leaf = (struct kvm_cpuid_entry2){7, .ebx = BIT(9), .edx = BIT(4)};
    leaf->flags = KVM_CPUID_FLAG_SIGNIFCANT_INDEX;
    ck_assert_int_eq(cpu_features_check(&table, &supported, &err), 0);
    leaf->ebx |= BIT(8);
    ck_assert_int_eq(cpu_features_check(&table, &supported, &err), -1);
    assert_contains(err.message, "lacks: bmi2;");
}

void unit_add_tests(TCase *tests)
{
    tcase_add_test(tests, only_an_unmasked_pin_has_a_route);
    tcase_add_test(tests, registers_past_the_last_pin_hold_nothing);
    tcase_add_test(tests, intel_topology_for_six_threads);
    tcase_add_test(tests, amd_topology_for_six_threads);
    tcase_add_test(tests, no_guest_gets_vmx_or_svm_even_from_a_snapshot);
    tcase_add_test(tests, a_host_may_lack_what_only_makes_string_instructions_fast);
}
