/* The x86-64 address map, and the CPU state that boot_load() prepares memory for. */
#pragma once

#include "base/util.h"

/* The first MiB holds all that the monitor writes but the kernel and the initrd. */
#define X86_MP_POINTER       0x00000
#define X86_GDT              0x00500
#define X86_SETUP_DATA       0x01000
#define X86_SETUP_DATA_BYTES 0x06000
#define X86_BOOT_PARAMS      0x07000
#define X86_BOOT_STACK       0x08ff0
#define X86_PAGE_TABLES      0x09000
#define X86_CMDLINE          0x20000
#define X86_BASE_RAM_END     0x9fc00
/* Left out of the E820 map: Linux lets no driver claim a reserved range below 1 MiB. */
#define X86_GENERATION_ID 0xdf000
#define X86_ACPI          0xe0000
#define X86_ACPI_BYTES    0x10000
#define X86_KERNEL_LOWEST MIB

/* RAM skips the last GiB below 4 GiB. */
#define X86_HOLE_START   (3 * GIB)
#define X86_HOLE_END     (4 * GIB)
#define X86_PLATFORM     0xd0000000
#define X86_FIRST_DEVICE 0xd0010000
#define X86_IOAPIC       0xfec00000
#define X86_LAPIC        0xfee00000
#define X86_APIC_BYTES   0x1000
#define X86_KVM_TSS      0xfffbd000

/* The selectors that the 64-bit boot protocol fixes. */
#define X86_CODE_SELECTOR 0x10
#define X86_DATA_SELECTOR 0x18
#define X86_GDT_BYTES     0x20
