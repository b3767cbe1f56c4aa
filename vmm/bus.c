#include "vmm/bus.h"

#include "vmm/arch/arch.h"

#include <string.h>

static const struct platform_register {
    unsigned offset;
    uint8_t value;
    enum ending ending;
} platform_registers[] = {
    {PLATFORM_POWER_OFF, PLATFORM_POWER_OFF_VALUE, ENDING_POWER_OFF},
    {PLATFORM_RESET, PLATFORM_RESET_VALUE, ENDING_REBOOT},
    {PLATFORM_PANIC, PLATFORM_PANIC_VALUE, ENDING_PANIC},
};

/* The low byte decides: ACPI writes a byte, and syscon a word. */
static enum ending platform_access(uint64_t offset, bool is_write, uint8_t *data, size_t length)
{
    if (!is_write) {
        memset(data, 0, length);
        data[0] = offset == PLATFORM_PANIC ? PLATFORM_PANIC_VALUE : 0;
        return ENDING_NONE;
    }
    for (size_t i = 0; i < ARRAY_SIZE(platform_registers); i++)
        if (offset == platform_registers[i].offset && data[0] == platform_registers[i].value)
            return platform_registers[i].ending;
    return ENDING_NONE;
}

enum ending bus_access(struct machine *machine, gpa_t address, bool is_write, uint8_t *data,
                       size_t length)
{
    const struct boot_machine *layout = &machine->layout;
    /* An address below a base wraps around to an offset that is far too large. */
    uint64_t platform_offset = address.value - layout->platform.value;
    uint64_t slot = (address.value - layout->first_device.value) / DEVICE_STRIDE_BYTES;
    uint64_t offset = (address.value - layout->first_device.value) % DEVICE_STRIDE_BYTES;

    if (!is_write)
        memset(data, 0xff, length);
    if (platform_offset < PLATFORM_BYTES)
        return platform_access(platform_offset, is_write, data, length);

    if (slot >= layout->device_count || offset >= DEVICE_WINDOW_BYTES)
        arch_mmio_access(machine, address, is_write, data, length);
    else if (is_write)
        virtio_mmio_write(machine->devices[slot].virtio, offset, data, length);
    else
        virtio_mmio_read(machine->devices[slot].virtio, offset, data, length);
    return ENDING_NONE;
}
