add_subdirectory(config)
add_subdirectory(telemetry)
add_subdirectory(api)

thimble_jails(vmm_jail vmm_jail_spec.c vmm_jail)
target_compile_definitions(vmm_jail_spec PRIVATE JAIL_ARCH_RULES="vmm/arch/${THIMBLE_ARCH}/rules.inc")
add_library(vmm_confine STATIC allowed_paths.c confine.c)
target_link_libraries(vmm_confine PUBLIC vmm_jail)

add_library(vmm_machine STATIC
    arch/common.c
    bus.c
    kick.c
    kvm.c
    machine.c
    ram.c
    snapshot/body.c
    snapshot/snapshot_load.c
    snapshot/memory.c
    snapshot/prefault_pages.c
    snapshot/publish.c
    snapshot/save.c
    thread_plan.c
    vcpu.c
)
target_link_libraries(vmm_machine PUBLIC boot devices vmm_config)
add_subdirectory(arch/${THIMBLE_ARCH})

add_executable(thimble-vmm control.c fatal.c live_memory.c main.c operations.c page_handler.c
               report.c start.c streams.c threads.c transfer_calls.c untranslated.c)
target_link_libraries(thimble-vmm PRIVATE vmm_machine vmm_api vmm_telemetry vmm_confine)
target_link_options(thimble-vmm PRIVATE -Wl,--wrap=__assert_fail,--wrap=__dcgettext)
# _FORTIFY_SOURCE can turn read() into this, which goes past transfer_calls.c. Then the link fails.
target_link_options(thimble-vmm PRIVATE -Wl,--wrap=__read_chk)
thimble_link_static(thimble-vmm)
