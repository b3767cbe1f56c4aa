/* The input is a number of pins, then writes: an offset of one byte, and a value of four. */
#include "vmm/arch/x86_64/ioapic.h"

#include <assert.h>
#include <string.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

/* What the guest can reach must survive a snapshot, and make only plain messages. */
static void check(struct ioapic *ioapic)
{
    uint8_t saved[2 + sizeof(ioapic->entries)];
    struct state saving = {saved, sizeof(saved)};

    ioapic_state(ioapic, &saving);
    assert(!saving.failure);
    for (unsigned pin = 0; pin < ioapic->pin_count; pin++) {
        struct ioapic_route route = ioapic_route(ioapic, pin);

        assert(route.data < 0x200 && (route.address == 0 || route.address >> 20 == 0xfee));
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct ioapic ioapic;

    ioapic_init(&ioapic, size > 0 ? data[0] % IOAPIC_PINS_MAX + 1U : 1);
    for (size_t at = 1; at + 5 <= size; at += 5) {
        struct ioapic before = ioapic;
        bool differs = false;
        uint32_t value;

        memcpy(&value, data + at + 1, sizeof(value));
        bool changed = ioapic_write(&ioapic, data[at], value);
        for (unsigned pin = 0; pin < ioapic.pin_count; pin++)
            differs |= !ioapic_same_route(ioapic_route(&before, pin), ioapic_route(&ioapic, pin));
        assert(changed == differs);
        ioapic_read(&ioapic, data[at]);
    }
    check(&ioapic);
    return 0;
}
