#include "boot/arm64/layout.h"
#include "tools/surface/surface_report.h"

const char *const surface_arch_descriptor = "gic";

void surface_add_arch_ranges(json_t *ranges, const struct machine *machine)
{
    const struct surface_range always[] = {
        {"GIC distributor", "memory", ARM64_GIC_DISTRIBUTOR, ARM64_GIC_DISTRIBUTOR_BYTES, "kvm"},
        {"GIC redistributors", "memory", ARM64_GIC_REDISTRIBUTORS,
         (uint64_t)machine->layout.cpu_count * ARM64_GIC_REDISTRIBUTOR_BYTES, "kvm"},
        {"date", "memory", ARM64_CLOCK, ARM64_PRIMECELL_BYTES, "monitor"},
    };

    for (size_t i = 0; i < ARRAY_SIZE(always); i++)
        surface_add_range(ranges, always[i]);
    if (machine->config->early_console)
        surface_add_range(ranges,
                          (struct surface_range){"early console", "memory", ARM64_EARLY_CONSOLE,
                                                 ARM64_PRIMECELL_BYTES, "monitor"});
}
