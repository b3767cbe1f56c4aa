target_sources(vmm_machine PRIVATE exits.c gic.c setup.c arch_state.c)
