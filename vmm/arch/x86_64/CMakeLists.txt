target_sources(vmm_machine PRIVATE cpuid.c exits.c host.c ioapic.c routes.c setup.c state.c)
