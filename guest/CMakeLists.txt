# What both ends of the protocol share.
set(wire_sources wire.c tree_receive.c tree_send.c tree_trail.c)
add_library(wire STATIC ${wire_sources})
target_link_libraries(wire PUBLIC base)

# thimble-init is loaded into every guest, so it is linked with musl: a tenth of the size of static
# glibc, and none of its CPUID probes, each of which leaves the guest.
set(musl_triplet ${CMAKE_SYSTEM_PROCESSOR}-linux-musl)
find_path(MUSL_INCLUDE_DIR bits/alltypes.h PATH_SUFFIXES ${musl_triplet} REQUIRED)
find_path(MUSL_LIBRARY_DIR rcrt1.o PATHS /usr/lib/${musl_triplet} NO_DEFAULT_PATH REQUIRED)
set(other_headers ${CMAKE_C_IMPLICIT_INCLUDE_DIRECTORIES})
list(TRANSFORM other_headers PREPEND -idirafter)

add_executable(thimble-init
    init/backlog.c
    init/channel.c
    init/command.c
    init/forward.c
    init/identity.c
    init/loop.c
    init/main.c
    init/network.c
    init/process.c
    init/root.c
    init/session.c
    init/sockets.c
    init/transfer.c
    init/user.c
    ${wire_sources}
    ../base/directory.c
    ../base/error.c
    ../base/io.c
)
target_compile_options(thimble-init PRIVATE -nostdinc -isystem${MUSL_INCLUDE_DIR} ${other_headers}
                       -Os -fno-sanitize=all -fno-asynchronous-unwind-tables)
target_link_options(thimble-init PRIVATE -static -nostdlib -s -fno-sanitize=all
                    ${MUSL_LIBRARY_DIR}/crt1.o ${MUSL_LIBRARY_DIR}/crti.o)
target_link_libraries(thimble-init PRIVATE ${MUSL_LIBRARY_DIR}/libc.a gcc
                      ${MUSL_LIBRARY_DIR}/crtn.o)
set_target_properties(thimble-init PROPERTIES
    POSITION_INDEPENDENT_CODE OFF RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})

find_program(BUSYBOX busybox REQUIRED)
set(share ${PROJECT_BINARY_DIR}/share/thimble)
add_custom_command(OUTPUT ${share}/init.cpio
    COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/make-initrd.sh ${BUSYBOX} $<TARGET_FILE:thimble-init>
            ${share}/init.cpio
    DEPENDS thimble-init make-initrd.sh VERBATIM)
add_custom_command(OUTPUT ${share}/busybox.img
    COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/make-busybox-root.sh ${BUSYBOX} ${share}/busybox.img
    DEPENDS ${BUSYBOX} make-busybox-root.sh VERBATIM)
add_custom_target(guest-files ALL DEPENDS ${share}/init.cpio ${share}/busybox.img)
