target_sources(vmm_machine PRIVATE cpuid.c exits.c ioapic.c routes.c setup.c state.c)
