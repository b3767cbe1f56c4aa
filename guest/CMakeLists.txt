# thimble-init is loaded into every guest, so it is linked with musl: a tenth of the size of static
# glibc, and none of its CPUID probes, each of which leaves the guest.
set(musl_triplet ${CMAKE_SYSTEM_PROCESSOR}-linux-musl)
find_path(MUSL_INCLUDE_DIR bits/alltypes.h PATH_SUFFIXES ${musl_triplet} REQUIRED)
find_path(MUSL_LIBRARY_DIR rcrt1.o PATHS /usr/lib/${musl_triplet} NO_DEFAULT_PATH REQUIRED)
find_program(BUSYBOX busybox REQUIRED ONLY_CMAKE_FIND_ROOT_PATH)

function(thimble_link_musl target)
    set(other_headers ${CMAKE_C_IMPLICIT_INCLUDE_DIRECTORIES})
    list(TRANSFORM other_headers PREPEND -idirafter)
    target_compile_options(${target} PRIVATE -nostdinc -isystem${MUSL_INCLUDE_DIR} ${other_headers}
                           -Os -fno-sanitize=all -fno-asynchronous-unwind-tables)
    target_link_options(${target} PRIVATE -static -nostdlib -s -fno-sanitize=all
                        ${MUSL_LIBRARY_DIR}/crt1.o ${MUSL_LIBRARY_DIR}/crti.o)
    target_link_libraries(${target} PRIVATE ${MUSL_LIBRARY_DIR}/libc.a gcc
                          ${MUSL_LIBRARY_DIR}/crtn.o)
    set_target_properties(${target} PROPERTIES
        POSITION_INDEPENDENT_CODE OFF RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
endfunction()

# Makes TARGET a guest's init, and packs it as the initramfs CPIO.
function(thimble_guest_init target cpio)
    thimble_link_musl(${target})
    set(script ${PROJECT_SOURCE_DIR}/guest/make-initrd.sh)
    add_custom_command(OUTPUT ${cpio}
        COMMAND ${script} $<TARGET_FILE:${target}> ${cpio} ${CMAKE_CROSSCOMPILING_EMULATOR} ${BUSYBOX}
        DEPENDS ${target} ${script} VERBATIM)
endfunction()

get_target_property(wire_sources wire SOURCES)
list(TRANSFORM wire_sources PREPEND ../protocol/)
add_executable(thimble-init
    init/send_queue.c
    init/builtins.c
    init/carrier.c
    init/cgroup.c
    init/channel.c
    init/cloud_seed.c
    init/command.c
    init/detached.c
    init/kept_output.c
    init/reports.c
    init/watcher.c
    init/dns_question.c
    init/environment.c
    init/forward.c
    init/free_memory.c
    init/identity.c
    init/init_loop.c
    init/intercept.c
    init/main.c
    init/name_server.c
    init/outgoing.c
    init/trust.c
    init/network.c
    init/new_disks.c
    init/oom.c
    init/overlay_changes.c
    init/pressure_spell.c
    init/launcher.c
    init/root_mount.c
    init/root_tar.c
    init/session.c
    init/shares.c
    init/sockets.c
    init/stock_kernel.c
    init/system.c
    init/thrashing.c
    init/transfer.c
    init/user.c
    init/vfork_${THIMBLE_ARCH}.c
    init/write_out.c
    ${wire_sources}
    ../base/directory.c
    ../base/error.c
    ../base/io.c
)
set(share ${PROJECT_BINARY_DIR}/share/thimble)
thimble_guest_init(thimble-init ${share}/init.cpio)

add_custom_command(OUTPUT ${share}/busybox.img
    COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/make-busybox-root.sh ${BUSYBOX} ${share}/busybox.img
            ${CMAKE_CROSSCOMPILING_EMULATOR}
    DEPENDS ${BUSYBOX} make-busybox-root.sh VERBATIM)

add_executable(thimble-pod
    pod/main.c
    pod/pod_bundle.c
    pod/pod_link.c
    pod/pod_process.c
    pod/pod_terminal.c
    ../base/error.c
    ../base/io.c
    ../protocol/netlink.c
)
thimble_link_musl(thimble-pod)
find_program(CRUN crun PATHS /usr/bin NO_DEFAULT_PATH REQUIRED ONLY_CMAKE_FIND_ROOT_PATH)
add_custom_command(OUTPUT ${share}/pod.img
    COMMAND ${CMAKE_COMMAND} -E env THIMBLE_ARCH=${THIMBLE_ARCH}
            ${CMAKE_CURRENT_SOURCE_DIR}/make-pod-root.sh $<TARGET_FILE:thimble-pod> ${share}/pod.img
    DEPENDS thimble-pod ${CRUN} make-pod-root.sh VERBATIM)

add_custom_target(guest-files ALL DEPENDS ${share}/init.cpio ${share}/busybox.img ${share}/pod.img)
