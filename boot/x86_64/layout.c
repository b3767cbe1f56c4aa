#include "boot/x86_64/layout.h"

#include "boot/boot_machine.h"

/* Stock kernels assume a timer, a keyboard, a cascade and serial ports on the pins below. */
#define FIRST_FREE_PIN 5

void boot_place_memory(struct guest_memory *memory)
{
    uint64_t low_bytes = min_u64(memory->size_bytes, X86_HOLE_START);
    uint64_t high_bytes = memory->size_bytes - low_bytes;

    memory->regions[0] = (struct guest_region){GPA(0), low_bytes, 0};
    memory->regions[1] = (struct guest_region){GPA(X86_HOLE_END), high_bytes, low_bytes};
    memory->region_count = high_bytes > 0 ? 2 : 1;
}

void boot_place_devices(struct boot_machine *machine)
{
    machine->first_device = GPA(X86_FIRST_DEVICE);
    machine->platform = GPA(X86_PLATFORM);
    machine->generation_id = GPA(X86_GENERATION_ID);
    machine->power_button_pin = FIRST_FREE_PIN;
    machine->generation_id_pin = FIRST_FREE_PIN + 1;
    machine->first_device_pin = FIRST_FREE_PIN + 2;
}
