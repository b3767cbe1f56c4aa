/* Section numbers are those of ACPI 6.5. */
#include "boot/x86_64/acpi.h"

#include "boot/x86_64/aml.h"
#include "boot/x86_64/layout.h"

#include <stdio.h>
#include <string.h>

#define OEM_ID          "THIMBL"
#define TABLE_ALIGNMENT 16
#define NAME_BYTES      16
#define NOTIFY_CHANGED  0x80
#define SLEEP_TYPE_OFF  (PLATFORM_POWER_OFF_VALUE >> 2 & 7)

/* 5.2.5.3 */
struct rsdp {
    char signature[8];
    uint8_t checksum;
    char oem_id[6];
    uint8_t revision;
    uint32_t rsdt, length;
    uint64_t xsdt;
    uint8_t extended_checksum, reserved[3];
} PACKED;

/* 5.2.6 */
struct table_header {
    char signature[4];
    uint32_t length;
    uint8_t revision, checksum;
    char oem_id[6], oem_table_id[8];
    uint32_t oem_revision;
    char creator_id[4];
    uint32_t creator_revision;
} PACKED;

/* 5.2.3.2 */
struct generic_address {
    uint8_t space, bit_width, bit_offset, access_size;
    uint64_t address;
} PACKED;

/* 5.2.9, after the header. What is unnamed is for fixed hardware, and stays zero. */
struct fadt {
    uint8_t unused_1[73];
    uint16_t boot_flags;
    uint8_t unused_2;
    uint32_t flags;
    struct generic_address reset;
    uint8_t reset_value;
    uint8_t unused_3[11];
    uint64_t dsdt;
    uint8_t unused_4[96];
    struct generic_address sleep_control, sleep_status;
    char hypervisor[8];
} PACKED;

_Static_assert(sizeof(struct table_header) + sizeof(struct fadt) == 276, "a revision 6 FADT");

#define FADT_NO_VGA                BIT(2)
#define FADT_NO_RTC                BIT(5)
#define FADT_WBINVD                BIT(0)
#define FADT_NO_FIXED_POWER_BUTTON BIT(4)
#define FADT_NO_FIXED_SLEEP_BUTTON BIT(5)
#define FADT_HAS_RESET             BIT(10)
#define FADT_HARDWARE_REDUCED      BIT(20)

/* 5.2.12.2 and 5.2.12.3 */
struct madt_lapic {
    uint8_t type, length, uid, apic_id;
    uint32_t enabled;
} PACKED;

struct madt_ioapic {
    uint8_t type, length, id, reserved;
    uint32_t address, first_pin;
} PACKED;

static uint8_t checksum(const void *bytes, size_t length)
{
    uint8_t sum = 0;

    for (size_t i = 0; i < length; i++)
        sum -= ((const uint8_t *)bytes)[i];
    return sum;
}

static size_t open_table(struct aml *aml, const char *signature, uint8_t revision)
{
    struct table_header header = {.revision = revision, .oem_revision = 1, .creator_revision = 1};
    size_t start = align_up(aml->length, TABLE_ALIGNMENT);

    memcpy(header.signature, signature, sizeof(header.signature));
    memcpy(header.oem_id, OEM_ID, sizeof(header.oem_id));
    memcpy(header.oem_table_id, "THIMBLE ", sizeof(header.oem_table_id));
    memcpy(header.creator_id, "THMB", sizeof(header.creator_id));
    aml->length = start;
    aml_bytes(aml, &header, sizeof(header));
    return start;
}

static gpa_t close_table(struct aml *aml, size_t start)
{
    struct table_header *header = (struct table_header *)(aml->data + start);

    header->length = (uint32_t)(aml->length - start);
    header->checksum = checksum(header, header->length);
    return GPA(X86_ACPI + start);
}

static size_t open_numbered_device(struct aml *aml, char letter, unsigned number,
                                   const char *hardware_id)
{
    char name[NAME_BYTES];

    snprintf(name, sizeof(name), "%c%03X", letter, number);
    size_t device = aml_open_device(aml, name, hardware_id);
    aml_name_integer(aml, "_UID", number);
    return device;
}

static void notify_on_pin(struct aml *aml, unsigned pin, const char *device)
{
    size_t condition = aml_open(aml, AML_IF);

    aml_field(aml, AML_EQUAL, 1);
    aml_field(aml, AML_ARG0, 1);
    aml_integer(aml, pin);
    aml_field(aml, AML_NOTIFY, 1);
    aml_chars(aml, device);
    aml_integer(aml, NOTIFY_CHANGED);
    aml_close(aml, condition);
}

/* 5.6.9. Each event has its own pin, so no register is needed to tell them apart. */
static void write_event_device(struct aml *aml, const struct boot_machine *machine)
{
    unsigned pins[] = {machine->power_button_pin, machine->generation_id_pin};
    size_t device = aml_open_device(aml, "GED_", "ACPI0013");

    aml_resources(aml, GPA(0), 0, pins, ARRAY_SIZE(pins));
    size_t method = aml_open(aml, AML_METHOD);
    aml_chars(aml, "_EVT");
    aml_field(aml, 1, 1); /* One argument: the pin. */
    notify_on_pin(aml, machine->power_button_pin, "PWRB");
    notify_on_pin(aml, machine->generation_id_pin, "VGEN");
    aml_close(aml, method);
    aml_close(aml, device);
}

static void write_platform_devices(struct aml *aml, const struct boot_machine *machine)
{
    aml_close(aml, aml_open_device(aml, "PWRB", "PNP0C0C"));

    size_t panic = aml_open_device(aml, "PEVT", "QEMU0001");
    aml_resources(aml, GPA(machine->platform.value + PLATFORM_PANIC), PLATFORM_PANIC_BYTES, NULL,
                  0);
    aml_close(aml, panic);

    size_t generation = aml_open_device(aml, "VGEN", "THMB0001");
    aml_name_text(aml, "_CID", "VM_Gen_Counter");
    aml_name_text(aml, "_DDN", "VM_Gen_Counter");
    aml_name_pair(aml, "ADDR", (uint32_t)machine->generation_id.value, 0);
    aml_close(aml, generation);

    write_event_device(aml, machine);
}

static gpa_t write_dsdt(struct aml *aml, const struct boot_machine *machine)
{
    size_t table = open_table(aml, "DSDT", 2);

    aml_name_pair(aml, "_S5_", SLEEP_TYPE_OFF, 0);
    size_t scope = aml_open(aml, AML_SCOPE);
    aml_chars(aml, "_SB_");
    for (unsigned i = 0; i < machine->cpu_count; i++)
        aml_close(aml, open_numbered_device(aml, 'C', i, "ACPI0007"));
    write_platform_devices(aml, machine);
    for (unsigned i = 0; i < machine->device_count; i++) {
        unsigned pin = machine->first_device_pin + i;
        size_t device = open_numbered_device(aml, 'V', i, "LNRO0005");

        aml_name_integer(aml, "_CCA", 1);
        aml_resources(aml, boot_device_address(machine, i), DEVICE_WINDOW_BYTES, &pin, 1);
        aml_close(aml, device);
    }
    aml_close(aml, scope);
    return close_table(aml, table);
}

static struct generic_address platform_byte(const struct boot_machine *machine, unsigned offset)
{
    return (struct generic_address){
        .bit_width = 8, .access_size = 1, .address = machine->platform.value + offset};
}

static gpa_t write_fadt(struct aml *aml, const struct boot_machine *machine, gpa_t dsdt)
{
    size_t table = open_table(aml, "FACP", 6);
    struct fadt fadt = {
        .boot_flags = FADT_NO_VGA | FADT_NO_RTC,
        .flags = FADT_WBINVD | FADT_NO_FIXED_POWER_BUTTON | FADT_NO_FIXED_SLEEP_BUTTON |
                 FADT_HAS_RESET | FADT_HARDWARE_REDUCED,
        .reset = platform_byte(machine, PLATFORM_RESET),
        .reset_value = PLATFORM_RESET_VALUE,
        .dsdt = dsdt.value,
        .sleep_control = platform_byte(machine, PLATFORM_POWER_OFF),
        .sleep_status = platform_byte(machine, PLATFORM_SLEEP_STATUS),
        .hypervisor = "Thimble",
    };

    aml_bytes(aml, &fadt, sizeof(fadt));
    return close_table(aml, table);
}

static gpa_t write_madt(struct aml *aml, const struct boot_machine *machine)
{
    size_t table = open_table(aml, "APIC", 5);
    struct madt_ioapic ioapic = {.type = 1, .length = sizeof(ioapic), .address = X86_IOAPIC};

    aml_field(aml, X86_LAPIC, 4);
    aml_field(aml, 0, 4); /* Flags: no 8259s. */
    for (unsigned i = 0; i < machine->cpu_count; i++) {
        struct madt_lapic lapic = {0, sizeof(lapic), (uint8_t)i, (uint8_t)i, .enabled = 1};

        aml_bytes(aml, &lapic, sizeof(lapic));
    }
    aml_bytes(aml, &ioapic, sizeof(ioapic));
    return close_table(aml, table);
}

void acpi_write_tables(const struct boot_machine *machine, void *tables)
{
    struct rsdp *rsdp = tables;
    struct aml aml = {tables, X86_ACPI_BYTES, sizeof(*rsdp)};
    gpa_t fadt = write_fadt(&aml, machine, write_dsdt(&aml, machine));
    gpa_t madt = write_madt(&aml, machine);

    size_t xsdt = open_table(&aml, "XSDT", 1);
    aml_field(&aml, fadt.value, 8);
    aml_field(&aml, madt.value, 8);

    *rsdp = (struct rsdp){
        .revision = 2, .length = sizeof(*rsdp), .xsdt = close_table(&aml, xsdt).value};
    memcpy(rsdp->signature, "RSD PTR ", sizeof(rsdp->signature));
    memcpy(rsdp->oem_id, OEM_ID, sizeof(rsdp->oem_id));
    rsdp->checksum = checksum(rsdp, offsetof(struct rsdp, length));
    rsdp->extended_checksum = checksum(rsdp, sizeof(*rsdp));
}
