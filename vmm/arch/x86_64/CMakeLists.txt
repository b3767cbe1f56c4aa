target_sources(vmm_machine PRIVATE cpu_features.c cpuid.c exits.c host_cpu.c ioapic.c irq_routes.c setup.c arch_state.c)
