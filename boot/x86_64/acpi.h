/* The machine as hardware-reduced ACPI tables, for stock kernels. Set-up only. */
#pragma once

#include "boot/boot_machine.h"

/* `tables` is X86_ACPI_BYTES of zeros, which the guest sees at X86_ACPI. The RSDP comes first. */
void acpi_write_tables(const struct boot_machine *machine, void *tables);
