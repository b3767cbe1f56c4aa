/* The largest machine's tables, read by the tools of ACPICA and of the device tree. */
#include "boot/fdt.h"
#include "boot/x86_64/acpi.h"
#include "boot/x86_64/layout.h"
#include "tests/unit/boot/boot_fixtures.h"

static _Alignas(8) uint8_t tables[X86_ACPI_BYTES];
static struct boot_machine machine = {NULL, .cpu_count = 32, .device_count = 34};

static const uint8_t *table_at(const uint8_t *pointer)
{
    uint64_t address;

    memcpy(&address, pointer, sizeof(address));
    ck_assert_uint_lt(address - X86_ACPI, X86_ACPI_BYTES);
    return tables + (address - X86_ACPI);
}

static void put_table(const char *path, const uint8_t *table)
{
    uint32_t length;

    memcpy(&length, table + 4, sizeof(length));
    put(path, table, length);
}

START_TEST(iasl_has_no_complaint)
{
    boot_place_devices(&machine);
    acpi_write_tables(&machine, tables);

    const uint8_t *xsdt = table_at(tables + 24);
    put_table("xsdt.dat", xsdt);
    put_table("fadt.dat", table_at(xsdt + 36));
    put_table("madt.dat", table_at(xsdt + 44));
    put_table("dsdt.dat", table_at(table_at(xsdt + 36) + 140));

    output_of("for table in *.dat; do iasl -d $table || exit; done >log 2>&1");
    ck_assert_str_eq(
        output_of("! grep -ihE 'error|warning|incorrect|invalid|\\*\\*\\*\\*' log *.dsl"), "");
    assert_contains(output_of("iasl dsdt.dsl 2>&1"), "0 Errors, 0 Warnings, 0 Remarks");
    ck_assert_str_eq(output_of("grep -c LNRO0005 dsdt.dsl"), "34\n");
    ck_assert_str_eq(output_of("grep -c 'Processor Enabled : 1' madt.dsl"), "32\n");
    ck_assert_str_eq(output_of("grep -c 'Hardware Reduced (V5) : 1' fadt.dsl"), "1\n");
}

START_TEST(dtc_has_no_complaint)
{
    struct error err;

    boot_place_devices(&machine);

    /* With room to spare. */
    struct fdt_writer writer = fdt_start_machine(&machine, tables, X86_SETUP_DATA_BYTES / 2);
    put("tree.dtb", tables, (size_t)fdt_end_machine(&writer, &err));
    ck_assert_str_eq(output_of("dtc -o tree.dts tree.dtb 2>&1"), "");
    ck_assert_str_eq(output_of("grep -c dma-coherent tree.dts"), "34\n");
    ck_assert_str_eq(output_of("fdtget tree.dtb /virtio@d0020000 interrupts"), "8 3\n");
    writer = fdt_start_machine(&machine, tables, 512);
    ck_assert_int_eq(fdt_end_machine(&writer, &err), -1);
}

void unit_add_tests(TCase *tests)
{
    tcase_add_test(tests, iasl_has_no_complaint);
    tcase_add_test(tests, dtc_has_no_complaint);
}
