pkg_check_modules(NETTLE REQUIRED nettle)

add_library(bench STATIC
    arch/${THIMBLE_ARCH}.c
    benchmark_kinds.c
    command/command_method.c
    command/errand.c
    command/guest_errands.c
    compare.c
    guest_log.c
    host_facts.c
    interruption.c
    launch.c
    measure.c
    monitor_method.c
    monitors/firecracker.c
    monitors/jailer.c
    monitors/monitor_socket.c
    monitors/qemu.c
    monitors/thimble.c
    phases.c
    plan.c
    profile.c
    result.c
    result_table.c
    shell_words.c
    statistics.c
    stub_kernel.c
    timeline.c
    usage.c
    ../../host/image/tool/digest.c
)
target_link_libraries(bench PUBLIC cli ${NETTLE_LDFLAGS} m)
thimble_tool(bench SOURCES main.c LIBRARIES bench)

set(initrd ${PROJECT_BINARY_DIR}/share/thimble/bench.cpio)
add_executable(thimble-bench-init guest/bench_init.c)
thimble_guest_init(thimble-bench-init ${initrd})
add_custom_target(bench-initrd DEPENDS ${initrd})
add_dependencies(thimble-bench bench-initrd thimble-vmm)
install(FILES ${initrd} DESTINATION share/thimble)
