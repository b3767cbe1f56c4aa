/*
 * The one description of the machine, from which the device tree or the ACPI tables are written
 * and by which the monitor routes accesses. Fixed before the guest runs.
 */
#pragma once

#include "base/guest_memory.h"

/* Each device has a page of its own, at the largest page size that a guest may use. */
#define DEVICE_STRIDE_BYTES 0x10000
#define DEVICE_WINDOW_BYTES 0x200
#define GENERATION_ID_BYTES 16

/* The platform registers, as offsets from `platform`, and the values that act on them. */
#define PLATFORM_POWER_OFF       0x00
#define PLATFORM_POWER_OFF_VALUE 0x34 /* As ACPI's sleep control: type 5, enable. */
#define PLATFORM_SLEEP_STATUS    0x04 /* ACPI demands one. It does nothing. */
#define PLATFORM_RESET           0x08
#define PLATFORM_RESET_VALUE     0x01
#define PLATFORM_PANIC           0x10 /* pvpanic: reads the events it takes, and takes them. */
#define PLATFORM_PANIC_VALUE     0x01
#define PLATFORM_PANIC_BYTES     0x02
#define PLATFORM_BYTES           0x20

struct boot_machine {
    const struct guest_memory *memory;
    unsigned cpu_count;
    unsigned device_count;

    /* Set by boot_place_devices(). Every interrupt is a rising edge on a pin of its own. */
    gpa_t first_device;
    gpa_t platform;
    gpa_t generation_id; /* In RAM that the guest is not told it may use. */
    unsigned power_button_pin, generation_id_pin, first_device_pin;
};

/* The architecture's address map: cuts memory->size_bytes into regions, and places the rest. */
void boot_place_memory(struct guest_memory *memory);
void boot_place_devices(struct boot_machine *machine);

static inline gpa_t boot_device_address(const struct boot_machine *machine, unsigned index)
{
    return GPA(machine->first_device.value + (uint64_t)index * DEVICE_STRIDE_BYTES);
}

static inline unsigned boot_pin_count(const struct boot_machine *machine)
{
    return machine->first_device_pin + machine->device_count;
}
