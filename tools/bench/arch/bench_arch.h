/* All that the benchmarks know of the host's architecture. */
#pragma once

#include "base/util.h"

#define TUNINGS_MAX 4

/* One way to set up a peer. Trials choose the fastest that works, and the first is the safest. */
struct tuning {
    const char *cmdline; /* NULL ends a list. */
    const char *qemu_machine;
    bool qemu_uart; /* The console is a UART, and not virtio. */
};

struct architecture {
    const char *qemu_programs[3]; /* The best first. Ends with NULL. */
    const char *qemu_firmware;    /* NULL for none. */
    struct tuning qemu_tunings[TUNINGS_MAX + 1], firecracker_tunings[TUNINGS_MAX + 1];
    /* Spares a kernel the search for a UART, under a monitor that has none. */
    const char *no_uart_cmdline;
    /* The machine code of stub_kernel.h's guest, if there is any. */
    const uint8_t *stub_code;
    size_t stub_bytes;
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
