/* tests/unit/surface sweeps the monitor's handlers for a port or an address that is missing here.
 */
#include "boot/x86_64/layout.h"
#include "tools/surface/surface_report.h"
#include "vmm/arch/x86_64/x86.h"

const char *const surface_arch_descriptor = NULL;

void surface_add_arch_ranges(json_t *ranges, const struct machine *machine)
{
    static const struct surface_range fixed[] = {
        {"I/O APIC", "memory", X86_IOAPIC, X86_APIC_BYTES, "monitor"},
        {"local APIC", "memory", X86_LAPIC, X86_APIC_BYTES, "kvm"},
        {"reset", "port", PORT_RESET, 1, "monitor"},
    };

    for (size_t i = 0; i < ARRAY_SIZE(fixed); i++)
        surface_add_range(ranges, fixed[i]);
    if (machine->config->early_console)
        surface_add_range(ranges, (struct surface_range){"early console", "port",
                                                         PORT_EARLY_CONSOLE, 1, "monitor"});
}
