pkg_check_modules(NETTLE REQUIRED nettle)

add_library(bench STATIC
    arch/${THIMBLE_ARCH}.c
    command.c
    compare.c
    guest_log.c
    host.c
    launch.c
    measure.c
    monitors/api.c
    monitors/firecracker.c
    monitors/qemu.c
    monitors/thimble.c
    plan.c
    profile.c
    result.c
    statistics.c
    table.c
    timeline.c
    usage.c
    ../../host/image/tool/digest.c
)
target_link_libraries(bench PUBLIC cli ${NETTLE_LDFLAGS} m)
thimble_tool(bench SOURCES main.c LIBRARIES bench)

set(initrd ${PROJECT_BINARY_DIR}/share/thimble/bench.cpio)
add_executable(thimble-bench-init guest/init.c)
thimble_guest_init(thimble-bench-init ${initrd})
add_custom_target(bench-initrd DEPENDS ${initrd})
add_dependencies(thimble-bench bench-initrd thimble-vmm)
install(FILES ${initrd} DESTINATION share/thimble)
