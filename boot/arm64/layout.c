#include "boot/arm64/layout.h"

#include "boot/boot_machine.h"

void boot_place_memory(struct guest_memory *memory)
{
    memory->regions[0] = (struct guest_region){GPA(ARM64_RAM), memory->size_bytes, 0};
    memory->region_count = 1;
}

/* A pin is one of the GIC's shared peripheral interrupts. There is no power button. */
void boot_place_devices(struct boot_machine *machine)
{
    machine->first_device = GPA(ARM64_FIRST_DEVICE);
    machine->platform = GPA(ARM64_PLATFORM);
    machine->generation_id = GPA(ARM64_GENERATION_ID);
    machine->generation_id_pin = 0;
    machine->first_device_pin = 1;
}
