/* All that the benchmarks know of the host's architecture. */
#pragma once

#include "base/util.h"

#define QEMU_TUNINGS_MAX 2

struct architecture {
    const char *qemu_programs[3]; /* The best first. Ends with NULL. */
    /* Values of -M, of which trials choose the fastest. */
    const char *qemu_machines[QEMU_TUNINGS_MAX];
    const char *qemu_firmware; /* NULL for none. */
    const char *qemu_cmdline, *firecracker_cmdline;
    /* Spares a kernel the search for a UART, under a monitor that has none. */
    const char *no_uart_cmdline;
};

extern const struct architecture architecture;

enum platform {
    PLATFORM_HARDWARE,
    PLATFORM_VIRTUAL_MACHINE,
    PLATFORM_EMULATOR,
};

enum platform arch_platform(void);

/* The CPU's name or number, or "". */
void arch_cpu_model(char *model, size_t size);
