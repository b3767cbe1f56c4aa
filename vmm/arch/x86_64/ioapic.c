#include "vmm/arch/x86_64/ioapic.h"

#include "boot/x86_64/layout.h"

#include <assert.h>

enum {
    OFFSET_SELECT = 0x00,
    OFFSET_WINDOW = 0x10
};
enum {
    REGISTER_ID = 0,
    REGISTER_VERSION = 1,
    REGISTER_ARBITRATION = 2,
    REGISTER_FIRST_ENTRY = 0x10
};

#define VERSION  0x11 /* Without the register for ending level interrupts. */
#define ID_SHIFT 24
#define ID_MASK  0x0f

#define ENTRY_VECTOR            0xff
#define ENTRY_LOWEST_PRIORITY   BIT(8)
#define ENTRY_SPECIAL_DELIVERY  (BIT(9) | BIT(10)) /* SMI, NMI, INIT and ExtINT. */
#define ENTRY_LOGICAL           BIT(11)
#define ENTRY_MASKED            BIT(16)
#define ENTRY_DESTINATION_SHIFT 56
/* All but the reserved bits, delivery status and remote IRR. */
#define ENTRY_WRITABLE UINT64_C(0xff0000000001afff)

#define MSI_LOGICAL           BIT(2)
#define MSI_DESTINATION_SHIFT 12

void ioapic_init(struct ioapic *ioapic, unsigned pin_count)
{
    assert(pin_count <= IOAPIC_PINS_MAX);
    *ioapic = (struct ioapic){.pin_count = pin_count};
    for (unsigned pin = 0; pin < pin_count; pin++)
        ioapic->entries[pin] = ENTRY_MASKED;
}

/* Each entry is two registers, the low half first. */
static bool selected_entry(const struct ioapic *ioapic, unsigned *pin, unsigned *shift)
{
    if (ioapic->selected < REGISTER_FIRST_ENTRY)
        return false;
    *pin = (ioapic->selected - REGISTER_FIRST_ENTRY) / 2;
    *shift = ioapic->selected % 2 * 32;
    return *pin < ioapic->pin_count;
}

uint32_t ioapic_read(const struct ioapic *ioapic, uint64_t offset)
{
    unsigned pin, shift;

    if (offset != OFFSET_WINDOW)
        return offset == OFFSET_SELECT ? ioapic->selected : 0;
    if (ioapic->selected == REGISTER_ID || ioapic->selected == REGISTER_ARBITRATION)
        return (uint32_t)ioapic->id << ID_SHIFT;
    if (ioapic->selected == REGISTER_VERSION)
        return (ioapic->pin_count - 1) << 16 | VERSION;
    return selected_entry(ioapic, &pin, &shift) ? (uint32_t)(ioapic->entries[pin] >> shift) : 0;
}

bool ioapic_write(struct ioapic *ioapic, uint64_t offset, uint32_t value)
{
    unsigned pin, shift;

    if (offset == OFFSET_SELECT)
        ioapic->selected = (uint8_t)value;
    if (offset == OFFSET_WINDOW && ioapic->selected == REGISTER_ID)
        ioapic->id = value >> ID_SHIFT & ID_MASK;
    if (offset != OFFSET_WINDOW || !selected_entry(ioapic, &pin, &shift))
        return false;

    struct ioapic_route before = ioapic_route(ioapic, pin);
    uint64_t other_half = ioapic->entries[pin] & ~((uint64_t)UINT32_MAX << shift);
    ioapic->entries[pin] = (other_half | (uint64_t)value << shift) & ENTRY_WRITABLE;
    return !ioapic_same_route(before, ioapic_route(ioapic, pin));
}

struct ioapic_route ioapic_route(const struct ioapic *ioapic, unsigned pin)
{
    uint64_t entry = ioapic->entries[pin];
    uint32_t destination = (uint32_t)(entry >> ENTRY_DESTINATION_SHIFT);

    if (entry & (ENTRY_MASKED | ENTRY_SPECIAL_DELIVERY))
        return (struct ioapic_route){0, 0};
    return (struct ioapic_route){
        .address = X86_LAPIC | destination << MSI_DESTINATION_SHIFT |
                   (entry & ENTRY_LOGICAL ? MSI_LOGICAL : 0),
        .data = entry & (ENTRY_VECTOR | ENTRY_LOWEST_PRIORITY),
    };
}

void ioapic_state(struct ioapic *ioapic, struct state *state)
{
    state_u8(state, &ioapic->id);
    state_u8(state, &ioapic->selected);
    state_check(state, ioapic->id <= ID_MASK, "the I/O APIC's ID is too large");
    for (unsigned pin = 0; pin < ioapic->pin_count; pin++) {
        state_u64(state, &ioapic->entries[pin]);
        state_check(state, !(ioapic->entries[pin] & ~ENTRY_WRITABLE),
                    "an I/O APIC entry has reserved bits set");
    }
}
